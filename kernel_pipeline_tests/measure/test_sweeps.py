"""A sweep as Python calls it, and the child processes under it."""

import subprocess
import sys

import pytest
import yaml
from filelock import FileLock

from kernel_pipeline.common.progress import Observer
from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.measure.runner import Kernel, Measurement
from kernel_pipeline.pipeline.sweeps.journal import FileJournal
from kernel_pipeline.pipeline.sweeps.spec import plan_sweep
from kernel_pipeline.pipeline.sweeps.sweep import journal_name, run_sweep
from kernel_pipeline.timings.normalize import normalize_file
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline_tests.stand_ins import make_ck_checkout
from kernel_pipeline_tests.support import ck_gemm, configure

GEMM = "m,n,k\n128,128,128\n"
CONV = "N,C,K,Hi,Wi,Y,X\n2,8,8,9,9,3,3\n"


def plan(workspace, family, op, kernel, problems, **flags):
    (workspace.root / "k.txt").write_text(kernel)
    (workspace.root / "p.csv").write_text(problems)
    files = {"config": [f"{workspace.root}/k.txt"], "problems": [f"{workspace.root}/p.csv"]}
    return plan_sweep(workspace, family, op, **files, **flags, warn=pytest.fail)


@pytest.mark.parametrize(
    ("family", "op", "kernel", "problems"),
    [
        ("cpu", "conv", "cpu_conv_fwd_fp32_nhwgc_2x16x64", CONV),
        ("ck", "gemm", ck_gemm(), GEMM),
        ("ck", "conv", "grouped_conv_bwd_data_bf16_2d_64x64x64_mem_intrawave", CONV),
    ],
    ids=["cpu conv", "ck gemm", "ck conv"],
)
def test_a_drop_states_the_model_key_that_its_names_give(
    workspace, mi300x, tmp_path, family, op, kernel, problems
):
    configure(workspace, ck=make_ck_checkout(tmp_path / "ck"))
    spec = plan(workspace, family, op, kernel, problems)
    drop = run_sweep(workspace, spec, Observer()).drop
    sidecar = yaml.safe_load(drop.with_name(f"{drop.name}.source.yaml").read_text())
    assert spec.key.parts().items() <= sidecar.items()
    for source in (Sidecar(**sidecar), Sidecar(device=spec.device.name)):
        ((key, table),) = normalize_file(drop, source, workspace.settings).by_key()
        assert key == spec.key
        # CK's worker compares no convolution's output.
        assert table.rows["verified"].fillna(False).tolist() == [(family, op) != ("ck", "conv")]


def test_a_journal_of_an_earlier_release_goes_on_to_record_checks(workspace, tmp_path):
    path = tmp_path / "journal.csv"
    path.write_text("kernel,n,latency_ms,tflops,is_valid,error\na,8,1,,True,\nb,8,0,,False,wrong\n")
    problem = ProblemSpec("scan", "fp16", "", {"n": 8})
    for name, is_checked in (("c", True), ("d", False)):
        measured = [Measurement([2.0], is_checked=is_checked)]
        FileJournal(path, ["n"], False).append(problem, [Kernel.named(name)], measured)
    rows = normalize_file(path, Sidecar(device="mi300x"), workspace.settings).rows
    assert rows["latency_ms"].tolist() == [1, 0, 2, 2]
    assert rows["verified"].fillna(False).tolist() == [False, False, True, False]


@pytest.mark.parametrize(("budget", "name"), [(None, "6d23ff95431b5b19"), (5, "a6a746a1eba8a1a9")])
def test_a_journal_of_an_earlier_release_is_found_again(workspace, budget, name):
    spec = plan(workspace, "ck", "gemm", ck_gemm(), GEMM, device="mi300x")
    timing = workspace.settings.validation.sweep_timing
    timing = timing.model_validate({"budget_ms": 1, "min_repeats": 2, "max_repeats": 3})
    assert journal_name(spec, "CK 1", timing, budget) == name


def test_a_script_ends_with_the_process_that_started_it(tmp_path):
    lock = FileLock(tmp_path / "card.lock")
    script = (
        f"import fcntl, time; held = open({lock.lock_file!r}, 'w');"
        " fcntl.flock(held, fcntl.LOCK_EX); print('running', flush=True); time.sleep(60)"
    )
    parent = (
        "import os, sys; from kernel_pipeline.measure.worker.process import run_script\n"
        f"with run_script([sys.executable, '-c', {script!r}], {{}}, None) as child:\n"
        "    print(next(child.lines(60)), flush=True); os._exit(0)"
    )
    with subprocess.Popen([sys.executable, "-c", parent], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"running\n"
    with lock.acquire(timeout=10):
        assert lock.is_locked
