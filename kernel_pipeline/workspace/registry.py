"""The decisions about one model: which version serves, which drops are held back, and why."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from kernel_pipeline.runtime.errors import Damaged, PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.model_key import op_and_family
from kernel_pipeline.runtime.suspects import Suspects
from kernel_pipeline.workspace.records import sound_record, write_record
from kernel_pipeline.workspace.workspace import Workspace

Action = Literal["promoted", "refused", "held", "rolled back", "released", "withdrawn"]
Decider = Literal["gate", "validation", "person"]
NOTHING_VALID = "no valid timing is left: each kernel failed, gave wrong results, or is retired"
_RECORD = "service.json"
_COPY = "service.copy.json"
_IN_EVERY_RECORD = {"served", "pinned", "quarantined", "released", "kept", "decisions"}


class Decision(BaseModel):
    time: datetime
    action: Action
    version: int | None
    by: Decider
    reason: str
    rule: str = ""
    """The id of the gate's rule that decided. Code goes by it, so a reason's wording may change."""

    def describe(self) -> str:
        action = "rolled back to" if self.action == "rolled back" else self.action
        return f"{action}{f' version {self.version}' if self.version else ''}: {self.reason}"


class Contradiction(BaseModel):
    """Newer timings put a version's picks below the pass mark."""

    time: datetime
    efficiency: float


class RegistryEntry(BaseModel):
    """One model's decisions. It is one file, so a decision and its effects land together."""

    key: str
    served: list[int] = []
    """Versions in the order that they went into service, less those that were rolled back."""
    pinned: bool = False
    awaiting_validation: int | None = None
    validated: list[int] = []
    """Versions for which hardware validation was tried, whatever came of it."""
    contradicted: dict[int, Contradiction] = {}
    """By version, of those that had passed on hardware."""
    latest: int = 0
    trained_on: str = ""
    """The fingerprint of the data and settings that need no more training."""
    quarantined: dict[str, str] = {}
    """The reason, by drop."""
    awaiting_date: dict[str, str] = {}
    """By drop in quarantine, the undated drop that keeps its build from being ordered."""
    released: list[str] = []
    suspects: Suspects = Suspects()
    """What today's drops bar. It binds every version, also one that is pinned."""
    kept: list[int] = []
    """Versions that were pinned or exported, or whose failure held another back. Never pruned."""
    decisions: list[Decision] = []
    retrained_instead_of: int | None = None
    """The damaged or outdated version in whose place another was trained."""
    export_options: dict[str, str | float | None] = {}
    """From before such settings had a file. The next export moves them there."""
    has_own_namespace: bool = False
    """Its header's default namespace is its key. An older model keeps the one that all shared."""
    is_lost: bool = False
    """The record was lost, and nobody has said since which version should serve."""

    @property
    def champion(self) -> int | None:
        return self.served[-1] if self.served else None

    @property
    def to_validate(self) -> int | None:
        """The version that validation is about: the one that waits for it, or else the champion."""
        return self.awaiting_validation or self.champion

    @property
    def fallback(self) -> int | None:
        return self.served[-2] if len(self.served) > 1 else None

    @property
    def last_move(self) -> Decision | None:
        """Finds the decision that put the champion in service."""
        moves = [each for each in self.decisions if each.action in ("promoted", "rolled back")]
        return moves[-1] if moves else None

    def check_is_whole(self, workspace: Workspace) -> None:
        if self.is_lost:
            raise Damaged(
                f"{model_folder(workspace, self.key) / _RECORD} and its copy are missing or"
                f" damaged, so it is not known which of the versions up to {self.latest} should"
                " serve. Restore it, or say which:"
                f" `kernel-pipeline promote --model {self.key} --version N`"
            )

    def record(
        self, action: Action, version: int | None, by: Decider, reason: str, rule: str = ""
    ) -> Decision:
        now = datetime.now(UTC)
        self.decisions.append(
            Decision(time=now, action=action, version=version, by=by, reason=reason, rule=rule)
        )
        return self.decisions[-1]

    def promote(self, version: int, by: Decider, reason: str, rule: str = "") -> Decision:
        self.served = [*(other for other in self.served if other != version), version]
        self.awaiting_validation = None
        self.is_lost = False
        return self.record("promoted", version, by, reason, rule)

    def roll_back(self, version: int, by: Decider, reason: str) -> Decision:
        """Puts `version` back in service. What served after it is no fallback any more."""
        position = self.served.index(version) if version in self.served else -1
        self.served = [*self.served[:position], version]
        self.awaiting_validation = None
        self.is_lost = False
        return self.record("rolled back", version, by, reason)

    def keep(self, version: int) -> None:
        self.kept = sorted({*self.kept, version})


def model_folder(workspace: Workspace, key: str) -> Path:
    return workspace.root / "models" / key


def numbers_on_disk(workspace: Workspace, key: str) -> list[int]:
    """Lists the versions that have a folder, whatever the record says."""
    digits = (path.name[1:] for path in model_folder(workspace, key).glob("v*"))
    return sorted(int(each) for each in digits if each.isascii() and each.isdigit())


