"""A full disk and a damaged run history get a short message with the way out."""

import errno
import resource
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import product

import pytest

from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.support import PROGRESS, call, drop, free_port, timings

DATABASES = ["history/runs.db", "history/runs/index.db", "schedules/schedules.db"]


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """The history of one ingest and one report."""
    used = Workspace.open(tmp_path_factory.mktemp("used"))
    (used.inbox / "empty.csv").touch()
    call("run", "--workspace", used.root)
    return used.root / "dagster"


@pytest.fixture
def home(workspace, history):
    (workspace.inbox / "empty.csv").touch()
    return shutil.copytree(history, workspace.root / "dagster")


def assert_names_the_way_out(result, home):
    assert result.code == 1
    (line,) = result.err.splitlines()
    assert f"you may delete {home}/" in line


@pytest.mark.parametrize(
    ("command", "name", "share"),
    [*product(["run", "ui"], DATABASES, [0.5]), ("ui", "history/runs/index.db", 0)],
)
def test_a_cut_database_is_one_line(home, name, share, command):
    content = (home / name).read_bytes()
    (home / name).write_bytes(content[: int(len(content) * share)])
    port = ["--port", free_port()] if command == "ui" else []
    assert_names_the_way_out(call(command, *port), home)


@pytest.mark.parametrize("damaged", ["its record", "its events"])
def test_damage_to_an_unfinished_run_is_one_line_and_deleting_the_history_repairs_it(home, damaged):
    with closing(sqlite3.connect(home / "history" / "runs.db")) as runs, runs:
        runs.execute("UPDATE runs SET status = 'STARTED'")
        if damaged == "its record":
            runs.execute("UPDATE runs SET run_body = substr(run_body, 1, 99)")
    if damaged == "its events":
        for path in home.glob("history/runs/*-*.db"):
            path.write_bytes(path.read_bytes()[:5000])
    assert_names_the_way_out(call("run"), home)
    shutil.rmtree(home)
    (home.parent / "inbox" / "empty.csv").unlink()
    assert call("run").code == 0


@pytest.mark.slow
def test_a_disk_that_fills_in_the_middle_of_a_run_is_one_line(workspace, home):
    (workspace.inbox / "empty.csv").unlink()
    drop(workspace, "a.csv", timings(3))
    result = subprocess.run(
        [sys.executable, "-B", "-m", "kernel_pipeline", "run", "--no-validate"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    (line,) = [line for line in result.stderr.splitlines() if not PROGRESS.match(line)]
    assert "Free some space" in line


@pytest.mark.parametrize(
    "write", ["defs.launcher.JobLauncher.execute", "timings.measurements.StoredTable.write"]
)
def test_a_full_disk_is_named_in_and_outside_a_step_and_refuses_no_drop(
    workspace, home, monkeypatch, write
):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    drop(workspace, "a.csv", timings(3))
    monkeypatch.setattr(f"kernel_pipeline.{write}", full)
    result = call("run")
    assert result.code == 1
    lines = [line for line in result.err.splitlines() if not PROGRESS.match(line)]
    (line,) = [line for line in lines if "empty.csv" not in line]
    assert "No space left on device. Free some space" in line
