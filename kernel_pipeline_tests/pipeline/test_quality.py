"""A drop's quality is checked before anything is trained on it."""

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline import Selector
from kernel_pipeline_tests.pipeline.test_gate import PROMOTED, outcomes, train_first_night
from kernel_pipeline_tests.support import (
    KERNELS,
    KEY,
    catch_up,
    drop,
    timings,
    true_efficiency,
)

SAME = {"toolchain": "rocm 6.4"}


@pytest.fixture
def serving(stored):
    return stored(train_first_night)


def faster(table, kernels, factor, where=True):
    false = table["kernel"].isin([KERNELS[k] for k in kernels]) & where
    return table.assign(latency_ms=table["latency_ms"] / np.where(false, factor, 1))


def mixed(table, where):
    random = np.random.default_rng(0)
    shuffled = table.groupby(list("mnk"))["latency_ms"].transform(random.permutation)
    return table.assign(latency_ms=shuffled.where(where, table["latency_ms"]))


AGAIN = timings(night=1)
NEW = timings(seed=1)
BAD = {
    "two kernels": (faster(AGAIN, [7, 8], 2), "lone_jump"),
    "a third of the kernels, on new shapes": (faster(NEW, range(0, 18, 3), 2), "lone_jump"),
    "most kernels": (faster(AGAIN, range(12), 2), "lone_jump"),
    "one kernel on a few shapes": (faster(AGAIN, [8], 1.5, AGAIN["k"] > 3000), "lone_jump"),
    "one kernel on some new shapes": (faster(NEW, [8], 2, NEW["k"] > 900), "lone_jump"),
    "a slow kernel that still loses": (faster(AGAIN, [0], 1.5), "lone_jump"),
    "only the false kernels timed again": (
        faster(AGAIN, range(18), 2).query("index % 18 < 3"),
        "lone_jump",
    ),
    "shuffled on some shapes": (mixed(AGAIN, AGAIN["m"] > 2000), "noise"),
    "shuffled on new shapes": (mixed(NEW, NEW["m"] > 0), "noise"),
    "every row failed": (AGAIN.assign(is_valid=False), "lost_timings"),
    "the device was lost midway": (AGAIN.assign(is_valid=AGAIN.index < 700), "lost_timings"),
}
NAMED = {
    "one kernel on a few shapes": KERNELS[8],
    "one kernel on some new shapes": KERNELS[8],
    "a slow kernel that still loses": KERNELS[0],
}
NOISE = np.random.default_rng(0)
GOOD = {
    "a disturbed machine": AGAIN.assign(
        latency_ms=AGAIN["latency_ms"] * np.where(NOISE.random(len(AGAIN)) < 0.02, 3, 1)
    ),
    "a faster clock": faster(AGAIN, range(18), 1.5),
    "most kernels slower": faster(AGAIN, range(12), 0.5),
    "larger shapes": NEW.assign(k=NEW["k"] * 8, latency_ms=NEW["latency_ms"] * 8),
    "a new kernel that is twice as fast": pd.concat(
        [
            AGAIN,
            faster(AGAIN, [8], 2)
            .query("index % 18 == 8")
            .assign(kernel=KERNELS[8].replace("s2", "s3")),
        ]
    ),
    "unsupported rows": AGAIN.assign(
        is_valid=~(AGAIN["kernel"].str.contains("_128x") & (AGAIN["k"] < 700))
    ),
}


@pytest.mark.parametrize("night", BAD)
def test_a_bad_night_is_stopped_before_any_training(serving, night):
    table, rule = BAD[night]
    drop(serving, "bad.csv", table, **SAME)
    (decision,) = catch_up(serving)
    assert (decision.action, decision.rule) == ("refused", rule)
    assert NAMED.get(night, "") in decision.reason
    state = serving.model(KEY).state()
    assert state.latest == 1
    assert len(state.quarantined) == 1


