"""The decisions about one model: which version serves, which drops are held back, and why."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from kernel_pipeline.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.store.workspace import Workspace, read_record, write_record

Action = Literal["promoted", "refused", "held", "rolled back", "released", "withdrawn"]
Decider = Literal["gate", "validation", "person"]


class Decision(BaseModel):
    time: datetime
    action: Action
    version: int | None
    by: Decider
    reason: str

    def describe(self) -> str:
        action = "rolled back to" if self.action == "rolled back" else self.action
        return f"{action}{f' version {self.version}' if self.version else ''}: {self.reason}"


class Service(BaseModel):
    """One file, so that a decision and all that follows from it land together."""

    key: str
    served: list[int] = []
    """Versions in the order that they went into service, less those that were rolled back."""
    pinned: bool = False
    awaiting_validation: int | None = None
    validated: list[int] = []
    """Versions for which hardware validation was tried, whatever came of it."""
    latest: int = 0
    trained_on: str = ""
    """The fingerprint of the data and settings that need no more training."""
    quarantined: dict[str, str] = {}
    """The reason, by drop."""
    released: list[str] = []
    kept: list[int] = []
    """Versions that were pinned or exported. They are never pruned."""
    decisions: list[Decision] = []

    @property
    def in_service(self) -> int | None:
        return self.served[-1] if self.served else None

    @property
    def fallback(self) -> int | None:
        return self.served[-2] if len(self.served) > 1 else None

    def record(self, action: Action, version: int | None, by: Decider, reason: str) -> Decision:
        self.decisions.append(
            Decision(time=datetime.now(UTC), action=action, version=version, by=by, reason=reason)
        )
        return self.decisions[-1]

    def promote(self, version: int, by: Decider, reason: str) -> Decision:
        self.served = [*(other for other in self.served if other != version), version]
        self.awaiting_validation = None
        return self.record("promoted", version, by, reason)

    def roll_back(self, version: int, by: Decider, reason: str) -> Decision:
        """What served after `version` is no fallback any more."""
        earlier = (
            self.served[: self.served.index(version)]
            if version in self.served
            else self.served[:-1]
        )
        self.served, self.awaiting_validation = [*earlier, version], None
        return self.record("rolled back", version, by, reason)

    def keep(self, version: int) -> None:
        self.kept = sorted({*self.kept, version})


def model_folder(workspace: Workspace, key: str) -> Path:
    return workspace.root / "models" / key


def read_service(workspace: Workspace, key: str) -> Service:
    path = model_folder(workspace, key) / "service.json"
    return read_record(Service, path) if path.exists() else Service(key=key)


def all_services(workspace: Workspace) -> dict[str, Service]:
    paths = sorted((workspace.root / "models").glob("*/service.json"))
    return {path.parent.name: read_record(Service, path) for path in paths}


@contextmanager
def changing_service(workspace: Workspace, key: str) -> Iterator[Service]:
    with workspace.lock(f"service-{key}"):
        service = read_service(workspace, key)
        yield service
        write_record(model_folder(workspace, key) / "service.json", service)


def matching_keys(workspace: Workspace, part: str | None) -> list[str]:
    """Keys that hold `part`, or all of its words. Whole words win over parts of words."""
    services = all_services(workspace)
    if not services:
        raise PipelineError(
            f"{workspace.root} has no model yet: add timings with `kernel-pipeline run FILE`"
        )
    live = [key for key, s in services.items() if s.served or s.awaiting_validation] or list(
        services
    )
    if part is None:
        return live
    if part in services:
        return [part]
    words = part.lower().replace("/", ".").replace(",", ".").replace(" ", ".").split(".")
    for keys in (live, list(services)):
        whole = [key for key in keys if set(words) <= set(key.lower().split("."))]
        if found := whole or [key for key in keys if all(word in key.lower() for word in words)]:
            return found
    raise PipelineError(f"no model matches {part!r}. There are: {some_of(live, 20)}")


def one_key(workspace: Workspace, part: str | None) -> str:
    keys = matching_keys(workspace, part)
    if len(keys) > 1:
        which = f"{part!r} matches several models" if part else "there are several models"
        raise WrongCall(f"{which}; name one with --model: {some_of(keys, 20)}")
    return keys[0]
