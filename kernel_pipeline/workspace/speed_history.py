"""Each model's speed from drop to drop: its record, and its entry in the cache."""

from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel

from kernel_pipeline.timings.comparing.record import ModelChanges
from kernel_pipeline.timings.drop_ref import DropRef
from kernel_pipeline.timings.toolchains import oldest_first
from kernel_pipeline.workspace.cache import CacheEntry
from kernel_pipeline.workspace.comparisons import setting_digest
from kernel_pipeline.workspace.kernel_lists import retired_kernels
from kernel_pipeline.workspace.ledger import Ledger, drops_in_order
from kernel_pipeline.workspace.records import read_if_intact
from kernel_pipeline.workspace.state import ModelState
from kernel_pipeline.workspace.workspace import Workspace

RECORD_FILE = "history.json"
PICTURE_FILE = "history.png"


class Night(BaseModel, defer_build=True):
    """One drop, beside the times before it."""

    drop: str
    name: str
    time: datetime
    toolchain: str | None
    ratio: float | None = None
    """That of its best times, if it has problems in common with earlier drops."""
    slowed_pairs: int = 0
    began: int | None = None
    """If it is too slow, the first night of that slowdown."""
    standing_pairs: int = 0
    """How many of its slowed pairs were neither accepted nor timed again."""
    changes: ModelChanges | None = None
    """Kept only while it may be shown."""

    @property
    def stands(self) -> bool:
        return self.standing_pairs > 0


class Point(BaseModel, defer_build=True):
    """The geometric mean of one night's best times."""

    name: str
    time: datetime
    toolchain: str | None
    ms: float
    is_slow: bool


class SpeedHistory(BaseModel, defer_build=True):
    inputs_digest: str = ""
    limit: float
    nights: list[Night] = []
    points: list[Point] = []
    problems: int = 0
    """How many the points share."""

    @property
    def slowdowns(self) -> list[Night]:
        return [night for night in self.nights if night.stands]

    @property
    def last_compared(self) -> Night | None:
        return next((night for night in reversed(self.nights) if night.changes), None)


class Step(NamedTuple):
    drop: DropRef
    tables_digest: str
    is_accepted: bool
    is_trusted: bool


class HistoryInputs(NamedTuple):
    workspace: Workspace
    key: str
    steps: list[Step]

    def entry(self, count: int | None = None) -> CacheEntry:
        """Names the history of the first so many drops, by default of all."""
        workspace = self.workspace
        steps = [[drop.id, drop.name, str(drop.time), *rest] for drop, *rest in self.steps[:count]]
        limit, retired = workspace.settings.upkeep.slowdown_limit, retired_kernels(workspace)
        inputs = [steps, limit, retired, setting_digest(workspace, "files")]
        return workspace.cache.entry(f"speed/{self.key}", inputs)


def history_inputs(workspace: Workspace, ledger: Ledger, state: ModelState) -> HistoryInputs | None:
    """Lists a model's drops in order. Returns None if there are not two to compare."""
    known = ledger.overwritten() | ledger.active()
    results = {drop: result for drop, result in known.items() if state.key in result.valid_rows}
    if len(results) < 2:
        return None
    corrected = ledger.corrections(state.quarantined)
    drops = drops_in_order(state.key, results)
    drops = [drop for drop in drops if not drop.is_feedback and drop.id not in corrected]
    steps = [
        Step(
            drop,
            results[drop.id].tables_digest,
            is_accepted=drop.id in state.accepted,
            is_trusted=drop.id not in state.quarantined,
        )
        for drop in _by_release(drops)
    ]
    return HistoryInputs(workspace, state.key, steps) if len(steps) > 1 else None


def _by_release(drops: list[DropRef]) -> list[DropRef]:
    """Puts an older release of a toolchain before a newer one, as merging does."""
    waiting: dict[str, list[DropRef]] = {}
    for drop in reversed(drops):
        waiting.setdefault(drop.toolchain or "", []).append(drop)
    return [waiting[name].pop() for name in oldest_first([drop.toolchain or "" for drop in drops])]


def last_history(entry: CacheEntry) -> SpeedHistory | None:
    """Reads the history that was last built, which may lack the newest drops."""
    return read_if_intact(SpeedHistory, entry.folder / RECORD_FILE)


def history_picture(entry: CacheEntry) -> bytes | None:
    return (entry.folder / PICTURE_FILE).read_bytes() if entry.has_intact(PICTURE_FILE) else None
