"""What is known of each drop, and which inbox file is which drop."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.timings.summary import Summary
from kernel_pipeline.workspace.records import read_if_intact
from kernel_pipeline.workspace.records import write_record
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline.workspace.ledger import Ledger

_CHECKPOINT_SECONDS = 0.5


def drop_index_path(workspace: Workspace) -> Path:
    return workspace.root / "ledger.json"


def read_drop_index(workspace: Workspace) -> Ledger:
    if drop_index := _sound_drop_index(workspace):
        return drop_index
    raise PipelineError(
        f"{drop_index_path(workspace)} is damaged or missing: `kernel-pipeline run` makes it again"
        " from the inbox"
    )


def mended_drop_index(workspace: Workspace) -> Ledger:
    """Reads the index. A damaged one is begun again, so that every file is ingested anew."""
    if drop_index := _sound_drop_index(workspace):
        return drop_index
    with workspace.lock("ledger"):
        drop_index = _sound_drop_index(workspace) or Ledger()
        write_record(drop_index_path(workspace), drop_index)
    return drop_index


@contextmanager
def changing_drop_index(workspace: Workspace) -> Iterator[Ledger]:
    with workspace.lock("ledger"):
        drop_index = mended_drop_index(workspace)
        if not drop_index_path(workspace).exists():  # drops with no index would mean it is lost
            write_record(drop_index_path(workspace), drop_index)
        yield drop_index
        write_record(drop_index_path(workspace), drop_index)


@contextmanager
def checkpoints(workspace: Workspace, drop_index: Ledger) -> Iterator[Callable[[], None]]:
    """Keeps the work of a long change: at an interruption, and now and then in case of a kill."""
    due = time.monotonic() + _CHECKPOINT_SECONDS

    def checkpoint() -> None:
        nonlocal due
        if (start := time.monotonic()) >= due:
            write_record(drop_index_path(workspace), drop_index)
            # A large index is saved less often, so that saving takes a twentieth of the time.
            due = start + max(_CHECKPOINT_SECONDS, 20 * (time.monotonic() - start))

    try:
        yield checkpoint
    except BaseException:
        with suppress(OSError):
            write_record(drop_index_path(workspace), drop_index)
        raise


def _sound_drop_index(workspace: Workspace) -> Ledger | None:
    if not (workspace.root / "drops").exists() and not drop_index_path(workspace).exists():
        return Ledger()
    drop_index = read_if_intact(Ledger, drop_index_path(workspace))
    if drop_index is None or not drop_index.model_fields_set >= {"files", "drops", "keys"}:
        return None
    drops = {file.drop for file in drop_index.files.values()}
    keys = {key for result in drop_index.drops.values() for key in result.valid_rows}
    is_whole = drops <= drop_index.drops.keys() and keys <= drop_index.keys.keys()
    return drop_index if is_whole else None


def drop_folder(workspace: Workspace, drop: str) -> Path:
    return workspace.root / "drops" / drop


def normalized_path(workspace: Workspace, key: str, drop: str) -> Path:
    return workspace.root / "normalized" / key / f"{drop}.parquet"


def summary_path(workspace: Workspace, drop: str) -> Path:
    return workspace.root / "summaries" / f"{drop}.json"


def read_summary(workspace: Workspace, drop: str) -> Summary | None:
    """Reads a drop's summary as it is stored, or gives None if it is missing or damaged."""
    return read_if_intact(Summary, summary_path(workspace, drop))


# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'DropIndex': ('kernel_pipeline.workspace.ledger', 'Ledger')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.workspace.ledger import Ledger as DropIndex  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
