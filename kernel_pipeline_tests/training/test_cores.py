import signal
import subprocess
import sys
from pathlib import Path

import pytest

from kernel_pipeline import PipelineError, Selector
from kernel_pipeline.common.cores import CORES_VARIABLE, core_count, in_worker
from kernel_pipeline.common.progress import Observer, Work
from kernel_pipeline.defs.launcher import open_launcher
from kernel_pipeline.pipeline.scheduling import awaited_sources, waves
from kernel_pipeline.pipeline.stages import TRAIN, run_stage
from kernel_pipeline.runtime.model_file import ModelFile, VersionInfo
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.support import KEY, catch_up, configure, drop, ingest, timings, wait_for

PROBLEMS = {"mi300x": 30, "mi325x": 29, "mi355x": 28, "mi250x": 8}


def filled(workspace):
    for device, count in PROBLEMS.items():
        (workspace.inbox / device).mkdir()
        timings(count, seed=count).to_csv(workspace.inbox / device / "a.csv", index=False)
    return workspace


def model_bytes(workspace, device):
    model = Selector.load(device, workspace=workspace.root).model
    return ModelFile(model, VersionInfo("", 0, 0, None, {})).to_bytes()


@pytest.mark.slow
def test_keys_in_worker_processes_give_the_models_of_one_core(workspace, tmp_path, monkeypatch):
    catch_up(filled(workspace))
    other = filled(configure(Workspace.open(tmp_path / "other")))
    monkeypatch.setenv(CORES_VARIABLE, "2")
    ingest(other)
    steps = []
    with open_launcher(other, Observer(progress=lambda *step: steps.append(step))) as launcher:
        assert run_stage(other, TRAIN, launcher.execute_all).results == [None] * 4
        assert [run.is_success for run in launcher.instance.get_runs()] == [True] * 4
    assert (Work(f"training {KEY}", "fit"), 4, 4) in steps
    for device in PROBLEMS:
        assert model_bytes(other, device) == model_bytes(workspace, device)


@pytest.mark.usefixtures("real_fits")
def test_folds_on_several_cores_give_the_model_of_one(workspace, tmp_path, monkeypatch):
    results = []
    for cores in ("1", "3"):
        monkeypatch.setenv(CORES_VARIABLE, cores)
        separate = configure(Workspace.open(tmp_path / cores))
        drop(separate, "a.csv", timings(20))
        catch_up(separate)
        results.append(
            (model_bytes(separate, "mi300x"), Selector.load(workspace=separate.root).figures)
        )
    assert results[0] == results[1]


def test_a_key_waits_only_for_those_that_it_may_start_from(workspace):
    ingest(filled(workspace))
    keys = [KEY.replace("mi300x", device) for device in PROBLEMS]
    assert waves(workspace, keys, awaited_sources(workspace, keys)) == [keys[:3], keys[3:]]
    for named, expected in (
        ("none", [keys]),
        ("mi250x", [keys[3:], keys[:3]]),
        ("gemm", [[k] for k in keys]),
    ):
        configure(workspace, training={"start_from": named})
        assert waves(workspace, keys, awaited_sources(workspace, keys)) == expected


@pytest.mark.parametrize("text", ["0", "two", "-1", "1.5"])
def test_a_wrong_core_count_is_named(monkeypatch, text):
    monkeypatch.setenv(CORES_VARIABLE, text)
    with pytest.raises(PipelineError, match=CORES_VARIABLE):
        core_count()


def test_a_killed_worker_gives_a_cause_and_the_next_call_works():
    with pytest.raises(PipelineError, match="lack of memory"):
        in_worker(signal.raise_signal, signal.SIGKILL)
    assert in_worker(abs, -1) == 1


def test_workers_end_with_a_killed_parent():
    program = (
        "import os, time; from kernel_pipeline.common.cores import in_worker;"
        "print(in_worker(os.getpid), flush=True); in_worker(time.sleep, 300)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        worker = Path(f"/proc/{int(parent.stdout.readline())}/cmdline")
        assert worker.read_bytes()
        parent.kill()
    wait_for(lambda: not (worker.exists() and worker.read_bytes()), 15)


@pytest.mark.slow
def test_threads_may_be_the_first_to_need_a_worker(monkeypatch):
    """With the cores given, nothing has imported joblib before they do."""
    monkeypatch.setenv(CORES_VARIABLE, "8")
    code = """if True:
        import time
        from kernel_pipeline.common.cores import in_worker, on_threads
        late = lambda number: time.sleep(number * 0.012) or in_worker(abs, -number)
        print(sum(on_threads(late, range(8))))
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "28\n"
