"""`sweep --builds` and `--minutes`, on a family whose commands really run but make up their times."""

import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline import Selector
from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.libraries.ck.kernel_sets.reading import SetContext
from kernel_pipeline.measure.families.tilings import TritonGrid, configurations
from kernel_pipeline.measure.runner import Kernel
from kernel_pipeline.pipeline.kernels import find_list, read_kernels
from kernel_pipeline.pipeline.sweeps.candidates import space_of
from kernel_pipeline.pipeline.sweeps.request import SweepPlan, SweepRequest
from kernel_pipeline.pipeline.sweeps.sweep import plan
from kernel_pipeline_tests.measure.user_families import ONCE, family, sweep
from kernel_pipeline_tests.stand_ins import make_ck_checkout
from kernel_pipeline_tests.support import call, catch_up, configure, wait_for

ONE = ("--problem", "size=4")
# The best kernel has A = size, B = 2 and C = 6.
BOWL = "ms=$((100 + 9 * ($2 - $1) * ($2 - $1) + 7 * ($3 - 2) * ($3 - 2) + 5 * ($4 - 6) * ($4 - 6)))"


def bowl(workspace, run="", build="", **changes):
    """Writes the family. `run` and `build` are more lines of shell; each build leaves a line."""
    axis = {"min": 1, "max": 8}
    settings = {
        "op": "bowl",
        "problem": {"size": axis},
        "parameters": dict.fromkeys("ABC", axis),
        "sources": ["run.sh"],
        "build": ["sh", "build.sh", "{A}", "{B}", "{C}", "{output}"],
        "run": ["sh", "run.sh", "{size}", "{A}", "{B}", "{C}", "{output}"],
    }
    folder = family(workspace, **settings | changes)
    reply = """echo '{"latency_ms": '$ms', "correct": '$right'}'"""
    (folder / "run.sh").write_text(f"{BOWL}\nright=true\n{run}\n{reply}\n")
    (folder / "build.sh").write_text(f"echo $1 $2 $3 >> builds.log\n{build}\ntouch $4\n")
    configure(workspace, validation={"sweep_timing": ONCE})
    return folder


def builds(folder):
    return (folder / "builds.log").read_text().splitlines()


def search(*flags):
    """Returns the drop's rows, each problem's line of the printed table, and all that was said."""
    called = call("sweep", "--family", "mine", *flags)
    assert called.code == 0, called.err
    lines = [line.split() for line in called.err.splitlines() if line.startswith("size=")]
    rows = pd.read_csv(called.out.strip(), keep_default_na=False)
    return rows, {line[0]: line[1:] for line in lines}, called.err


def test_a_search_finds_the_best_of_a_billion(workspace):
    axis = {"min": 1, "max": 8}
    spare = {name: {"min": 1, "max": 125} for name in "DEF"}
    folder = bowl(workspace, parameters=dict.fromkeys("ABC", axis) | spare)
    rows, winners, said = search("--builds", 70, *ONE)
    assert winners["size=4"][0].startswith("bowl:A=4:B=2:C=6:")
    assert winners["size=4"][-2:] == ["again", "checked"]
    assert rows["kernel"].nunique() == 70 >= len(builds(folder))
    assert "70 of the space's 1,000,000,000" in said


@pytest.mark.usefixtures("without_jobs")
@pytest.mark.slow
@pytest.mark.renders
def test_the_model_serves_the_winners_and_knows_how_little_it_saw(workspace, tmp_path):
    bowl(workspace)
    pd.DataFrame({"size": range(1, 9)}).to_csv(tmp_path / "p.csv", index=False)
    rows, winners, _ = search("--builds", 60, "--problems", tmp_path / "p.csv")
    assert len(rows.drop_duplicates(["kernel", "size"])) < 8 * 60
    assert call("run", "--no-validate").code == 0
    selector = Selector.load()
    for size in range(1, 9):
        assert selector.best({"size": size}).kernel == winners[f"size={size}"][0]
    assert "only 60 of its family's 512" in call("status").out
    assert "best time against builds" in (workspace.root / "reports/report.html").read_text()


def test_a_second_search_goes_on_from_the_first(workspace):
    folder = bowl(workspace)
    _, first, _ = search("--builds", 6, *ONE)
    _, second, said = search("--builds", 30, *ONE)
    assert len(builds(folder)) == len(set(builds(folder))) == 36
    assert "36 of the space's 512" in said
    assert second["size=4"][3] == f"{float(first['size=4'][1]) / float(second['size=4'][1]):.2f}×"
    assert float(second["size=4"][1]) < float(first["size=4"][1])


