"""A run that is killed, or finds the disk full, in a process of its own."""

import os
import random
import shutil
import subprocess
import sys

import pytest

from kernel_pipeline import Selector
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.defs.launcher import open_launcher
from kernel_pipeline.pipeline.stages import VALIDATE, run_until
from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.pipeline.validating import CPU_KERNELS, on_this_cpu
from kernel_pipeline_tests.support import (
    KEY,
    REAL_TIMINGS,
    call,
    configure,
    drop,
    timings,
    wait_for,
)

pytestmark = pytest.mark.slow
PROBLEM = {"m": 500, "n": 600, "k": 700}


def disturbed(root, how, at):
    command = [sys.executable, "-m", "kernel_pipeline_tests.pipeline.disturbed", how, str(at)]
    return subprocess.run(
        command,
        env=os.environ | {"KERNEL_PIPELINE_WORKSPACE": str(root)},
        capture_output=True,
        text=True,
    )


def result(workspace):
    status = read_snapshot(workspace)
    models = [
        (m.key, m.served_number, m.state.latest, m.served.figures.mean, m.verdict.status)
        for m in status.models
    ]
    return models, status.drops, Selector.load(workspace=workspace.root).rank(PROBLEM)


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """A workspace that serves version 1 and has a new drop waiting; its writes; how it should end."""
    before = configure(Workspace.open(tmp_path_factory.mktemp("before")))
    after = tmp_path_factory.mktemp("after") / "w"
    configure(
        before,
        validation={"problems": 2, **REAL_TIMINGS, "extra_passes": 0, "timing": {"budget_ms": 1}},
    )
    on_this_cpu(before, "a.csv", timings(12, kernels=CPU_KERNELS))
    run_until(before, VALIDATE)
    on_this_cpu(before, "b.csv", timings(6, seed=1, kernels=CPU_KERNELS))
    shutil.copytree(before.root, after)
    return before.root, int(disturbed(after, "kill", 0).stdout), result(Workspace.open(after))


@pytest.mark.parametrize("part", range(6))
def test_after_a_kill_or_a_full_disk_the_next_run_ends_as_an_undisturbed_one(story, tmp_path, part):
    before, writes, expected = story
    workspace = Workspace.open(shutil.copytree(before, tmp_path / "w"))
    how = "full" if part % 3 == 1 else "kill"
    at = writes - 1 if part == 5 else 1 + int(writes * (part + random.Random(part).random()) / 5.1)
    assert disturbed(workspace.root, how, at).returncode == (-9 if how == "kill" else 1)
    assert Selector.load(workspace=workspace.root).best(PROBLEM).kernel in CPU_KERNELS
    run_until(workspace, VALIDATE)
    assert result(workspace) == expected
    assert expected[0][0][1] == 2


def test_a_killed_run_is_ended_and_two_at_once_train_once(workspace):
    drop(workspace, "a.csv", timings(10))
    command = [sys.executable, "-m", "kernel_pipeline", "run", "--no-validate"]
    with workspace.lock("intake"), subprocess.Popen(command) as first:
        wait_for(lambda: len(list((workspace.root / "running").glob("*"))) == 2)
        first.kill()
    with subprocess.Popen(command) as second:
        assert call("run", "--no-validate").code == 0
        assert second.wait() == 0
    with open_launcher(workspace, Observer()) as launcher:
        statuses = [run.status.name for run in reversed(launcher.instance.get_runs())]
    assert statuses[0] == "FAILURE"
    assert set(statuses[1:]) == {"SUCCESS"}
    assert workspace.model(KEY).state().latest == 1