def read_entry(workspace: Workspace, key: str) -> RegistryEntry:
    """Reads the record, or else its copy. Decisions cannot be worked out again, hence the copy."""
    folder = model_folder(workspace, key)
    if entry := _readable(folder / _RECORD) or _readable(folder / _COPY):
        return entry
    latest = max(numbers_on_disk(workspace, key), default=0)
    # Another process may have begun the record, and stored a version, since the first look.
    return _readable(folder / _COPY) or RegistryEntry(key=key, latest=latest, is_lost=bool(latest))


def read_registry(workspace: Workspace) -> dict[str, RegistryEntry]:
    keys = sorted(path.name for path in (workspace.root / "models").glob("[!.]*") if path.is_dir())
    found = {key: read_entry(workspace, key) for key in keys}
    return {key: entry for key, entry in found.items() if entry.decisions or entry.is_lost}


@contextmanager
def changing_entry(workspace: Workspace, key: str) -> Iterator[RegistryEntry]:
    with workspace.lock(f"service-{key}"):
        entry = read_entry(workspace, key)
        mend_record(workspace, entry)  # first, so that no version ever lies there without one
        yield entry
        _write(workspace, entry)


def mend_record(workspace: Workspace, entry: RegistryEntry) -> None:
    """Writes the record and its copy again if either is missing or damaged. Hold its lock."""
    folder = model_folder(workspace, entry.key)
    if not (_readable(folder / _RECORD) and _readable(folder / _COPY)):
        _write(workspace, entry)


def _write(workspace: Workspace, entry: RegistryEntry) -> None:
    folder = model_folder(workspace, entry.key)
    if entry.is_lost:
        return
    if (folder / _RECORD).exists() and not _readable(folder / _RECORD):
        (folder / _RECORD).replace(folder / "service.damaged.json")
    for name in (_COPY, _RECORD):
        write_record(folder / name, entry)


def _readable(path: Path) -> RegistryEntry | None:
    entry = sound_record(RegistryEntry, path)
    # Where an older record has no checksum, a changed name would read as the default.
    return entry if entry and entry.model_fields_set >= _IN_EVERY_RECORD else None


def record_damage(workspace: Workspace, key: str) -> str | None:
    """Says so if the record is damaged, and its copy stands in for it."""
    folder = model_folder(workspace, key)
    if (
        (folder / _RECORD).exists()
        and not _readable(folder / _RECORD)
        and _readable(folder / _COPY)
    ):
        return f"{folder / _RECORD} is damaged, so its copy is used. `kernel-pipeline run` mends it"
    return None


def matching_keys(workspace: Workspace, part: str | None) -> list[str]:
    """Finds the keys that hold `part`, or all its words. Whole words win over parts of words."""
    registry = read_registry(workspace)
    if not registry:
        raise PipelineError(
            f"{workspace.root} has no model yet: add timings with `kernel-pipeline run FILE`"
        )
    live = [key for key, entry in registry.items() if entry.served or entry.awaiting_validation]
    live = live or list(registry)
    if part is None:
        return live
    if part in registry:
        return [part]
    if found := keys_with(part, live) or keys_with(part, list(registry)):
        return found
    raise PipelineError(f"no model matches {part!r}. {_others(workspace, part, live)}")


def keys_with(part: str, keys: list[str]) -> list[str]:
    """Keeps the keys that have all the words of `part`: whole, or else within their own words."""
    words = _words(part)
    whole = [key for key in keys if set(words) <= set(key.lower().split("."))]
    return whole or [key for key in keys if all(word in key.lower() for word in words)]


def _words(part: str) -> list[str]:
    return part.lower().replace("/", ".").replace(",", ".").replace(" ", ".").split(".")


def _others(workspace: Workspace, part: str, keys: list[str]) -> str:
    """Names the models that a missing one could start from, or else all."""
    from kernel_pipeline.common.devices import Catalog  # a selector's load has no need of it

    catalog = Catalog.load(workspace.settings)
    known = {word for key in keys for word in _words(key)}
    said = [word for word in _words(part) if word]
    of_kind = {word.lower() for key in keys for word in op_and_family(key)}.intersection(said)
    related = [key for key in keys if of_kind <= set(_words(key))]
    # A word that no key has may be a new device. The other words then narrow the list.
    alike = [key for key in related if known.intersection(said) <= set(_words(key))] or related
    if not alike or not (of_kind or any(map(catalog.find, said))):
        return f"There are: {some_of(keys, 20)}"
    return (
        f"Related models: {some_of(alike, 20)}. `sweep --budget 300 --from KEY` starts a new model"
        " from one of them"
    )


def one_key(workspace: Workspace, part: str | None) -> str:
    keys = matching_keys(workspace, part)
    if len(keys) > 1:
        which = f"{part!r} matches several models" if part else "there are several models"
        raise WrongCall(f"{which}; name one with --model: {some_of(keys, 20)}")
    return keys[0]