@pytest.mark.parametrize(
    "trap",
    [
        "[ -e seen ] && ms=900 || ms=1; touch seen",
        "echo >> seen; [ $(wc -l < seen) -gt 3 ] && ms=900 || ms=1",
        "ms=1; [ -e seen ] && right=false; touch seen",
        "ms=1; [ -e seen ] && exit 3; touch seen",
        "ms=1; right=false",
    ],
    ids=["lucky once", "lucky for a while", "wrong later", "crashes later", "wrong"],
)
@pytest.mark.usefixtures("without_jobs")
def test_a_kernel_that_only_seemed_fastest_does_not_win(workspace, trap):
    bowl(workspace, f"if [ $2 = 7 ]; then {trap}; fi", parameters={"A": [3, 4, 7], "B": 2, "C": 6})
    _, winners, said = search("--builds", 9, *ONE)
    assert winners["size=4"][0] == "bowl:A=4:B=2:C=6"
    assert "Nothing is left to build" in said
    assert "best for size=4: bowl:A=4:B=2:C=6" in call("run", "--no-validate", "--verbose").out
    assert Selector.load().best({"size": 4}).kernel == "bowl:A=4:B=2:C=6"


def test_a_lucky_timing_does_not_mislead_the_search(workspace):
    bowl(workspace, "[ -e seen ] || ms=20; touch seen")
    _, winners, _ = search("--builds", 50, *ONE)
    assert winners["size=4"][0] == "bowl:A=4:B=2:C=6"


@pytest.mark.usefixtures("without_jobs")
def test_the_winner_is_served_where_others_tie_with_it(workspace):
    bowl(workspace, "ms=100", parameters={"A": {"min": 3, "max": 10}, "B": 2, "C": 6})
    sizes = range(1, 9)
    _, winners, _ = search("--builds", 8, *(f"--problem=size={size}" for size in sizes))
    catch_up(workspace)
    for size in sizes:
        assert Selector.load().best({"size": size}).kernel == winners[f"size={size}"][0]


def test_the_gain_is_true_after_the_device_has_slowed(workspace):
    folder = bowl(workspace, "[ -e slow ] && ms=$((ms * 3 / 2))")
    _, first, _ = search("--builds", 12, *ONE)
    (folder / "slow").touch()
    _, second, _ = search("--builds", 40, *ONE)
    gain = 1.5 * float(first["size=4"][1]) / float(second["size=4"][1])
    assert float(second["size=4"][3][:-1]) == pytest.approx(gain, abs=0.02)


def test_a_kernel_that_hangs_is_tried_once(workspace):
    bowl(workspace, "[ $2 != 7 ] || sleep 600", parameters={"A": [3, 4, 7], "B": 2, "C": 6})
    configure(workspace, validation={"sweep_timing": ONCE, "run_seconds": 2})
    rows, _, _ = search("--builds", 3, *ONE, "--problem", "size=5", "--problem", "size=6")
    assert rows["kernel"].str.contains("A=7").sum() == 1


def test_a_problem_that_no_kernel_solves_is_named(workspace):
    bowl(workspace, "[ $1 = 4 ] || right=false", parameters={"A": [3, 4], "B": 2, "C": 6})
    assert "tried failed on size=5" in search("--builds", 2, *ONE, "--problem", "size=5")[2]


def test_a_search_learns_what_fails_to_build(workspace):
    folder = bowl(workspace, build="[ $3 -gt 4 ] || exit 1")
    _, winners, _ = search("--builds", 50, *ONE)
    assert winners["size=4"][0] == "bowl:A=4:B=2:C=6"
    # By chance, half would fail.
    assert np.mean([int(line[-1]) <= 4 for line in builds(folder)[20:]]) < 0.25


def test_a_workload_decides_where_the_effort_goes(workspace):
    bowl(workspace)
    (workspace.root / "assets_config/calls.csv").write_text("size,count\n1,1000\n8,1\n")
    configure(workspace, workload={"files": ["calls.csv"]})
    rows, winners, _ = search("--builds", 40)
    assert set(winners) == {"size=1", "size=8"}
    assert winners["size=1"][0] == "bowl:A=1:B=2:C=6"
    tiles = rows["kernel"].drop_duplicates().str.extract(r"A=(\d)")[0].astype(int)
    assert (tiles <= 3).sum() > 2 * (tiles >= 6).sum()


def test_a_retired_kernel_is_not_tried(workspace):
    bowl(workspace, parameters={"A": [3, 4, 7], "B": 2, "C": 6})
    (workspace.root / "retired_kernels.txt").write_text("bowl:A=4:B=2:C=6")
    assert set(sweep("--builds", 9, *ONE)["kernel"]) == {"bowl:A=3:B=2:C=6", "bowl:A=7:B=2:C=6"}


@pytest.mark.slow
def test_the_clock_stops_a_build_that_never_ends(workspace, mi300x):
    folder = bowl(workspace, build="[ $(wc -l < builds.log) -le 12 ] || sleep 600", runs_on="gpu")
    rows, winners, _ = search("--minutes", 0.2, *ONE)
    assert 8 <= rows["kernel"].nunique() <= 12 < len(builds(folder))
    assert not any(rows["error"])  # an unfinished build is no failure
    assert winners["size=4"][-2] == "again"


def test_time_that_runs_out_before_any_timing_is_an_error(workspace):
    bowl(workspace, build="sleep 600")
    called = call("sweep", "--family", "mine", "--minutes", 0.02, *ONE)
    assert called.code == 1
    assert "give more --minutes" in called.err
    assert not list(workspace.inbox.rglob("*.csv"))


