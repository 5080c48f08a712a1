"""Marks that are locked while a process works, so that any host can tell work from death."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from kernel_pipeline.store.workspace import Workspace


@contextmanager
def present(workspace: Workspace, name: str) -> Iterator[None]:
    mark = workspace.root / "running" / f"{name}.{uuid.uuid4().hex[:8]}"
    mark.parent.mkdir(exist_ok=True)
    with FileLock(_lock_of(mark)):
        mark.touch()
        try:
            yield
        finally:
            mark.unlink(missing_ok=True)
    _lock_of(mark).unlink(missing_ok=True)


def count_marks(workspace: Workspace, name: str) -> tuple[int, int]:
    """The processes that hold this name, and those that died holding it."""
    alive = dead = 0
    for mark in (workspace.root / "running").glob(f"{name}.{'?' * 8}"):
        try:
            with FileLock(_lock_of(mark), blocking=False):
                dead += mark.exists()
        except Timeout:
            alive += 1
    return alive, dead


def forget(workspace: Workspace, name: str) -> None:
    for path in (workspace.root / "running").glob(f"{name}.*"):
        path.unlink(missing_ok=True)


def _lock_of(mark: Path) -> Path:
    return mark.with_name(f"{mark.name}.lock")
