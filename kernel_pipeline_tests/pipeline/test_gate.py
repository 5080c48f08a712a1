"""The gate from end to end: drops go in, versions are trained, and decisions come out."""

import shutil

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline import Selector
from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline_tests.support import (
    KERNELS,
    KEY,
    call,
    catch_up,
    configure,
    drop,
    model_status,
    scrambled,
    timings,
    true_efficiency,
)

PROMOTED = ("promoted", "no_worse")


def outcomes(workspace):
    return [(decision.action, decision.rule) for decision in catch_up(workspace)]


def statuses(workspace):
    return {state.name: state.status for state in read_snapshot(workspace).drops}


def falsely_fast(table):
    return table.assign(
        latency_ms=table["latency_ms"] / np.where(table["kernel"] == KERNELS[8], 2, 1)
    )


def shifted(table):
    return table.assign(
        latency_ms=table["latency_ms"]
        * np.random.default_rng(3).lognormal(0, 0.15, 18)[table.index % 18]
    )


def train_first_night(workspace):
    drop(workspace, "first.csv", timings(), toolchain="rocm 6.4")
    assert outcomes(workspace) == [("promoted", "first_version")]


@pytest.fixture
def serving(stored):
    return stored(train_first_night)


def test_a_new_toolchain_replaces_three_old_nights(serving):
    for night in (1, 2):
        drop(serving, f"night{night}.csv", timings(night=night), toolchain="rocm 6.4")
    assert outcomes(serving) == [PROMOTED]
    today = shifted(timings(night=3))
    before = true_efficiency(today)
    drop(serving, "upgrade.csv", today, toolchain="rocm 6.10")
    assert outcomes(serving) == [PROMOTED]
    assert true_efficiency(today) > max(0.98, before + 0.02)


@pytest.mark.parametrize("seed", [0, 1], ids=["the same problems", "new problems"])
def test_a_falsely_fast_kernel_is_caught(serving, seed):
    drop(serving, "bad.csv", falsely_fast(timings(seed=seed, night=1)), toolchain="rocm 6.4")
    (decision,) = catch_up(serving)
    assert (decision.action, decision.rule) == ("refused", "lone_jump")
    assert KERNELS[8] in decision.reason
    assert Selector.load().version == 1
    assert statuses(serving)["bad.csv"] == "quarantined"


@pytest.mark.parametrize("how", ["replaced", "voided"])
def test_the_corrected_model_is_judged_by_todays_timings(workspace, how):
    drop(workspace, "a.csv", falsely_fast(timings()).assign(correct=True))
    catch_up(workspace)
    before = true_efficiency(timings())
    if how == "replaced":
        drop(workspace, "a.csv", timings())
    else:
        drop(
            workspace, "b.csv", timings().query(f"kernel == '{KERNELS[8]}'").assign(verified=False)
        )
    assert outcomes(workspace) == [PROMOTED]
    assert true_efficiency(timings()) > before + 0.03


def test_feeding_back_only_the_pick_adds_no_scored_problem(serving):
    fresh = timings(200, seed=2)
    problems = fresh.drop_duplicates(list("mnk"))[list("mnk")].reset_index(drop=True)
    drop(
        serving,
        "picks.csv",
        fresh.merge(problems.join(Selector.load().rank_many(problems)["kernel"])),
        toolchain="rocm 6.4",
    )
    catch_up(serving)
    newest = Selector.load(version=2).record
    assert newest.figures.problems == 60
    assert newest.problems > 240
    assert "unscored_problems" in newest.note_ids


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1], ids=["the same problems", "new problems"])
def test_a_bad_night_neither_displaces_the_model_nor_blocks_good_nights(serving, seed):
    drop(serving, "bad.csv", scrambled(timings(seed=seed, night=1)), toolchain="rocm 6.4")
    drop(serving, "good.csv", timings(30, seed=2), toolchain="rocm 6.4")
    assert outcomes(serving) == [("refused", "noise"), PROMOTED]
    assert statuses(serving) == {
        "bad.csv": "quarantined",
        "first.csv": "ingested",
        "good.csv": "ingested",
    }
    assert [used.name.rpartition("/")[2] for used in Selector.load().record.drops] == [
        "first.csv",
        "good.csv",
    ]
    assert outcomes(serving) == []
    assert call("release", "bad.csv", "--reason", "checked").code == 0
    assert outcomes(serving) == [("promoted", "released_drops")]
    assert set(statuses(serving).values()) == {"ingested"}


