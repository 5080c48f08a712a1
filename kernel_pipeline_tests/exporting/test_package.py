"""`export --format python` and `--format model`."""

import ast
import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline import Selector, runtime
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.support import KERNELS, call, catch_up, configure, drop, timings
from kernel_pipeline_tests.timings.samples import FORMATS

PROGRAM = """
import importlib.util, json, sys
assert not any(map(importlib.util.find_spec, ["kernel_pipeline", "pandas", "xgboost", "pydantic"]))
sys.path.insert(0, sys.argv[1])
import conv_picker, gemm_picker

problems = json.load(sys.stdin)
gemm, conv = gemm_picker.selector, conv_picker.selector
assert isinstance(gemm, gemm_picker.Selector)
try:
    gemm.best({"m": 1})
    refusal = None
except gemm_picker.PipelineError as error:
    refusal = str(error)
print(json.dumps({
    "gemm": [pick.kernel for problem in problems["gemm"] for pick in gemm.rank(problem)[:3]],
    "batched": gemm.rank_many(problems["gemm"], top=3)["kernel"].tolist(),
    "conv": [conv.best(problem).kernel for problem in problems["conv"]],
    "unmeasured": gemm.rank_many(problems["gemm"], problems["new"])["kernel"].tolist(),
    "refusal": refusal,
}))
"""
THREADS = """
import os, sys, time
import numpy

def others():
    main = str(os.getpid())
    tasks = [task for task in os.listdir("/proc/self/task") if task != main]
    return {task: open(f"/proc/self/task/{task}/status").read().split("voluntary")[1] for task in tasks}

def at_rest():
    while True:
        before = others()
        time.sleep(0.3)
        if before == others() and all("State:\\tS" in open(f"/proc/self/task/{task}/status").read() for task in before):
            return before

before = at_rest()
from kernel_pipeline import Selector
selector = Selector.from_file(sys.argv[1])
selector.best({"m": 64, "n": 64, "k": 64})
selector.grid(selector.read_problems([{"m": m, "n": 64, "k": 64} for m in range(1, 200)]), selector.choose(None))
assert at_rest() == before, "a thread was started or woken"
print(*sys.modules)
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    workspace = configure(Workspace.open(tmp_path_factory.mktemp("package")))
    table = timings()
    best = table.groupby(list("mnk"))["latency_ms"].transform("min") == table["latency_ms"]
    drop(workspace, "a.csv", table.assign(is_valid=~(best & (table.index // 18 % 6 == 0))))
    (workspace.inbox / "mi300x" / "conv.csv").write_text(FORMATS["conv bwd_data 3-D"][0])
    catch_up(workspace)
    (workspace.root / "retired_kernels.txt").write_text(KERNELS[4])
    return workspace.root


def export(trained, form, output, *flags, model="gemm"):
    where = ["--workspace", trained, "--model", model]
    return call("export", "--format", form, "--output", output, *where, *flags)


def python_with_only_numpy(folder):
    """The one that SERVING_PYTHON names, or else this one with nothing but its numpy."""
    if named := os.environ.get("SERVING_PYTHON"):
        return named
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    for path in Path(np.__file__).parents[1].glob("numpy*"):
        (site / path.name).symlink_to(path)
    return folder / "bin" / "python"


def test_two_packages_pick_as_select_does_with_numpy_alone(trained, tmp_path):
    assert export(trained, "python", tmp_path / "gemm_picker").code == 0
    assert export(trained, "python", tmp_path / "conv_picker", model="conv").code == 0
    gemms = pd.concat([timings(), timings(seed=1)])[list("mnk")].drop_duplicates()
    conv = {"C": 128, "K": 256, "Di": 2, "Hi": 4, "Wi": 8, "Y": 1, "X": 1}
    convs = pd.DataFrame([conv | {"N": n} for n in (1, 8, 64)])
    problems = {
        "gemm": gemms.to_dict("records"),
        "conv": convs.to_dict("records"),
        "new": [f"triton_gemm_fp16_rcr_{m}x96x32_w4_s2" for m in (48, 96)],
    }
    python = python_with_only_numpy(tmp_path / "env")
    command = [python, "-I", "-W", "error", "-c", PROGRAM, tmp_path]
    answers = json.loads(subprocess.check_output(command, input=json.dumps(problems), text=True))

    def select(model, table, top):
        table.to_csv(tmp_path / "p.csv", index=False)
        flags = ["--problems", tmp_path / "p.csv", "--top", top, "--workspace", trained]
        return call("select", "--model", model, *flags).table["kernel"].tolist()

    assert answers["gemm"] == answers["batched"] == select("gemm", gemms, 3)
    assert answers["conv"] == select("conv", convs, 1)
    here = Selector.load("gemm", trained).rank_many(gemms, problems["new"])
    assert answers["unmeasured"] == here["kernel"].tolist() != []
    assert "lacks n, k" in answers["refusal"]


def test_the_runtime_imports_numpy_and_the_standard_library_only():
    for path in Path(runtime.__file__).parent.rglob("*.py"):
        is_tuner = path.parent.name == "autotune"
        for node in ast.walk(ast.parse(path.read_text())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and not node.level:
                names = [node.module]
            allowed = {"numpy", *sys.stdlib_module_names, *["triton"] * is_tuner}
            assert {name.split(".")[0] for name in names} <= allowed


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_pick_loads_no_heavy_library_and_wakes_no_thread(trained, tmp_path):
    assert export(trained, "model", tmp_path / "gemm.kpmodel").code == 0
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "2")
    command = [sys.executable, "-c", THREADS, tmp_path / "gemm.kpmodel"]
    loaded = subprocess.check_output(command, env=os.environ | threads, text=True, timeout=120)
    assert not {"pandas", "pydantic", "xgboost", "yaml", "regex"} & set(loaded.split())


def test_candidates_confine_an_exported_model(trained, tmp_path):
    (tmp_path / "built.txt").write_text("\n".join(KERNELS[3:6]))
    export(trained, "model", tmp_path / "few", "--candidates", tmp_path / "built.txt")
    picks = Selector.from_file(tmp_path / "few").rank({"m": 64, "n": 64, "k": 64})
    assert {pick.kernel for pick in picks} == {KERNELS[3], KERNELS[5]}


def test_an_export_replaces_only_an_earlier_one(trained, tmp_path):
    folder = tmp_path / "picker"
    export(trained, "python", folder)
    (folder / "notes.txt").write_text("mine")
    with (folder / "_runtime" / "modules.txt").open("a") as written:
        written.write("_runtime/outdated.py\n")
    (folder / "_runtime" / "outdated.py").touch()
    assert export(trained, "python", folder, model="conv").code == 0
    assert Selector.from_file(folder / "model.kpmodel").key.startswith("grouped_conv")
    assert (folder / "notes.txt").exists()
    assert not (folder / "_runtime" / "outdated.py").exists()

    (folder / "__init__.py").write_text("mine")
    assert "no export wrote" in export(trained, "python", folder).err
    assert (folder / "__init__.py").read_text() == "mine"
    for name in ("my-picker", "class", "select", "numpy"):
        assert export(trained, "python", tmp_path / name).code == 2
        assert not (tmp_path / name).exists()
