"""`compare`: what it finds, what it takes for noise, and how it says so."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline import PipelineError, compare
from kernel_pipeline.common.text import as_code
from kernel_pipeline_tests.support import KERNELS, KEY, call, drop, ingest, timings

pytestmark = pytest.mark.filterwarnings("ignore:.*no known grammar", "ignore:winners only")
SIZES = list("mnk")
OLD, NEW = (timings(80, night=night) for night in (0, 1))
_WINS = OLD.loc[OLD.groupby(SIZES).latency_ms.idxmin(), "kernel"].value_counts()
WINNER = _WINS.index[0]
LOSER = next(name for name in KERNELS if name not in _WINS)


def scaled(table, factor, rows=True):
    return table.assign(latency_ms=table.latency_ms * np.where(rows, factor, 1))


def changes(old, new, workload=None, limit=0.03):
    result = compare(old, new, workload, fail_over=limit, device="mi300x")
    (model,) = result["models"]
    return model | {"is_over": bool(result["over_limit"])}


def named(model, kind="slower"):
    return {entry["kernel"]: pytest.approx(entry["ratio"], rel=0.01) for entry in model[kind]}


def best_ms(table):
    return table.groupby(SIZES).latency_ms.min()


def made_up(problems, kernels, seed, noise=0.02, spikes=0.01, repeats=1):
    law = np.random.default_rng(0).uniform(1, 3, problems * kernels)
    table = pd.DataFrame(
        {"m": np.repeat(64 * np.arange(1, problems + 1), kernels), "n": 64, "k": 64}
    )
    table = table.assign(
        kernel=np.tile([f"gemm_{n}" for n in range(kernels)], problems), latency_ms=law
    )
    table = table.loc[table.index.repeat(repeats)].reset_index(drop=True)
    random = np.random.default_rng([seed, 1])
    spiked = np.where(random.random(len(table)) < spikes, random.uniform(1.2, 4, len(table)), 1)
    return scaled(table, spiked * random.lognormal(0, noise, len(table)))


@pytest.fixture
def files(tmp_path):
    def write(*tables):
        paths = [tmp_path / name for name in ("old.csv", "new.csv")]
        for path, table in zip(paths, tables, strict=True):
            table.to_csv(path, index=False)
        return paths

    return write


def test_another_night_of_the_same_kernels_is_no_change():
    model = changes(OLD, NEW)
    low, high = model["best"]["interval"]
    assert 0.997 < low < 1 < high < 1.003
    assert not any(model[name] for name in ("slower", "faster", "all_kernels", "is_over"))
    assert model["noise"] == pytest.approx(0.003 * 2**0.5, rel=0.2)


@pytest.mark.parametrize(("kernel", "is_over"), [(WINNER, True), (LOSER, False)])
def test_a_slower_kernel_is_named_and_fails_the_check_if_it_was_a_winner(kernel, is_over):
    new = scaled(NEW, 1.1, NEW.kernel == kernel)
    model = changes(OLD, new)
    assert named(model) == {kernel: 1.1}
    assert (model["is_over"], model["slower"][0]["problems"]) == (is_over, model["problems"])
    assert model["best"]["ratio"] == pytest.approx(
        np.exp(np.log(best_ms(new) / best_ms(OLD)).mean())
    )
    assert not changes(OLD, new, limit=0.15)["is_over"]
    assert named(changes(new, OLD), "faster") == {kernel: 1 / 1.1}


def test_everything_that_moved_is_told_from_the_kernels_that_moved_further_or_held():
    factor = np.select([NEW.kernel == WINNER, NEW.kernel == LOSER], [2, 1], 1.3)
    model = changes(OLD, scaled(NEW, factor))
    assert [entry["ratio"] for entry in model["all_kernels"]] == [pytest.approx(1.3, rel=0.01)]
    assert (named(model), model["faster"]) == ({WINNER: 2}, [])


@pytest.mark.parametrize("count", [6, 9, 12])
def test_many_slower_kernels_are_not_everything(count):
    model = changes(OLD, scaled(NEW, 1.3, NEW.kernel.isin(KERNELS[:count])))
    assert named(model) == dict.fromkeys(KERNELS[:count], 1.3)
    assert model["faster"] == model["all_kernels"] == []


@pytest.mark.parametrize(
    "condition", ["m >= 2048", "k <= 1024", "n % 128 > 0", "m >= 512 and k <= 1024"]
)
@pytest.mark.parametrize("kind", ["slower", "all_kernels"])
def test_a_change_on_some_shapes_says_which(condition, kind):
    holds = NEW.eval(condition)
    model = changes(OLD, scaled(NEW, 1.3, holds & ((NEW.kernel == WINNER) | (kind != "slower"))))
    (found,) = model["slower"] + model["all_kernels"] + model["faster"]
    assert found in model[kind]
    assert model["is_over"]
    assert found["ratio"] == pytest.approx(1.3, rel=0.01)
    assert found["problems"] == holds.sum() / len(KERNELS)
    assert (NEW.eval(found["where"]) == holds).mean() > 0.97


def test_a_limit_below_the_usual_least_change_is_kept():
    new = scaled(NEW, 1.015, NEW.kernel == WINNER)
    assert not changes(OLD, new)["slower"]
    assert changes(OLD, new, limit=0.01)["is_over"]
    assert changes(OLD, scaled(new, 1.025))["is_over"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("problems", "kernels", "repeats"), [(1, 5000, 1), (3, 5000, 1), (10, 500, 3), (300, 1, 1)]
)
def test_noise_and_spikes_raise_no_alarm(problems, kernels, repeats, seed):
    old, new = (made_up(problems, kernels, seed + side, repeats=repeats) for side in (0, 100))
    model = changes(old, new, limit=0.05)
    assert not any(model[name] for name in ("slower", "faster", "all_kernels", "is_over"))


def test_a_kernel_that_is_only_noisy_is_not_named():
    random = np.random.default_rng(0)
    old, new = (scaled(t, random.lognormal(0, 0.2, len(t)), t.kernel == LOSER) for t in (OLD, NEW))
    model = changes(old, new)
    assert model["slower"] == model["faster"] == []


def test_one_timing_may_be_a_spike_until_it_is_repeated():
    def is_first(table):
        return table.m == 64

    old, new = (made_up(20, 1, seed, 0.005, 0) for seed in (0, 1))
    model = changes(old, scaled(new, 5, is_first(new)))
    assert model["best"]["ratio"] > 1.08
    assert not (model["is_over"] or model["slower"] or model["changed_problems"][0]["confirmed"])
    old, new = (made_up(20, 1, seed, 0.005, 0, repeats=4) for seed in (0, 1))
    model = changes(old, scaled(new, 5, is_first(new)))
    assert (model["is_over"], model["noise_from"]) == (True, "repeats")
    assert named(model) == {"gemm_0": 5}


@pytest.mark.parametrize(("noise", "is_over"), [(0.005, True), (0.3, False)])
def test_repeats_decide_where_one_pair_is_all(noise, is_over):
    old, new = (made_up(1, 1, 0, noise, 0, repeats=9) for _ in range(2))
    assert changes(old, scaled(new, 1.08))["is_over"] == is_over


def test_with_nothing_to_know_the_noise_by_there_is_no_interval():
    old = made_up(1, 1, 0)
    model = changes(old, scaled(old, 2))
    assert (model["best"]["interval"], model["is_over"]) == (None, True)


def test_a_workload_weights_the_best_times():
    calls = OLD[SIZES].drop_duplicates().head(10).assign(count=[5000, *[1] * 9])
    new = scaled(NEW, 1.5, (NEW[SIZES] == calls[SIZES].iloc[0]).all(axis=1))
    counts = calls.set_index(SIZES)["count"]
    model = changes(OLD, new, calls)
    assert model["best"]["new_ms"] == pytest.approx((best_ms(new) * counts).sum())
    assert model["best"]["old_ms"] == pytest.approx((best_ms(OLD) * counts).sum())
    assert model["is_over"]
    assert not changes(OLD, new)["is_over"]
    with pytest.raises(PipelineError, match="none of its problems"):
        changes(OLD, new, calls.assign(m=7))
    with pytest.raises(PipelineError, match="count must be a number"):
        changes(OLD, new, calls.assign(count=-1))


@pytest.mark.parametrize(("kernel", "is_over"), [(WINNER, True), (LOSER, False)])
def test_what_now_fails_or_is_wrong(kernel, is_over):
    rows = NEW.index[NEW.kernel == kernel][:5]
    new = NEW.assign(error=pd.Series(["wrong result"] * 2 + ["timeout"] * 3, rows))
    model = changes(OLD, new)
    (failing,) = model["now_failing"]
    assert (failing["kernel"], failing["problems"], failing["wrong"]) == (kernel, 5, 2)
    assert model["is_over"] == is_over
    assert changes(new, OLD)["now_working"] == 5


def test_a_removed_winner_changes_the_best_times_but_a_skipped_pair_does_not():
    slow_rest = scaled(OLD, 2, OLD.kernel != WINNER)
    model = changes(slow_rest, slow_rest[slow_rest.kernel != WINNER])
    assert (model["is_over"], model["only_old"]["kernels"]) == (True, [WINNER])
    model = changes(slow_rest, slow_rest.sample(frac=0.5, random_state=0))
    assert (model["best"]["ratio"], model["only_old"]["pairs"]) == (1, len(OLD) // 2)


def test_an_index_is_another_kernel_under_another_toolchain():
    old = OLD.assign(kernel=OLD.kernel.map(KERNELS.index), toolchain="rocm 7.1")
    new = NEW.assign(kernel=(old.kernel + 5) % len(KERNELS), toolchain="rocm 7.2")
    model = changes(old, new)
    assert (model["pairs"], model["is_over"]) == (0, False)
    assert changes(old, scaled(new, 1.1))["is_over"]


def test_speeds_of_unknown_work_give_ratios_and_no_times():
    old = OLD.rename(columns={"m": "rows", "n": "cols", "k": "depth"}).assign(
        kernel="a" + OLD.kernel
    )
    speeds = old.assign(tflops=1 / old.latency_ms).drop(columns="latency_ms")
    best = changes(speeds, speeds.assign(tflops=speeds.tflops / 2))["best"]
    assert (best["ratio"], best["old_ms"]) == (pytest.approx(2), None)
    with pytest.raises(PipelineError, match="a speed but no time"):
        changes(old, speeds)


def test_the_command_needs_no_workspace_device_or_training(files, tmp_path):
    paths = files(OLD, scaled(NEW, 1.3))
    script = (
        "import atexit, sys; from kernel_pipeline.cli.main import main;"
        "atexit.register(lambda: print({'dagster', 'xgboost'} & set(sys.modules))); main()"
    )
    command = [sys.executable, "-c", script, "compare", *paths, "--fail-over", "3%"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1
    assert "Over the limit of 3%: the best times are 30% slower" in process.stdout
    assert process.stdout.endswith("set()\n")
    assert not (tmp_path / "workspace").exists()


def test_only_a_passed_limit_gives_status_1(files, tmp_path):
    paths = files(OLD, scaled(NEW, 1.3))
    assert call("compare", *paths).code == call("compare", *paths, "--fail-over", "40%").code == 0
    for arguments, cause in (
        ([*paths, "--fail-over", "0.03"], "with its sign"),
        ([paths[0], tmp_path / "none.csv"], "none.csv: there is no such file"),
        (files(OLD, NEW.assign(m=NEW.m + 1)), "no problem in common"),
    ):
        called = call("compare", *arguments)
        assert (called.code, cause in called.err) == (2, True)


def test_two_toolchains_of_a_workspace(workspace):
    drop(workspace, "a.csv", OLD, toolchain="rocm 7.1")
    drop(workspace, "b.csv", scaled(NEW, 1.3), toolchain="rocm 7.2")
    drop(workspace, "c.csv", scaled(NEW, 2), toolchain="rocm 7.2.1")
    ingest(workspace)
    (model,) = json.loads(call("compare", "7.1", "rocm 7.2", "--json").out)["models"]
    assert (model["key"], model["best"]["ratio"]) == (KEY, pytest.approx(1.3, rel=0.01))
    assert "several toolchains" in call("compare", "7.1", "7.2").err


def test_a_kernels_name_stays_text_in_a_comment(files):
    name = "@all | `x` <b>[a](http://b)"
    old, new = (table.replace({WINNER: name}) for table in (OLD, NEW))
    paths = files(old, scaled(new, 2, new.kernel == name))
    flags = ["--family", "f", "--op-type", "gemm_universal", "--dtype", "fp16", "--layout", "rcr"]
    out = call("compare", *paths, "--markdown", "--fail-over", "3%", *flags).out
    assert as_code(name) == f"`` {name} ``"
    assert out.count("@all") == out.count("`` @all") == 2
    assert "| `` @all \\| `x`" in out


@pytest.mark.renders
def test_the_picture_and_the_table(files, tmp_path):
    new = scaled(NEW, 2, NEW.kernel == WINNER)
    old_path, new_path = files(OLD, new)
    plot, output = tmp_path / "change.png", tmp_path / "best.csv"
    for _ in range(2):
        assert call("compare", old_path, new_path, "--plot", plot, "--output", output).code == 0
    assert plot.read_bytes().startswith(b"\x89PNG")
    table = pd.read_csv(output).set_index(SIZES).sort_index()
    assert table["new ms"].to_numpy() == pytest.approx(best_ms(new).to_numpy())
    assert "is an input" in call("compare", old_path, new_path, "--output", new_path).err
    legend = compare(OLD, new).plot().subfigs[0].legends[0]
    assert [text.get_text() for text in legend.texts] == [WINNER]


@pytest.mark.parametrize(
    "factors",
    [[1.2, 1.5, 2, 3, 5, 8], [1] * 6 + [5] * 4, [1, 1, 1, 3, 3], [1] * 13 + [3, 4, 6, 8, 10]],
)
@pytest.mark.parametrize("has_own_kernels", [False, True])
def test_wide_changes_in_one_direction_are_no_noise(factors, has_own_kernels):
    old, new = (made_up(len(factors), 1, seed, 0.01, 0) for seed in (0, 1))
    if has_own_kernels:
        old, new = (table.assign(kernel="gemm_" + table.m.astype(str)) for table in (old, new))
    assert changes(old, scaled(new, np.array(factors)))["is_over"]


def test_two_repeats_of_one_pair_show_a_slowdown():
    old = made_up(1, 1, 0, 0.01, 0, repeats=2)
    assert changes(old, scaled(old, 1.3))["is_over"]


def test_a_problem_whose_new_winner_is_wrong_has_lost_its_time():
    old = OLD.loc[OLD.groupby(SIZES).latency_ms.idxmin()]
    is_swapped = np.arange(len(old)) < 3
    new = old.assign(kernel=old.kernel.mask(is_swapped, LOSER), correct=~is_swapped)
    model = changes(old, new)
    assert [(entry["kernel"], entry["unsolved"]) for entry in model["now_failing"]] == [(LOSER, 3)]
    assert model["is_over"]


def test_problems_that_slowed_less_than_others_are_not_called_faster():
    is_large = NEW.m > NEW.m.quantile(0.3)
    model = changes(OLD, scaled(NEW, 3, is_large & ~NEW.kernel.isin(KERNELS[-5:])))
    assert model["is_over"]
    assert [shift for shift in model["all_kernels"] if shift["ratio"] < 1] == model["faster"] == []
