"""Leases: files that are locked while a process works, so any host can tell work from death.

A cluster's worker holds one for each queue that it serves.
"""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from kernel_pipeline.runtime.model_key import safe_name
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.workspace.workspace import Workspace


@contextmanager
def hold_lease(workspace: Workspace, name: str) -> Iterator[None]:
    """Holds a lease on `name`. A process that is killed leaves it behind, unlocked."""
    lease = workspace.root / "running" / f"{name}.{uuid.uuid4().hex[:8]}"
    lease.parent.mkdir(exist_ok=True)
    with FileLock(_lock_of(lease), fallback_to_soft=False):
        lease.touch()
        try:
            yield
        finally:
            lease.unlink(missing_ok=True)
    _lock_of(lease).unlink(missing_ok=True)


def count_leases(workspace: Workspace, name: str) -> tuple[int, int]:
    """Counts the processes that hold this name, and those that died holding it."""
    folder = workspace.root / "running"
    alive, dead = _count(folder, name)
    if alive:
        return alive, dead
    # NFS may list a folder as it was a minute ago, but not after this host has written to it.
    with suppress(OSError):
        tempfile.NamedTemporaryFile(dir=folder, prefix=".").close()
    return _count(folder, name)


def _count(folder: Path, name: str) -> tuple[int, int]:
    alive = dead = 0
    for lease in folder.glob(f"{name}.{'?' * 8}"):
        try:
            with FileLock(_lock_of(lease), blocking=False, fallback_to_soft=False):
                dead += lease.exists()
        except Timeout:
            alive += 1
    return alive, dead


def clear_leases(workspace: Workspace, name: str) -> None:
    for path in (workspace.root / "running").glob(f"{name}.*"):
        path.unlink(missing_ok=True)


def _lock_of(lease: Path) -> Path:
    return lease.with_name(f"{lease.name}.lock")


def queue_for(workspace: Workspace, device: str | None) -> str:
    """Names a device's queue, or with None the CPU steps'. Workspaces can share one Redis."""
    return f"{digest(str(workspace.root))[:8]}-{f'device-{safe_name(device)}' if device else 'cpu'}"


def has_worker_for(workspace: Workspace, device: str | None) -> bool:
    return count_leases(workspace, queue_for(workspace, device))[0] > 0
