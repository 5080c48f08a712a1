"""The present outranks the past: slowdowns, corrected files, and the order of builds."""

import os

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_pipeline import Selector
from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline.pipeline.training_inputs import all_inputs
from kernel_pipeline.timings.merge import merge
from kernel_pipeline_tests.support import (
    KERNELS,
    KEY,
    best_of,
    call,
    catch_up,
    drop,
    ingest,
    normalize,
    scrambled,
    timings,
    train_versions,
    true_efficiency,
)

FIRST, AGAIN = timings(), timings(night=1)
WINNER = FIRST.loc[FIRST.groupby(list("mnk"))["latency_ms"].idxmin(), "kernel"].mode()[0]
DEVICE = Catalog.load(Settings()).named("mi300x")


def slower(table, factor=2, where=True):
    slowed = (table["kernel"] == WINNER) & where
    return table.assign(latency_ms=table["latency_ms"] * np.where(slowed, factor, 1))


def merged_over(folder, truth, *nights):
    """Returns each pair's merged time over its time in `truth`."""
    keyed = [next(normalize(folder, night.to_csv(index=False)).by_key()) for night in nights]
    data = merge(keyed[0][0], DEVICE, [rows for _, rows in keyed])
    rows = data.problems.iloc[data.problem][list("mnk")].astype(int)
    rows = rows.assign(kernel=data.kernels.index[data.kernel], ms=data.pairs["latency_ms"].array)
    both = rows.merge(truth)
    return (both["ms"] / both["latency_ms"]).to_numpy()


SLOWDOWNS = {
    "a tenth": (slower(AGAIN, 1.1), None),
    "on five shapes": (slower(AGAIN, 2, AGAIN.index < 5 * 18), None),
    "half of the kernels": (
        AGAIN.assign(latency_ms=AGAIN.latency_ms * (1 + AGAIN.index % 2)),
        None,
    ),
    "everything": (AGAIN.assign(latency_ms=AGAIN["latency_ms"] * 1.3), None),
    "timed on ten shapes": (slower(AGAIN), AGAIN.index < 10 * 18),
    "timed alone": (slower(AGAIN), AGAIN["kernel"] == WINNER),
}


@pytest.mark.parametrize("how", SLOWDOWNS)
def test_one_slower_night_outranks_three_earlier_ones(tmp_path, how):
    truth, timed = SLOWDOWNS[how]
    earlier = [timings(night=night) for night in (2, 3, 4)]
    ratio = merged_over(tmp_path, truth, *earlier, truth if timed is None else truth[timed])
    assert ratio == pytest.approx(1, abs=0.03)


@pytest.mark.slow
@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.floats(0, 0.05))
def test_spikes_change_nothing(tmp_path_factory, seed, share):
    random = np.random.default_rng(seed)
    spikes = np.where(random.random(len(AGAIN)) < share, random.uniform(1.5, 5, len(AGAIN)), 1)
    night = AGAIN.assign(latency_ms=AGAIN["latency_ms"] * spikes)
    assert merged_over(tmp_path_factory.getbasetemp(), FIRST, FIRST, night).max() < 1.02


def test_a_new_toolchains_slowdown_reaches_the_problems_that_it_did_not_time(tmp_path):
    truth = slower(AGAIN)
    nights = [FIRST.assign(toolchain="rocm 7.0"), truth.head(10 * 18).assign(toolchain="rocm 7.1")]
    assert merged_over(tmp_path, truth, *nights) == pytest.approx(1, abs=0.03)


def test_a_slowdown_shows_on_other_problems_and_a_change_of_size_is_none(tmp_path):
    later = timings(40, seed=2)
    assert merged_over(tmp_path, slower(FIRST), FIRST, slower(later)) == pytest.approx(1, abs=0.15)
    for other in (later, later[later["m"] > 2000], later.assign(k=later["k"] + 1).pipe(slower)):
        assert merged_over(tmp_path, FIRST, FIRST, other) == pytest.approx(1)


def test_a_log_that_is_appended_to_holds_several_nights(tmp_path):
    truth = slower(AGAIN)
    log = pd.concat([FIRST, timings(night=2), truth])
    assert merged_over(tmp_path, truth, log) == pytest.approx(1, abs=0.03)
    shuffled = log.sample(frac=1, random_state=0)
    assert merged_over(tmp_path, FIRST, shuffled) == pytest.approx(1, abs=0.03)


def test_shortlists_that_are_timed_on_a_slower_card_change_no_order(tmp_path):
    truth = AGAIN.assign(latency_ms=AGAIN["latency_ms"] * 1.4)
    assert merged_over(tmp_path, truth, FIRST, best_of(truth, 3)) == pytest.approx(1, abs=0.03)


def test_a_spike_that_comes_twice_is_a_slowdown(tmp_path):
    truth = slower(FIRST, 2, FIRST.index < 18)
    nights = [FIRST, AGAIN, timings(night=2), truth]
    assert merged_over(tmp_path, truth, *nights).min() == pytest.approx(0.5, abs=0.02)
    assert merged_over(tmp_path, truth, *nights, truth) == pytest.approx(1, abs=0.03)


def test_a_winner_that_slows_is_dropped_and_may_come_back(stored):
    workspace = stored(train_versions)
    assert true_efficiency(slower(AGAIN)) < 0.9
    drop(workspace, "2.csv", slower(AGAIN).head(20 * 18))
    assert [decision.action for decision in catch_up(workspace)] == ["promoted"]
    assert true_efficiency(slower(AGAIN)) > 0.99
    assert true_efficiency(slower(timings(seed=3))) > 0.97
    drop(workspace, "3.csv", timings(night=2))
    assert [decision.action for decision in catch_up(workspace)] == ["promoted"]
    assert true_efficiency(AGAIN) > 0.995


