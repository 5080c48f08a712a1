"""What every later release must keep."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from kernel_pipeline.pipeline import ingestion
from kernel_pipeline.store.status import read_status
from kernel_pipeline.store.workspace import Workspace
from kernel_pipeline_tests.ingest.samples import FORMATS
from kernel_pipeline_tests.support import call, catch_up, drop, timings
from kernel_pipeline_tests.surface import public_surface, unpack_workspace

ROOT = Path(__file__).parents[1]


def test_nothing_on_the_public_surface_is_lost(tmp_path):
    """Add lines to public_surface.txt as the surface grows. Never take a released one out."""
    pinned = Path(__file__).with_name("public_surface.txt").read_text().splitlines()
    today = set(public_surface(unpack_workspace(1, tmp_path)))
    assert [line for line in pinned if line not in today] == []


def test_a_format_1_workspace_opens_whole_and_goes_on(tmp_path):
    """It was made by the first release, from made-up timings. Never make it again."""
    workspace = Workspace.open(unpack_workspace(1, tmp_path))
    status = read_status(workspace)
    assert [
        (m.version, m.latest_version, m.problems, m.validation.status) for m in status.models
    ] == [(1, 2, 30, "not_run")]
    assert [each.status for each in status.drops] == ["ingested", "quarantined", "refused"]
    picks = call("select", "--problems", workspace.root / "problems.csv", "--top", 3).table
    then = pd.read_csv(workspace.root / "picks.csv")
    pd.testing.assert_frame_equal(picks[list(then)], then, rtol=1e-4)
    assert (
        call(
            "export", "--format", "kernel-set", "--version", 2, "--output", tmp_path / "set.json"
        ).code
        == call("report").code
        == 0
    )
    # Every drop is read again under today's device profiles, and gives the same tables.
    assert ingestion.waiting(workspace)
    assert catch_up(workspace) == []
    drop(workspace, "more.csv", timings(10, seed=2))
    assert [(decision.action, decision.version) for decision in catch_up(workspace)] == [
        ("promoted", 3)
    ]


def test_the_walk_through(tmp_path, workspace):
    (tmp_path / "timings.csv").write_text(FORMATS["driver CSV"][0])
    script = "".join(
        re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "walk-through.md").read_text(), re.DOTALL)
    )
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    out = subprocess.check_output(
        ["bash", "-ec", script], cwd=tmp_path, env=os.environ | path, text=True
    )
    assert (tmp_path / "kernels" / f"{out.splitlines()[-1]}.json").is_file()


def test_the_demo_runs_from_a_built_wheel_outside_the_checkout(tmp_path, workspace):
    wheel = pytest.importorskip("hatchling.builders.wheel")
    (built,) = wheel.WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(built).extractall(tmp_path / "site")
    code = "import kernel_pipeline.definitions as d; assert '/site/' in d.__file__; from kernel_pipeline.cli.main import main; main()"
    out = subprocess.check_output(
        [sys.executable, "-c", code, "demo"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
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
    assert "report.html" in out
