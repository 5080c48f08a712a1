import shutil
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline import Selector
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.pipeline import train
from kernel_pipeline.pipeline.gate.contest import Paired
from kernel_pipeline.pipeline.promotion import heed_validation, roll_back
from kernel_pipeline.pipeline.pruning import prune
from kernel_pipeline.workspace.registry import read_entry
from kernel_pipeline.workspace.status import read_status
from kernel_pipeline.workspace.validation_record import Validation
from kernel_pipeline_tests.support import (
    KERNELS,
    KEY,
    call,
    catch_up,
    configure,
    drop,
    scrambled,
    timings,
    true_efficiency,
)


def actions(workspace):
    return [decision.action for decision in catch_up(workspace)]


def statuses(workspace):
    return {each.name: each.status for each in read_status(workspace).drops}


def falsely_fast(table):
    return table.assign(
        latency_ms=table["latency_ms"] / np.where(table["kernel"] == KERNELS[8], 2, 1)
    )


def shifted(table):
    return table.assign(
        latency_ms=table["latency_ms"]
        * np.random.default_rng(3).lognormal(0, 0.15, 18)[table.index % 18]
    )


@pytest.fixture
def serving(workspace):
    drop(workspace, "first.csv", timings(), toolchain="rocm 6.4")
    assert actions(workspace) == ["promoted"]
    return workspace


def test_a_new_toolchain_replaces_three_old_nights(serving):
    for night in (1, 2):
        drop(serving, f"night{night}.csv", timings(night=night), toolchain="rocm 6.4")
    assert actions(serving) == ["promoted"]
    today = shifted(timings(night=3))
    before = true_efficiency(today)
    drop(serving, "upgrade.csv", today, toolchain="rocm 6.10")
    assert actions(serving) == ["promoted"]
    assert true_efficiency(today) > max(0.98, before + 0.02)


@pytest.mark.parametrize("seed", [0, 1], ids=["the same problems", "new problems"])
def test_a_falsely_fast_kernel_is_caught(serving, seed):
    drop(serving, "bad.csv", falsely_fast(timings(seed=seed, night=1)), toolchain="rocm 6.4")
    (decision,) = catch_up(serving)
    assert decision.action == "refused"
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
    assert actions(workspace) == ["promoted"]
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
    assert any("not scored" in note for note in newest.notes)


@pytest.mark.parametrize("seed", [0, 1], ids=["the same problems", "new problems"])
def test_a_bad_night_neither_displaces_the_model_nor_blocks_good_nights(serving, seed):
    drop(serving, "bad.csv", scrambled(timings(seed=seed, night=1)), toolchain="rocm 6.4")
    drop(serving, "good.csv", timings(30, seed=2), toolchain="rocm 6.4")
    assert actions(serving) == ["refused", "promoted"]
    assert statuses(serving) == {
        "bad.csv": "quarantined",
        "first.csv": "ingested",
        "good.csv": "ingested",
    }
    assert [each.name.rpartition("/")[2] for each in Selector.load().record.drops] == [
        "first.csv",
        "good.csv",
    ]
    assert actions(serving) == []
    assert call("release", "bad.csv", "--reason", "checked").code == 0
    assert actions(serving) == ["promoted"]
    assert set(statuses(serving).values()) == {"ingested"}


def test_a_night_of_failures_under_a_new_toolchain_is_held_back(serving):
    table = timings(night=1)
    drop(serving, "dead.csv", table.assign(is_valid=table.index < 20), toolchain="rocm 7.0")
    assert "no longer have enough" in catch_up(serving)[0].reason
    assert statuses(serving)["dead.csv"] == "quarantined"


def test_worse_settings_are_refused_once(serving):
    configure(serving, training={"trees": 1, "networks": 1, "network_steps": 1, "max_pairs": 18})
    assert actions(serving) == ["refused"]
    assert actions(serving) == []
    assert set(statuses(serving).values()) == {"ingested"}


WORSE = {"trees": 1, "networks": 1, "network_steps": 1, "max_pairs": 18, "folds": 3}


def test_bad_settings_get_no_good_drop_quarantined(serving):
    configure(serving, training=WORSE)
    drop(serving, "good.csv", timings(30, seed=2), toolchain="rocm 6.4")
    (decision,) = catch_up(serving)
    assert "settings are the cause" in decision.reason
    assert statuses(serving)["good.csv"] == "ingested"
    configure(serving)
    assert actions(serving) == ["promoted"]


def test_releasing_a_drop_vouches_for_no_settings(serving):
    drop(serving, "odd.csv", falsely_fast(timings(night=1)).head(12 * 18), toolchain="rocm 6.4")
    assert actions(serving) == ["refused"]
    call("release", "odd.csv")
    configure(serving, training=WORSE)
    assert actions(serving) == ["refused"]
    configure(serving)
    assert actions(serving) == ["promoted"]


@pytest.mark.parametrize(
    ("problems", "losses", "worse"),
    [
        (30, [1.0] * 5, True),
        (30, [0.6, 0.6], True),
        (40, [0.8] * 4, True),
        (1000, [1.0] * 5, True),
        (30, [0.2], False),
        (1000, [0.3, 1.0], False),
    ],
)
def test_the_tolerated_loss_has_a_cap_and_failures_a_count(problems, losses, worse):
    old = np.ones(problems)
    new = old - np.pad(losses, (0, problems - len(losses)))
    assert Paired(new, old).is_worse(Settings().promotion) == worse


