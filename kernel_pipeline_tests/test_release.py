"""What every later release must keep."""

import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from kernel_pipeline import Selector
from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline_tests.support import call
from kernel_pipeline_tests.surface import public_surface, unpack_workspace

ROOT = Path(__file__).parents[1]


def test_nothing_on_the_public_surface_is_lost(tmp_path):
    """public_surface.txt pins what the manual shows. Never take out a line that it still shows."""
    pinned = Path(__file__).with_name("public_surface.txt").read_text().splitlines()
    today = set(public_surface(unpack_workspace(1, tmp_path)))
    assert [line for line in pinned if line not in today] == []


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


@pytest.mark.slow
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
        for model in read_snapshot(workspace).models
    }
    assert models["tritongemm"].served.scored >= 500
    assert models["tritongemm"].served.figures.mean > 0.9
    # The timings are real, and an unclear verdict takes more problems.
    assert max(model.verdict.problems for model in models.values() if model.verdict) >= 20
    *story, report = out.splitlines()
    assert report.endswith("report.html")
    assert len(story) < 40
    assert max(len(line) for line in story if "source " not in line) <= 80
    assert all(model.key in out for model in models.values())
    advice = next(line for line in story if " select " in line)
    assert call(*advice.split()[1:]).code == 0
    subprocess.run([sys.executable, "-c", code, "examples"], cwd=tmp_path, env=env, check=True)
    assert (tmp_path / "examples" / "blur" / "blur.c").is_file()
