"""The gate's decisions, on a stored model. In place of a training, its picks come back."""

import re
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from kernel_pipeline import Selector
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.pipeline import train
from kernel_pipeline.pipeline.gate import DROP_RULES, GATE_RULES, VersionRule
from kernel_pipeline.pipeline.gate.contest import EarlierVersion, Paired
from kernel_pipeline.pipeline.promotion import apply_verdict, roll_back
from kernel_pipeline.pipeline.pruning import prune
from kernel_pipeline.training.train import Trained
from kernel_pipeline.workspace.validation_record import Validation
from kernel_pipeline_tests.support import (
    KERNELS,
    KEY,
    call,
    catch_up,
    configure,
    drop,
    ingest,
    timings,
    train_versions,
)


class Retraining:
    """Stands in for `train`: it returns version 1, with a poor pick on some problems."""

    def __init__(self, workspace):
        self.workspace = workspace
        self.poor_picks = 0

    def __call__(self, data, *_):
        first = EarlierVersion.read(self.workspace, 1, data)
        picks = first.held_out.picks
        for problem in picks.index[: self.poor_picks]:
            rows = np.flatnonzero(data.problems.index[data.problem] == problem)
            row = rows[np.abs(data.efficiency()[rows] - 0.6).argmin()]
            picks.loc[problem, ["pick_1", "first_known"]] = data.kernel[row]
            picks.loc[problem, "first_known_efficiency"] = data.efficiency()[row]
        version = first.version
        return Trained(
            model=first.model,
            predictor=version.predictor,
            held_out=picks,
            shortlisted=picks[:0],
            figures=version.figures,
            baselines=version.baselines,
            picks_timed=version.picks_timed,
            partial=version.partial,
            warm_start=None,
            notes=[],
        )


@pytest.fixture
def serving(stored, monkeypatch):
    workspace = stored(train_versions, 1)
    monkeypatch.setattr(train, "train", Retraining(workspace))
    return workspace


def outcomes(workspace):
    return [(decision.action, decision.rule) for decision in catch_up(workspace)]


def another_night(workspace, night):
    drop(workspace, f"again{night}.csv", timings(night=night))
    return outcomes(workspace)


def test_the_manual_lists_every_rule_in_its_order():
    page = (Path(__file__).parents[2] / "docs" / "gate.md").read_text()
    listed = re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE)
    assert listed == [rule.id for rule in (*DROP_RULES, *GATE_RULES)]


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


def test_a_worse_version_gets_its_new_drop_quarantined(serving):
    train.train.poor_picks = 6
    assert another_night(serving, 1) == [("refused", "worse")]
    state = serving.model(KEY).state()
    assert (state.served_version, state.latest, len(state.quarantined)) == (1, 2, 1)


def test_a_drop_on_which_no_version_picks_well_is_quarantined(serving):
    """On each problem another kernel leads. The screen is set to let that pass."""
    table = timings(night=1)
    times = table.groupby(list("mnk"))["latency_ms"]
    is_lucky = table.index % 18 == table.index // 18 % 18
    table["latency_ms"] = table["latency_ms"].mask(is_lucky, 0.75 * times.transform("min"))
    configure(serving, promotion={"lone_jump": 1000, "unexplained_loss": 0.15})
    drop(serving, "odd.csv", table)
    assert outcomes(serving) == [("refused", "unexplained_drops")]
    assert len(serving.model(KEY).state().quarantined) == 1


def test_small_losses_do_not_add_up_over_nights(serving):
    """Each training loses a further third on one more problem: too little for any one night."""
    configure(serving, upkeep={"keep_versions": 1})
    for night in range(1, 9):
        train.train.poor_picks = night
        (decision,) = train.update_model(serving, KEY, again=True)
        prune(serving)
        if decision.action != "promoted":
            break
    assert night > 2
    assert (decision.action, decision.rule) == ("refused", "losses_add_up")
    assert "worse than version 1" in decision.reason


def test_a_rollback_during_the_comparison_is_not_overruled_by_it(serving, monkeypatch):
    another_night(serving, 1)
    judge = train.judge

    def interrupted(contest):
        if serving.model(KEY).state().served_version == 2:
            roll_back(serving, KEY, None, "slow in production", pin=False)
        return judge(contest)

    monkeypatch.setattr(train, "judge", interrupted)
    drop(serving, "c.csv", timings(night=2))
    assert "than version 1:" in catch_up(serving)[0].reason


def test_promote_pin_and_rollback(serving):
    assert another_night(serving, 1) == [("promoted", "no_worse")]
    assert call("rollback", "--reason", "slow in production", "--pin").code == 0
    assert another_night(serving, 2) == [("held", "pinned")]
    assert Selector.load().version == 1
    assert call("promote", "--version", "9").code == 1
    assert call("promote", "v3", "--reason", "fixed").code == 0
    state = serving.model(KEY).state()
    assert state.served_version == 3
    assert not state.pinned
    reasons = [decision.reason for decision in state.decisions if decision.by == "person"]
    assert reasons == ["slow in production", "fixed"]


def test_a_changed_device_profile_does_not_undo_a_rollback(serving):
    another_night(serving, 1)
    assert call("rollback").code == 0
    configure(serving, devices={"mi300x": {"memory_gb_s": 5000}})
    assert outcomes(serving) == [("held", "undoes_rollback")]
    assert Selector.load().version == 1
    assert another_night(serving, 2) == [("promoted", "no_worse")]


def served_after(workspace, version, status):
    validation = Validation(
        key=KEY,
        version=version,
        time=datetime.now(UTC),
        sample="held_out",
        device="mi300x",
        status=status,
    )
    apply_verdict(workspace, validation)
    return Selector.load().version


def test_the_hardware_has_the_last_word(serving):
    another_night(serving, 1)
    assert [served_after(serving, 2, status) for status in ("not_run", "failed")] == [2, 1]
    configure(serving, promotion={"require_validation": True})
    assert another_night(serving, 2) == [("held", "needs_validation")]
    assert [served_after(serving, 3, status) for status in ("not_run", "passed")] == [1, 3]


@pytest.fixture
def screenings(monkeypatch):
    calls = []
    screen = train.screen
    monkeypatch.setattr(train, "screen", lambda drops: calls.append(drops) or screen(drops))
    return calls


def test_drops_that_were_admitted_are_not_screened_again(serving, screenings):
    drop(serving, "b.csv", timings(night=1))
    ingest(serving)
    assert len(train.admit_drops(serving, KEY).drops) == 2
    (decision,) = train.update_model(serving, KEY)
    assert (decision.action, len(screenings)) == ("promoted", 1)


@pytest.mark.parametrize("change", ["a further drop", "a stricter limit"])
def test_what_changed_since_the_admission_is_screened(serving, change):
    def jumping(night, factor):
        table = timings(night=night)
        speed = np.where(table["kernel"] == KERNELS[0], factor, 1)
        return table.assign(latency_ms=table["latency_ms"] / speed)

    drop(serving, "b.csv", jumping(1, 1.3))
    ingest(serving)
    assert len(train.admit_drops(serving, KEY).drops) == 2
    if change == "a further drop":
        drop(serving, "c.csv", jumping(2, 2))
    else:
        configure(serving, promotion={"lone_jump": 1.2})
    assert outcomes(serving)[0] == ("refused", "lone_jump")


def test_no_rule_comes_after_the_one_that_always_decides():
    assert [rule.id for rule in GATE_RULES if isinstance(rule, VersionRule)][-1] == "no_worse"
