"""The gate: the rules that a new drop, and then a new version, must pass, in their order.

To add a rule, write its function in drop_rules.py or version_rules.py, give it a row here, and
describe it in docs/gate.md. A rule's id is stored with each decision that it makes.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from kernel_pipeline.pipeline.gate import drop_rules, version_rules
from kernel_pipeline.pipeline.gate.contest import Contest
from kernel_pipeline.pipeline.gate.drop_rules import History, Screening
from kernel_pipeline.pipeline.gate.version_rules import GateVerdict
from kernel_pipeline.timings.drop_ref import DropRef
from kernel_pipeline.timings.training_set import TrainingSet


class BatchRule(NamedTuple):
    """Looks at all new drops at once, and returns its reason for each one that it quarantines."""

    id: str
    check: Callable[[Screening], dict[DropRef, str]]


class DropRule(NamedTuple):
    """Compares one new drop with earlier timings, and returns a reason to quarantine it."""

    id: str
    check: Callable[[History, TrainingSet], str | None]


class VersionRule(NamedTuple):
    """Returns a verdict on a new version, or None to leave it to the next rule."""

    id: str
    check: Callable[[Contest], GateVerdict | None]


class Amendment(NamedTuple):
    """Returns a verdict in place of the one so far, or None to let that stand."""

    id: str
    check: Callable[[Contest, GateVerdict], GateVerdict | None]


def _blame_new_settings(contest: Contest, verdict: GateVerdict) -> GateVerdict | None:
    """Quarantines drops only if they also fail under the settings that used to work."""
    if not verdict.quarantine or not contest.has_new_settings:
        return None
    control = _first_verdict(replace(contest, picks=contest.picks_under_old_settings()))
    if control.action != "promoted":
        return control
    return GateVerdict("refused", f"{verdict.reason}. The new settings are the cause, not the data")


DROP_RULES: tuple[BatchRule | DropRule, ...] = (
    BatchRule("unordered_builds", drop_rules.unordered_builds),
    BatchRule("jump_in_correction", drop_rules.jumps_in_corrections),
    DropRule("noise", drop_rules.noise),
    DropRule("lone_jump", drop_rules.lone_jump),
    DropRule("lost_timings", drop_rules.lost_timings),
)
"""Before training. The first rule that objects to a drop quarantines it."""

GATE_RULES: tuple[VersionRule | Amendment, ...] = (
    # No comparison is possible, or a person has decided.
    VersionRule("first_version", version_rules.first_version),
    VersionRule("undoes_rollback", version_rules.undoes_rollback),
    VersionRule("served_is_damaged", version_rules.served_is_damaged),
    VersionRule("released_drops", version_rules.released_drops),
    # The new drops, or the served version, are no ground for a comparison.
    VersionRule("unexplained_drops", version_rules.unexplained_drops),
    VersionRule("served_was_scored_leniently", version_rules.served_was_scored_leniently),
    VersionRule("autotuned_source_changed", version_rules.autotuned_source_changed),
    VersionRule("served_is_obsolete", version_rules.served_is_obsolete),
    VersionRule("sweep_cut_short", version_rules.sweep_cut_short),
    VersionRule("too_few_problems", version_rules.too_few_problems),
    # Both versions' held-out picks, scored by today's timings.
    VersionRule("worse", version_rules.worse),
    VersionRule("worse_on_workload", version_rules.worse_on_workload),
    VersionRule("losses_add_up", version_rules.losses_add_up),
    VersionRule("no_worse", version_rules.no_worse),
    # What may still spare the drops, or make the version wait.
    Amendment("new_settings", _blame_new_settings),
    Amendment("pinned", version_rules.pinned),
    Amendment("needs_validation", version_rules.needs_validation),
)
"""After training. The first verdict decides, and then each amendment may change it."""


class Objection(NamedTuple):
    """Why a drop is quarantined."""

    rule: str
    reason: str


def screen(screening: Screening) -> dict[DropRef, Objection]:
    """Returns the new drops that are unfit to train on. Screen the rest again if there are any."""
    for rule in DROP_RULES:
        if isinstance(rule, BatchRule) and (reasons := rule.check(screening)):
            return {drop: Objection(rule.id, reason) for drop, reason in reasons.items()}
    objections = {}
    for drop, timings in screening.drops_to_compare():
        if objection := _first_objection(screening.history, timings):
            objections[drop] = objection
        else:
            screening.history.add(timings)
    return objections


def _first_objection(history: History, timings: TrainingSet) -> Objection | None:
    if not history.earlier:
        return None
    for rule in DROP_RULES:
        if isinstance(rule, DropRule) and (reason := rule.check(history, timings)):
            return Objection(rule.id, reason)
    return None


def judge(contest: Contest) -> GateVerdict:
    """Decides whether a new version is promoted, held or refused."""
    verdict = _first_verdict(contest)
    for rule in GATE_RULES:
        if isinstance(rule, Amendment) and (amended := rule.check(contest, verdict)):
            verdict = replace(amended, rule=amended.rule or rule.id)
    return verdict


def _first_verdict(contest: Contest) -> GateVerdict:
    for rule in GATE_RULES:
        if isinstance(rule, VersionRule) and (verdict := rule.check(contest)):
            return replace(verdict, rule=rule.id)
    raise AssertionError("the last VersionRule must always decide")
