"""A sweep as Python calls it, and the child processes under it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from filelock import FileLock

from kernel_pipeline import Selector
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.libraries.benchmark_files import normalize_file
from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.measure.runner import Kernel, Measurement
from kernel_pipeline.pipeline.sweeps.journal import Journal
from kernel_pipeline.pipeline.sweeps.request import SweepPlan, SweepRequest
from kernel_pipeline.pipeline.sweeps.sweep import measure_plan, plan
from kernel_pipeline.pipeline.targets import choose_target
from kernel_pipeline.runtime.errors import WrongCall
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline_tests.measure.user_families import problems
from kernel_pipeline_tests.stand_ins import make_ck_checkout
from kernel_pipeline_tests.support import call, catch_up, ck_gemm, configure, drop

GEMM = "m,n,k\n128,128,128\n"
CONV = "N,C,K,Hi,Wi,Y,X\n2,8,8,9,9,3,3\n"
EXAMPLES = Path(__file__).parents[2] / "examples"


def plan_one(workspace, family, op, kernel, problems, **flags):
    (workspace.root / "k.txt").write_text(kernel)
    (workspace.root / "p.csv").write_text(problems)
    files = {"config": [f"{workspace.root}/k.txt"], "problems": [f"{workspace.root}/p.csv"]}
    request = SweepRequest(family=family, op=op, **files, **flags)
    (planned,) = plan(workspace, request, pytest.fail)
    return planned


@pytest.mark.slow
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
    planned = plan_one(workspace, family, op, kernel, problems)
    drop = measure_plan(workspace, planned, Observer()).drop
    sidecar = yaml.safe_load(drop.with_name(f"{drop.name}.source.yaml").read_text())
    assert planned.key.parts().items() <= sidecar.items()
    for stated in (Sidecar(**sidecar), Sidecar(device=planned.device.name)):
        ((key, table),) = normalize_file(drop, stated, workspace.settings).by_key()
        assert key == planned.key
        # CK's worker compares no convolution's output.
        assert table.rows["verified"].fillna(False).tolist() == [(family, op) != ("ck", "conv")]


def test_a_journal_resumes_without_the_row_that_a_kill_cut_short(workspace, tmp_path):
    path = tmp_path / "journal.csv"
    problem = ProblemSpec("scan", "fp16", "", {"n": 8})
    kernels = [Kernel.named(name) for name in "abc"]
    measured = [Measurement([1.0], is_checked=True), Measurement([2.0]), Measurement([3.0])]
    flags = {"counts_registers": False, "retimes": False}
    Journal(path, ["n"], **flags).append((problem, kernels), measured)
    path.write_bytes(path.read_bytes()[:-4])
    resumed = Journal(path, ["n"], **flags)
    assert resumed.unmeasured([(problem, kernels)]) == [(problem, kernels[2:])]
    rows = normalize_file(path, Sidecar(device="mi300x"), workspace.settings).rows
    assert rows["latency_ms"].tolist() == [1, 2]
    assert rows["verified"].fillna(False).tolist() == [True, False]


def test_a_plan_reaches_a_worker_unchanged(workspace):
    planned = plan_one(workspace, "ck", "gemm", ck_gemm(), GEMM, device="mi300x", budget=5)
    received = SweepPlan.from_builtins(json.loads(json.dumps(planned.to_builtins())))
    assert received.to_builtins() == planned.to_builtins()
    assert received.request == planned.request
    assert received.tasks == planned.tasks


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"family": "cpu", "model": "cpu"},
        {"family": "cpu", "pairs_only": True},
        {"family": "cpu", "start_from": "h100"},
        {"family": "cpu", "start_from": "h100", "budget": 5, "build_only": True},
        {"shortlist": True, "budget": 5},
        {"shortlist": True, "builds": 5},
        {"family": "cpu", "builds": 5, "build_only": True},
        {"family": "cpu", "minutes": 1, "pairs_only": True},
    ],
)
def test_flags_that_do_not_go_together_are_refused(flags):
    with pytest.raises(WrongCall):
        SweepRequest(**flags)


def test_a_script_ends_with_the_process_that_started_it(tmp_path):
    lock = FileLock(tmp_path / "card.lock")
    script = (
        f"import fcntl, time; held = open({lock.lock_file!r}, 'w');"
        " fcntl.flock(held, fcntl.LOCK_EX); print('running', flush=True); time.sleep(60)"
    )
    parent = (
        "import os, sys; from kernel_pipeline.measure.process import run_script\n"
        f"with run_script([sys.executable, '-c', {script!r}], {{}}, None) as child:\n"
        "    print(next(child.lines(60)), flush=True); os._exit(0)"
    )
    with subprocess.Popen([sys.executable, "-c", parent], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"running\n"
    with lock.acquire(timeout=10):
        assert lock.is_locked


@pytest.mark.usefixtures("without_jobs")
def test_the_next_pairs_of_a_family_with_no_file_come_from_its_drops(workspace, tmp_path):
    def ms(table):
        return table["rows"] * (1 + abs(table["TILE"] - table["rows"] % 8))

    every = pd.DataFrame([(r, t) for r in range(1, 21) for t in range(8)], columns=["rows", "TILE"])
    every.insert(0, "kernel", "k" + every["TILE"].astype(str))
    known = every.sample(60, random_state=0)
    drop(
        workspace,
        "a.csv",
        known.assign(latency_ms=ms),
        op_type="scan",
        family="far",
        kernel_parameters=["TILE"],
    )
    catch_up(workspace)
    plan = ["sweep", "--family", "far", "--budget", 30, "--pairs"]
    assert call(*plan, tmp_path / "next.json").code == call(*plan, tmp_path / "next.csv").code == 0
    listed = json.loads((tmp_path / "next.json").read_text())
    table = pd.read_csv(tmp_path / "next.csv")
    assert listed == {f"rows={r}": list(names) for r, names in table.groupby("rows")["kernel"]}
    assert len(table.merge(every)) == 30
    assert table.merge(known).empty
    table.assign(latency_ms=ms).to_csv(tmp_path / "next.csv", index=False)
    configure(workspace, exports={"formats": ["kernel-set"]})
    assert call("run", tmp_path / "next.csv", "--no-validate").code == 0
    assert Selector.load("far", version=2).record.pairs == 90

    assert "give --op, --device" in call(*plan[:2], "new", *plan[3:], "-").err
    (tmp_path / "k.txt").write_text("a\nb\n")
    flags = [
        "--op",
        "scan",
        "--device",
        "h100",
        "--config",
        tmp_path / "k.txt",
        *problems(tmp_path, 2),
    ]
    listed = json.loads(call(*plan[:2], "new", *plan[3:], "-", *flags).out)
    assert listed == {"Rows=20,cols=24": ["a", "b"], "Rows=57,cols=100": ["a", "b"]}


def test_the_next_pairs_of_a_family_whose_tools_are_elsewhere(workspace):
    shutil.copytree(EXAMPLES / "tools", workspace.root / "assets_config" / "families")
    called = call(
        "sweep", "--family", "hipblaslt", "--device", "mi300x", "--budget", 50, "--pairs", "-"
    )
    assert sum(map(len, json.loads(called.out).values())) == 50
    assert choose_target(workspace, "hipblaslt", None).problem({"m": 1, "n": 2, "k": 3}).gflop