def test_small_losses_do_not_add_up_over_nights(serving, monkeypatch):
    """Each training loses a further third on one more problem: too little for any one night."""
    fit = train.train
    nights = []

    def declining(data, *rest):
        trained = fit(data, *rest)
        nights.append(None)
        for problem in trained.held_out.index[: len(nights)]:
            rows = np.flatnonzero(data.problems.index[data.problem] == problem)
            row = rows[np.abs(data.efficiency()[rows] - 0.6).argmin()]
            trained.held_out.loc[problem, ["pick_1", "first_known"]] = data.kernel[row]
            trained.held_out.loc[problem, "first_known_efficiency"] = data.efficiency()[row]
        return trained

    monkeypatch.setattr(train, "train", declining)
    configure(serving, upkeep={"keep_versions": 1})
    for _ in range(8):
        (decision,) = train.update_model(serving, KEY, again=True)
        prune(serving)
        if decision.action != "promoted":
            break
    assert len(nights) > 2
    assert "small losses have added up: worse than version 1" in decision.reason


def test_a_version_that_cannot_be_compared_is_held(serving):
    drop(serving, "first.csv", timings().head(18), toolchain="rocm 6.4")
    (decision,) = catch_up(serving)
    assert decision.action == "held"
    assert "cannot be compared" in decision.reason
    assert statuses(serving) == {"first.csv": "ingested"}
    assert actions(serving) == []


def test_with_no_problem_in_common_the_served_model_is_tried_on_the_new_ones(serving):
    drop(serving, "first.csv", timings(80, seed=4), toolchain="rocm 6.4")
    (decision,) = catch_up(serving)
    assert "no worse than version 1" in decision.reason
    assert "80 problems" in decision.reason


def test_a_rollback_during_the_comparison_is_not_overruled_by_it(serving, monkeypatch):
    drop(serving, "b.csv", timings(seed=1), toolchain="rocm 6.4")
    catch_up(serving)
    judge = train.judge

    def interrupted(contest):
        if read_entry(serving, KEY).champion == 2:
            roll_back(serving, KEY, None, "slow in production", pin=False)
        return judge(contest)

    monkeypatch.setattr(train, "judge", interrupted)
    drop(serving, "c.csv", timings(seed=2), toolchain="rocm 6.4")
    assert "than version 1:" in catch_up(serving)[0].reason


def test_promote_pin_and_rollback(serving):
    drop(serving, "b.csv", timings(seed=1), toolchain="rocm 6.4")
    catch_up(serving)
    assert call("rollback", "--reason", "slow in production", "--pin").code == 0
    drop(serving, "c.csv", timings(seed=2), toolchain="rocm 6.4")
    assert actions(serving) == ["held"]
    assert Selector.load().version == 1
    assert call("promote", "--version", "9").code == 1
    assert call("promote", "v3", "--reason", "fixed").code == 0
    entry = read_entry(serving, KEY)
    assert entry.champion == 3
    assert not entry.pinned
    assert [d.reason for d in entry.decisions if d.by == "person"] == [
        "slow in production",
        "fixed",
    ]


def test_a_changed_device_profile_does_not_undo_a_rollback(serving):
    drop(serving, "b.csv", timings(seed=1), toolchain="rocm 6.4")
    catch_up(serving)
    assert call("rollback").code == 0
    configure(serving, devices={"mi300x": {"memory_gb_s": 5000}})
    assert actions(serving) == ["held"]
    assert Selector.load().version == 1
    drop(serving, "c.csv", timings(seed=2), toolchain="rocm 6.4")
    assert actions(serving) == ["promoted"]


def verdict(workspace, version, status):
    made = Validation(
        key=KEY,
        version=version,
        time=datetime.now(UTC),
        sample="held_out",
        device="mi300x",
        status=status,
    )
    heed_validation(workspace, made)
    return Selector.load().version


def test_the_hardware_has_the_last_word(serving):
    drop(serving, "b.csv", timings(seed=1), toolchain="rocm 6.4")
    catch_up(serving)
    assert [verdict(serving, 2, status) for status in ("not_run", "failed")] == [2, 1]
    configure(serving, promotion={"require_validation": True})
    drop(serving, "c.csv", timings(seed=2), toolchain="rocm 6.4")
    assert actions(serving) == ["held"]
    assert [verdict(serving, 3, status) for status in ("not_run", "passed")] == [1, 3]


def test_exactly_the_models_that_a_drop_fed_are_trained_again(workspace):
    other = timings(kernels=[name.replace("fp16", "bf16") for name in KERNELS])
    drop(workspace, "both.csv", pd.concat([timings(), other]))
    assert len(catch_up(workspace)) == 2
    extra = drop(workspace, "extra.csv", timings(seed=1))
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
    assert [model.key for model in read_status(serving).models] == [KEY.replace("mi300x", "mi325x")]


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
    notes = " ".join(read_status(workspace).models[0].notes)
    assert "5 pairs were timed more than once; the spread is 10.0%" in notes
    assert f"1 timing is a lone spike: {KERNELS[4]}" in notes
    assert f"one build: {KERNELS[0]}, {KERNELS[1]}" in notes
