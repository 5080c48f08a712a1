"""A workspace on a file system that has no locks, lists folders late, or cannot be written to."""

import errno
import fcntl
import os
from pathlib import Path

import pytest

from kernel_pipeline.workspace.leases import count_leases, hold_lease
from kernel_pipeline_tests.support import call, drop, ingest, timings


def test_without_flock_no_lock_is_taken_that_would_outlive_its_process(workspace, monkeypatch):
    def missing(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    drop(workspace, "a.csv", timings(2))
    monkeypatch.setattr(fcntl, "flock", missing)
    called = call("run")
    assert called.code == 1
    assert "needs a file system with locks" in called.err
    with pytest.raises(OSError, match="not implemented"), hold_lease(workspace, "worker"):
        pass


def test_a_new_worker_is_seen_although_the_listing_is_cached(workspace, monkeypatch):
    glob = Path.glob

    def cached_until_written_to(folder, pattern):
        return glob(folder, pattern) if folder.stat().st_mtime else []

    with hold_lease(workspace, "worker"):
        os.utime(workspace.root / "running", (0, 0))
        monkeypatch.setattr(Path, "glob", cached_until_written_to)
        assert count_leases(workspace, "worker") == (1, 0)


@pytest.mark.parametrize("is_current", [True, False])
def test_a_read_only_workspace_hands_out_its_report_only_if_current(
    workspace, tmp_path, monkeypatch, is_current
):
    def denied(_, name):
        raise PermissionError(errno.EACCES, "Permission denied", f"{name}.lock")

    call("report")
    if not is_current:
        drop(workspace, "a.csv", timings(2))
        ingest(workspace)
    # Permissions would not stop root.
    monkeypatch.setattr(type(workspace), "lock", denied)
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    assert call("report", "--output", tmp_path / "copy.html").code == (0 if is_current else 1)
    assert (tmp_path / "copy.html").exists() == is_current