def test_a_night_of_failures_under_a_new_toolchain_is_held_back(serving):
    table = timings(night=1)
    drop(serving, "dead.csv", table.assign(is_valid=table.index < 20), toolchain="rocm 7.0")
    assert outcomes(serving) == [("refused", "lost_timings")]
    assert statuses(serving)["dead.csv"] == "quarantined"


def test_worse_settings_are_refused_once(serving):
    configure(serving, training={"trees": 1, "networks": 1, "network_steps": 1, "max_pairs": 18})
    assert outcomes(serving) == [("refused", "worse")]
    assert outcomes(serving) == []
    assert set(statuses(serving).values()) == {"ingested"}


WORSE = {"trees": 1, "networks": 1, "network_steps": 1, "max_pairs": 18, "folds": 3}


def test_bad_settings_get_no_good_drop_quarantined(serving):
    configure(serving, training=WORSE)
    drop(serving, "good.csv", timings(30, seed=2), toolchain="rocm 6.4")
    assert outcomes(serving) == [("refused", "new_settings")]
    assert statuses(serving)["good.csv"] == "ingested"
    configure(serving)
    assert outcomes(serving) == [PROMOTED]


def test_releasing_a_drop_vouches_for_no_settings(serving):
    drop(serving, "odd.csv", falsely_fast(timings(night=1)).head(12 * 18), toolchain="rocm 6.4")
    assert outcomes(serving) == [("refused", "lone_jump")]
    call("release", "odd.csv")
    configure(serving, training=WORSE)
    assert outcomes(serving) == [("refused", "released_drops")]
    configure(serving)
    assert outcomes(serving) == [("promoted", "released_drops")]


def test_a_version_that_cannot_be_compared_is_held(serving):
    drop(serving, "first.csv", timings().head(18), toolchain="rocm 6.4")
    assert outcomes(serving) == [("held", "too_few_problems")]
    assert statuses(serving) == {"first.csv": "ingested"}
    assert outcomes(serving) == []


def test_with_no_problem_in_common_the_served_model_is_tried_on_the_new_ones(serving):
    drop(serving, "first.csv", timings(80, seed=4), toolchain="rocm 6.4")
    (decision,) = catch_up(serving)
    assert (decision.action, decision.rule) == PROMOTED
    assert "80 problems" in decision.reason


def test_exactly_the_models_that_a_drop_fed_are_trained_again(workspace):
    other = timings(12, kernels=[name.replace("fp16", "bf16") for name in KERNELS])
    drop(workspace, "both.csv", pd.concat([timings(12), other]))
    assert len(catch_up(workspace)) == 2
    extra = drop(workspace, "extra.csv", timings(4, seed=1))
    assert len(catch_up(workspace)) == 1
    shutil.copy(extra, extra.with_name("same under another name.csv"))
    extra.unlink()
    assert catch_up(workspace) == []
    assert len(statuses(workspace)) == 2
    extra.with_name("same under another name.csv").unlink()
    assert [decision.version for decision in catch_up(workspace)] == [3]
    workspace.inbox.rename(workspace.root / "unmounted")
    workspace.inbox.mkdir()
    assert catch_up(workspace) == []
    assert len(statuses(workspace)) == 1


def test_a_corrected_sidecar_moves_the_model(serving):
    drop(serving, "first.csv", timings(), device="mi325x")
    catch_up(serving)
    assert [model.key for model in read_snapshot(serving).models] == [
        KEY.replace("mi300x", "mi325x")
    ]


def test_repeats_spikes_and_twins_are_reported(workspace):
    table = timings()
    table.loc[table.index % 18 == 1, "latency_ms"] = table["latency_ms"].to_numpy()[::18]
    table.loc[40, "latency_ms"] *= 100
    drop(
        workspace,
        "a.csv",
        pd.concat([table, table.tail(5).assign(latency_ms=lambda t: t["latency_ms"] * 1.1)]),
    )
    catch_up(workspace)
    notes = " ".join(model_status()["notes"])
    assert "5 pairs were timed more than once; the spread is 10.0%" in notes
    assert f"1 timing is a lone spike: {KERNELS[4]}" in notes
    assert f"one build: {KERNELS[0]}, {KERNELS[1]}" in notes