def counted(workspace):
    ingest(workspace)
    return [ref.name for ref in all_inputs(workspace)[KEY].drops]


@pytest.mark.slow
@pytest.mark.usefixtures("without_jobs")
def test_a_file_with_one_cell_corrected_replaces_the_false_one_and_can_be_undone(
    workspace, tmp_path
):
    false = FIRST.copy()
    false.loc[0, "latency_ms"] /= 20
    problem = FIRST.iloc[0][list("mnk")]
    path = tmp_path / "night.csv"
    for table, stamp, is_false in ((false, 3e8, True), (FIRST, 2e8, False), (false, 1e8, True)):
        table.to_csv(path, index=False)
        os.utime(path, (stamp, stamp))  # the order of the calls counts, not that of the files
        result = call("run", path, "--device", "mi300x", "--no-validate")
        assert (result.code, "both count" in result.err) == (0, False)
        assert (Selector.load().best(problem).kernel == KERNELS[0]) == is_false
    assert "night.csv: corrects" in result.out
    assert len(list(workspace.inbox.rglob("night.csv"))) == 2


@pytest.mark.parametrize("checked", [False, True])
def test_a_correction_that_only_makes_a_kernel_jump_needs_a_check(stored, checked):
    workspace = stored(train_versions)
    jumped = slower(FIRST, 1 / 1.6)
    drop(workspace, "b/night1.csv", jumped.assign(correct=True) if checked else jumped)
    catch_up(workspace)
    assert counted(workspace) == ["mi300x/b/night1.csv" if checked else "mi300x/night1.csv"]


def test_a_correction_of_mixed_up_rows_is_followed(workspace):
    drop(workspace, "a/night.csv", pd.concat([scrambled(FIRST.head(450)), FIRST.tail(-450)]))
    catch_up(workspace)
    drop(workspace, "b/night.csv", FIRST)
    catch_up(workspace)
    assert counted(workspace) == ["mi300x/b/night.csv"]


NAMESAKES = {
    "corrected": (slower(FIRST), {}, 1),
    "with rows added": (timings(), {}, 1),
    "another night": (AGAIN, {}, 2),
    "a few of its rows": (FIRST.head(90), {}, 2),
    "another toolchain": (slower(FIRST), {"toolchain": "rocm 7.1"}, 2),
}


@pytest.mark.parametrize("how", NAMESAKES)
def test_only_a_namesake_with_mostly_the_same_rows_is_a_correction(workspace, how):
    table, settings, count = NAMESAKES[how]
    earlier = FIRST.head(800) if how == "with rows added" else FIRST
    drop(workspace, "z/night.csv", earlier, toolchain="rocm 7.0")
    later = drop(workspace, "a/night.csv", table, **settings)
    assert counted(workspace) == ["mi300x/z/night.csv", "mi300x/a/night.csv"][-count:]
    reasons = [file.reason for file in read_snapshot(workspace).drops]
    assert ("mi300x/a/night.csv corrects it" in reasons) == (count == 1)
    later.unlink()
    assert counted(workspace) == ["mi300x/z/night.csv"]


@pytest.mark.slow
@pytest.mark.parametrize("together", [False, True])
@pytest.mark.usefixtures("good_models")
def test_builds_are_never_ordered_by_their_files_times(workspace, together):
    """The old build's log is copied last."""
    new, old = (timings(30, night=n, kernels=[str(100 * n + k) for k in range(18)]) for n in (2, 1))
    settings = {"op_type": "gemm_universal", "family": "blas"}
    drop(workspace, "new.csv", new, toolchain="blas 9f3a1c2", **settings)
    if not together:
        catch_up(workspace)
    drop(workspace, "old.csv", old, toolchain="blas 1b2c3d4", **settings)
    (refusal,) = catch_up(workspace)
    assert refusal.rule == "unordered_builds"
    assert "--measured-at" in refusal.reason
    assert together or set(Selector.load().kernels) == set(new["kernel"])
    drop(workspace, "new.csv", new, toolchain="blas 9f3a1c2", measured_at="2026-03-04", **settings)
    drop(workspace, "old.csv", old, toolchain="blas 1b2c3d4", measured_at="2026-01-02", **settings)
    catch_up(workspace)
    assert set(Selector.load().kernels) == set(new["kernel"])
    assert {file.status for file in read_snapshot(workspace).drops} == {"ingested"}
    drop(
        workspace,
        "more.csv",
        timings(9, 4, kernels=new["kernel"][:18]),
        toolchain="blas 9f3a1c2",
        **settings,
    )
    assert [decision.action for decision in catch_up(workspace)] == ["promoted"]


def test_a_dated_build_is_not_discarded_for_an_older_ones_file_time(workspace):
    drop(workspace, "old.csv", timings(20), toolchain="ck 1b2c3d4")
    catch_up(workspace)
    drop(workspace, "new.csv", timings(20, night=1), toolchain="ck 9f3a1c2", measured_at=20250304)
    refusal = catch_up(workspace)[0]
    assert refusal.rule == "unordered_builds"
    assert "mi300x/old.csv" in refusal.reason
    drop(workspace, "old.csv", timings(20), toolchain="ck 1b2c3d4", measured_at=20250101)
    catch_up(workspace)
    assert Selector.load().record.newest_toolchain == "ck 9f3a1c2"