@pytest.mark.parametrize("night", GOOD)
def test_a_good_night_passes(serving, night):
    drop(serving, "good.csv", GOOD[night], **SAME)
    assert outcomes(serving) == [PROMOTED]


@pytest.mark.parametrize("toolchain", ["rocm 6.4", "rocm 7.0"])
def test_a_jump_gains_nothing_under_any_toolchain_until_it_is_checked(serving, toolchain):
    night = faster(AGAIN, [8], 1.6).assign(toolchain=toolchain)
    drop(serving, "b.csv", night)
    (decision,) = catch_up(serving)
    assert (decision.action, decision.rule) == ("refused", "lone_jump")
    assert KERNELS[8] in decision.reason
    assert "--toolchain" not in decision.reason
    drop(serving, "b.csv", night.assign(correct=True))
    assert outcomes(serving) == [PROMOTED]


def test_a_jump_on_some_shapes_shows_while_a_toolchain_moves_every_kernel(serving):
    shifts = np.random.default_rng(0).lognormal(-0.2, 0.1, 18)
    moved = AGAIN.assign(latency_ms=AGAIN["latency_ms"] * shifts[AGAIN.index % 18])
    false = faster(moved, [shifts.argmax()], 1.5, AGAIN["k"] > 2000)
    drop(serving, "b.csv", false, toolchain="rocm 7.0")
    assert outcomes(serving) == [("refused", "lone_jump")]
    drop(serving, "b.csv", moved, toolchain="rocm 7.0")
    assert outcomes(serving) == [PROMOTED]


def test_drops_that_arrive_together_are_checked_against_each_other(workspace):
    drop(workspace, "a.csv", timings())
    drop(workspace, "b.csv", faster(AGAIN, [8], 2))
    refused, promoted = catch_up(workspace)
    assert refused.rule == "lone_jump"
    assert "b.csv" in refused.reason
    assert promoted.version == 1


def test_a_true_night_outranks_a_false_one_that_came_first(workspace):
    drop(workspace, "a.csv", faster(timings(), [8], 1.3))
    catch_up(workspace)
    before = true_efficiency(AGAIN)
    drop(workspace, "b.csv", AGAIN)
    assert outcomes(workspace) == [PROMOTED]
    assert before < 0.98 < 0.995 < true_efficiency(AGAIN)


def test_wrong_results_are_never_set_aside_as_a_broken_night(serving):
    drop(serving, "b.csv", AGAIN.assign(verified=AGAIN.index % 18 < 6), **SAME)
    assert outcomes(serving) == [PROMOTED]
    assert {pick.kernel for pick in Selector.load().rank(dict.fromkeys("mnk", 999))} == set(
        KERNELS[:6]
    )


@pytest.mark.parametrize(("timed", "outcome"), [(2, ("held", "sweep_cut_short")), (17, PROMOTED)])
def test_a_new_toolchains_sweep_that_was_cut_short_is_held(serving, timed, outcome):
    drop(serving, "b.csv", AGAIN[AGAIN.index % 18 < timed], toolchain="rocm 7.0")
    assert outcomes(serving) == [outcome]
    newest = Selector.load(version=2)
    assert len(newest.kernels) == timed
    assert any("no timing under the newest toolchain" in note for note in newest.record.notes)


INDEXED = timings(100, kernels=list(map(str, range(18))))


def train_on_indices(workspace):
    drop(workspace, "a.csv", INDEXED, op_type="gemm_universal", **SAME)
    catch_up(workspace)


@pytest.mark.parametrize(
    ("how", "outcome"),
    [("shuffled", ("refused", "noise")), ("tiny", ("held", "served_is_obsolete"))],
)
def test_renumbered_kernels_do_not_slip_past_the_gate(stored, how, outcome):
    workspace = stored(train_on_indices)
    later = mixed(INDEXED, INDEXED["m"] > 0) if how == "shuffled" else INDEXED.head(10 * 18)
    drop(workspace, "b.csv", later, op_type="gemm_universal", toolchain="rocm 7.0")
    assert outcomes(workspace) == [outcome]
