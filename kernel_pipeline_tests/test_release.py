"""What every later release must keep."""

import json
import os
import subprocess
import sys
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from kernel_pipeline import Selector
from kernel_pipeline.common.devices import Device
from kernel_pipeline.pipeline import ingestion
from kernel_pipeline.runtime.constraints import RULE_PARAMETERS, known_rules
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.workspace.migrations import format1_model
from kernel_pipeline.workspace.status import read_status
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.support import call, catch_up, drop, timings
from kernel_pipeline_tests.surface import PROBLEM, public_surface, unpack_workspace

ROOT = Path(__file__).parents[1]


def test_nothing_on_the_public_surface_is_lost(tmp_path):
    """Add lines to public_surface.txt as the surface grows. Never take a released one out."""
    pinned = Path(__file__).with_name("public_surface.txt").read_text().splitlines()
    today = set(public_surface(unpack_workspace(1, tmp_path)))
    assert [line for line in pinned if line not in today] == []


def assert_same_picks(workspace):
    picks = call("select", "--problems", workspace.root / "problems.csv", "--top", 3).table
    then = pd.read_csv(workspace.root / "picks.csv")
    pd.testing.assert_frame_equal(picks[list(then)], then, rtol=1e-4)
    return then


def test_a_format_1_workspace_opens_whole_and_goes_on(tmp_path):
    """It was made by the first release, from made-up timings. Never make it again."""
    workspace = Workspace.open(unpack_workspace(1, tmp_path))
    status = read_status(workspace)
    (model,) = status.models
    assert model.version == 1
    assert model.latest_version == 2
    assert model.problems == 30
    assert model.validation.status == "not_run"
    assert [each.status for each in status.drops] == ["ingested", "quarantined", "refused"]
    assert_same_picks(workspace)
    for form in ("kernel-set", "model"):
        assert (
            call("export", "--format", form, "--version", 2, "--output", tmp_path / form).code == 0
        )
    assert Selector.from_file(tmp_path / "model").rank(PROBLEM) == Selector.load(version=2).rank(
        PROBLEM
    )
    assert call("report").code == 0
    assert json.loads((workspace.root / "workspace.json").read_text()) == {"format": 1}
    # Every drop is read again under today's device profiles, and gives the same tables.
    assert ingestion.waiting(workspace)
    assert catch_up(workspace) == []
    drop(workspace, "more.csv", timings(10, seed=2))
    assert [(decision.action, decision.version) for decision in catch_up(workspace)] == [
        ("promoted", 3)
    ]
    assert json.loads((workspace.root / "workspace.json").read_text()) == {"format": 2}
    assert call("rollback").code == 0
    assert_same_picks(workspace)


def test_a_waiver_of_format_1_finds_its_rule():
    gemm = ModelKey(op_type="gemm", dtype="fp16", layout="ccr", device="mi300x", family="ck")
    device = Device(name="mi300x", arch="gfx942", num_cus=304).properties("fp16")
    fields = dict.fromkeys([*"mnk", "mask", "hdim_q", "hdim_v"], 1)
    kernel = dict.fromkeys(RULE_PARAMETERS, 1)
    keys = [replace(gemm, op_type=op_type) for op_type in ("gemm", "grouped_conv", "fmha")]
    today = {rule.id for key in keys for rule in known_rules(key, device, fields, kernel)}
    stored = {
        "a 2-D kernel cannot run a 3-D problem, nor the reverse": "ndim",
        "its tiles do not fit in shared memory": "shared_memory",
        "it is built for another mask": "ck_for_mask",
        "hdim_q is more than it is built for": "ck_max_hdim_q",
        "k is not a multiple of tile_k, and it is built without pad_k": "ck_pad_k",
        "k is not a multiple of tile_k × split_k": "ck_split_k",
        "m is not a multiple of its vector width for A": "ck_vector_a",
    }
    assert {message: format1_model._rule_id(message) for message in stored} == stored
    assert set(stored.values()) <= today


def test_a_format_2_workspace_and_its_model_file_open_whole_and_go_on(tmp_path):
    """It was made from made-up timings, and has waived rules. Never make it again."""
    workspace = Workspace.open(unpack_workspace(2, tmp_path))
    (model,) = read_status(workspace).models
    assert model.version == 1
    assert model.latest_version == 2
    then = assert_same_picks(workspace)
    problems = pd.read_csv(workspace.root / "problems.csv")
    picks = Selector.from_file(workspace.root / "exported.kpmodel").rank_many(problems, top=3)
    assert picks["kernel"].tolist() == then["kernel"].tolist()
    # Its list of retired kernels is newer than its versions.
    assert [decision.version for decision in catch_up(workspace)] == [3]
    assert Selector.load(version=3).record.kernels == 17


@pytest.mark.parametrize("name", ["suspects", "solvers"])
def test_a_model_file_of_format_2_gives_the_picks_of_its_day(tmp_path, name):
    """They were made from made-up timings. Never make them again."""
    with tarfile.open(Path(__file__).with_name("model_format_2.tar.xz")) as stored:
        stored.extractall(tmp_path, filter="data")
    problems, then = (
        pd.read_csv(tmp_path / f"{name}_{part}.csv") for part in ("problems", "picks")
    )
    picks = Selector.from_file(tmp_path / f"{name}.kpmodel").rank_many(problems, top=3)
    pd.testing.assert_frame_equal(picks, then, rtol=1e-4, check_dtype=False)


def test_the_demo_runs_from_a_built_wheel_outside_the_checkout(tmp_path, workspace):
    wheel = pytest.importorskip("hatchling.builders.wheel")
    (built,) = wheel.WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(built).extractall(tmp_path / "site")
    code = "import kernel_pipeline.definitions as d; assert '/site/' in d.__file__; from kernel_pipeline.cli.main import main; main()"
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    out = subprocess.check_output(
        [sys.executable, "-c", code, "demo"],
        cwd=tmp_path,
        env=env,
        text=True,
    )
    models = {
        model.key.rpartition(".")[2] + model.key[:4]: model
        for model in read_status(workspace).models
    }
    assert models["tritongemm"].problems >= 500
    assert models["tritongemm"].efficiency_mean > 0.9
    # The timings are real, and an unclear verdict takes more problems.
    assert max(model.validation.problems for model in models.values()) >= 20
    *story, report = out.splitlines()
    assert report.endswith("report.html")
    assert len(story) < 40
    assert max(len(line) for line in story if "source " not in line) <= 80
    assert all(model.key in out for model in models.values())
    advice = next(line for line in story if " select " in line)
    assert call(*advice.split()[1:]).code == 0
    subprocess.run([sys.executable, "-c", code, "examples"], cwd=tmp_path, env=env, check=True)
    assert (tmp_path / "examples" / "blur" / "blur.c").is_file()