@pytest.mark.slow
@pytest.mark.parametrize(("runs_on", "overlaps"), [("gpu", True), ("host", False)])
def test_builds_go_on_during_timings_unless_they_would_disturb_them(
    workspace, mi300x, runs_on, overlaps
):
    build = "touch building.$$; sleep 0.2; rm building.$$"
    folder = bowl(workspace, "sleep 0.1; ls building.* >> overlaps", build, runs_on=runs_on)
    search("--builds", 16, *ONE)
    assert bool((folder / "overlaps").read_text()) == overlaps


@pytest.mark.slow
def test_a_killed_search_resumes_within_its_limit(workspace):
    folder = bowl(workspace, "[ -e go ] || [ $(wc -l < builds.log) -le 12 ] || sleep 600")
    flags = ["--builds", "30", *ONE]
    command = [sys.executable, "-m", "kernel_pipeline", "sweep", "--family", "mine", *flags]
    with subprocess.Popen(command) as killed:
        wait_for(lambda: (folder / "builds.log").exists() and len(builds(folder)) >= 16)
        time.sleep(0.5)
        killed.send_signal(signal.SIGKILL)
    (folder / "go").touch()
    rows, _, said = search(*flags)
    assert "resuming: 12 pairs" in said
    assert rows["kernel"].nunique() == 30


def test_a_search_goes_in_rounds_through_pairs(workspace, tmp_path):
    bowl(workspace)
    seen = set()
    for number in range(2):
        path = tmp_path / f"{number}.csv"
        assert call("sweep", "--family", "mine", "--builds", 9, *ONE, "--pairs", path).code == 0
        table = pd.read_csv(path)
        assert len(set(table["kernel"]) - seen) == len(table) == 9
        seen |= set(table["kernel"])
        table.assign(latency_ms=table["A"] + table["B"]).to_csv(path, index=False)
        assert call("run", path, "--no-validate").code == 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--minutes", "0"], "above 0"),
        (["--minutes", "nan"], "above 0"),
        (["--builds", 5, "--problem", "size=big"], "--problem"),
    ],
)
def test_a_wrong_call_builds_nothing(workspace, flags, cause):
    folder = bowl(workspace)
    called = call("sweep", "--family", "mine", *flags)
    assert called.code == 2
    assert cause in called.err
    assert not (folder / "builds.log").exists()


@pytest.fixture
def large_set(workspace, tmp_path):
    content = json.loads(find_list(workspace, "sample").read_text())
    for name in ("tile_m", "tile_n", "tile_k"):
        content["tile_config"][name] = {"min": 16, "max": 512, "step": 16}
    for name in ("warp_m", "warp_n"):
        content["tile_config"][name] = {"values": [1, 2, 4]}
    (tmp_path / "large.json").write_text(json.dumps(content))
    return str(tmp_path / "large.json")


@pytest.mark.slow
def test_a_large_kernel_set_is_searched_within_cks_rules(workspace, mi300x, tmp_path, large_set):
    configure(workspace, ck=make_ck_checkout(tmp_path / "ck"))
    flags = ["--op", "gemm", "--config", large_set, "--problem", "512x512x512"]
    called = call("sweep", "--family", "ck", *flags, "--builds", 12)
    assert called.code == 0, called.err
    tried = set(pd.read_csv(called.out.strip())["kernel"])
    valid = read_kernels(workspace, [large_set], SetContext("gfx942"), lambda _: None)
    assert len(tried) == 12
    assert tried <= set(valid)
    stated = int(re.search(r"the space's ([\d,]+)", called.err)[1].replace(",", ""))
    assert stated == pytest.approx(len(valid), rel=0.05)


def test_a_worker_gets_a_large_set_without_its_file(workspace, large_set):
    flags = {"op": "gemm", "device": "mi300x", "config": [large_set], "builds": 5}
    (planned,) = plan(workspace, SweepRequest(family="ck", **flags), lambda _: None)
    sent = json.loads(json.dumps(planned.to_builtins()))
    size = space_of(workspace, planned).size
    Path(large_set).unlink()
    assert space_of(workspace, SweepPlan.from_builtins(sent)).size == size > 100


@pytest.mark.parametrize("op", ["gemm_universal", "grouped_conv"])
@pytest.mark.parametrize("name", ["h100", "mi300x", "mi355x", "rx7900xtx"])
def test_a_triton_grid_is_wide_and_its_names_give_back_their_rows(workspace, op, name):
    device = Catalog.load(workspace.settings).named(name)
    start = "triton_gemm_fp16_rcr_" if "gemm" in op else "triton_conv_fwd_fp16_nhwgc_"
    grid = TritonGrid(start, op, device)
    assert grid.size > 10 * len(configurations(op, device))
    rows = grid.sample[:200]
    names = grid.names(rows)
    assert all(
        (grid.row_of(Kernel.named(n)) == row).all() for n, row in zip(names, rows, strict=True)
    )
    assert any("_eu" in name for name in names) == (name != "h100")
