"""What `status` says of each model: whether to ship it, its figures and notes, and the JSON."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, TypeAdapter

from kernel_pipeline.common.text import efficiency_text, exact_percent, percent
from kernel_pipeline.exporting.results import HeaderFigure
from kernel_pipeline.measure.results import ENOUGH_PROBLEMS
from kernel_pipeline.report.tables import held_out_efficiency, time_saved, validation_remarks
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.plurals import counted, out_of
from kernel_pipeline.timings.figures import FEW_PROBLEMS
from kernel_pipeline.workspace.snapshot import Finding, ModelSnapshot, Snapshot
from kernel_pipeline.workspace.state import Decision
from kernel_pipeline.workspace.validation_record import Validation
from kernel_pipeline.workspace.version import Version

_NEVER_VALIDATED = "it has not been validated yet"
_VALIDATION_KEYS = {
    "status": "not_run",
    "reason": _NEVER_VALIDATED,
    "device": None,
    "problems": 0,
    "efficiency_mean": None,
    "grade": None,
    "sample": None,
    "interval": None,
    "time": None,
    "spot_check": False,
    "partial": False,
    "unchecked": False,
}
"""The fields of a verdict that the JSON has, each with its value where there is no verdict."""


class Backlog(NamedTuple):
    """The work that waits for `run`."""

    files: list[str]
    """The files in the inbox that are new, changed or removed, and not yet read."""
    models: list[str]
    """The keys that are untrained, or whose data or settings have changed."""
    errors: list[str]
    """Why one of the lists is not known."""


class ShipAnswer(NamedTuple):
    answer: Literal["Yes", "Not yet", "No"]
    rule: str
    """The id of the rule that decided."""
    reason: str


def ship_answer(model: ModelSnapshot) -> ShipAnswer:
    """Answers "can I ship the served version?". The first rule that applies decides.

    No: it is damaged, absent, failed on the hardware, or below the pass mark. Not yet: later
    evidence is against it, its data falls short, or its validation does. Otherwise yes.
    """
    version, verdict = model.served, model.verdict
    if model.damage:
        return ShipAnswer("No", "damaged", f"Its files are damaged: {model.damage}.")
    if version is None:
        return ShipAnswer("No", "not_served", "No version is in service.")
    if verdict and verdict.is_conclusive_failure:
        return ShipAnswer(
            "No", "failed_validation", f"It failed on the hardware: {verdict.reason}."
        )
    try:
        pass_mark = model.snapshot.settings.validation.good
    except PipelineError as error:  # a mistake in the settings must not hide the rest
        return _not_yet("settings_mistake", f"{error}.")
    below = f"is below {exact_percent(pass_mark)}."
    if version.figures and version.figures.mean < pass_mark:
        return ShipAnswer("No", "slow_held_out", f"Its held-out efficiency {below}")
    if verdict and verdict.is_conclusive and not verdict.would_pass(pass_mark):
        return ShipAnswer("No", "slow_on_hardware", f"Its efficiency on the hardware {below}")
    if model.contrary_evidence:
        return _not_yet("contrary_evidence", f"{model.contrary_evidence}. Validate it again.")
    return _judge_data(version, verdict) or _judge_verdict(verdict, pass_mark)


def _judge_data(version: Version, verdict: Validation | None) -> ShipAnswer | None:
    """Says what the timings lack, unless a fresh sample has made up for it."""
    if version.lacks_kernels:
        return _not_yet(
            "lacks_kernels",
            f"It knows only {version.kernels:,} of its family's {version.space:,} kernels, so a"
            " faster one may never have been tried. Search on with `sweep --builds`, and"
            " then narrow the family.",
        )
    fresh_problems = 0
    if verdict and verdict.sample == "fresh" and verdict.is_conclusive:
        fresh_problems = verdict.problems
    advice = "Time all its kernels on some problems, as `validate --fresh 20` does"
    if version.winners_only and not fresh_problems:
        return _not_yet(
            "winners_only",
            f"It learned from winners only, so nothing shows how slow a wrong pick is. {advice}.",
        )
    if version.partial and not fresh_problems:
        return _not_yet(
            "partial_figures",
            f"Its figures are partial: not every kernel was timed on every problem. {advice}.",
        )
    if max(version.scored, fresh_problems) < FEW_PROBLEMS:
        scored = counted(version.scored, "scored problem")
        return _not_yet("too_little_data", f"Too little data: {scored}, of {FEW_PROBLEMS} needed.")
    return None


def _judge_verdict(verdict: Validation | None, pass_mark: float) -> ShipAnswer:
    """Decides whether a validation that did not fail earns a yes."""
    if verdict is None or verdict.status == "not_run":
        why = why_not_validated(verdict)
        return _not_yet("not_run", f"Good on recorded timings, but not checked on hardware: {why}.")
    if verdict.problems < ENOUGH_PROBLEMS:
        return _not_yet(
            "spot_check",
            f"It has had only a spot check. A verdict needs {ENOUGH_PROBLEMS} problems.",
        )
    if verdict.sample == "training":
        return _not_yet(
            "training_sample", "On the hardware it has met only problems that it was trained on."
        )
    if not verdict.timed_rivals:
        return _not_yet("no_rivals", "On the hardware its picks were not timed against rivals.")
    if verdict.unchecked:
        return _not_yet(
            "outputs_unchecked",
            "No output was checked, so a kernel that is fast and wrong would have passed.",
        )
    if verdict.of_other_sources:
        return _not_yet(
            "code_changed",
            "The kernels' sources have changed since its timings were taken. Sweep again.",
        )
    if verdict.drift is None:
        return _not_yet(
            "drift_unknown", "Its recorded timings have not been compared with the hardware's."
        )
    if verdict.drift.stale or (verdict.drift.upsets and verdict.sample != "fresh"):
        return _not_yet(
            "drifted", "Its recorded timings disagree with the hardware's. Sweep again."
        )
    if verdict.interval and verdict.interval[0] < pass_mark:
        return _not_yet(
            "wide_interval",
            "It passed on the hardware, but other problems could put it below"
            f" {exact_percent(pass_mark)}.",
        )
    return ShipAnswer(
        "Yes",
        "passed",
        f"Its picks were checked and timed against rivals on {verdict.device}, and are"
        f" {verdict.grade}.",
    )


def _not_yet(rule: str, reason: str) -> ShipAnswer:
    return ShipAnswer("Not yet", rule, reason)


def why_not_validated(verdict: Validation | None) -> str | None:
    return verdict.reason if verdict else _NEVER_VALIDATED


def scored_problems(model: ModelSnapshot) -> int:
    """Counts the served version's held-out problems, which are all that its figures cover."""
    return model.served.scored if model.served else 0


def candidate_count(model: ModelSnapshot) -> int:
    """Returns the usual number of kernels that were timed on a problem."""
    version = model.served
    if version is None or not version.scored:
        return 0
    if version.figures:
        return version.figures.candidates
    return round(version.pairs / version.problems)


def held_out_mean(model: ModelSnapshot) -> str:
    return held_out_efficiency(model.served, "mean")


def held_out_p10(model: ModelSnapshot) -> str:
    return held_out_efficiency(model.served, "p10")


def version_label(model: ModelSnapshot, absent: str) -> str:
    return f"{model.served_number or absent}{' (pinned)' if model.state.pinned else ''}"


def exported_header(model: ModelSnapshot) -> HeaderFigure | None:
    exports = model.current_exports
    return exports.header if exports and "selector.hpp" in exports.files else None


def headlines(model: ModelSnapshot) -> list[str]:
    """Says how the served version does on the workload, and against the baseline."""
    comparison = model.served_comparison
    if comparison is None:
        return []
    result = comparison.of_version(model.served_number)
    if result is None:
        unmeasured = f"None of the workload's {counted(comparison.problems, 'problem')} is measured"
        return [f"{unmeasured}: `sweep --shortlist` times them."] if comparison.problems else []
    lines = []
    where = "On the workload" if comparison.served else "Held out, with each problem run once,"
    if saving := time_saved(result):
        lines.append(f"{where} it {saving}.")
    elif comparison.baselines:
        lines.append("No problem has a time for both its pick and the baseline's.")
    if comparison.served:
        share = efficiency_text(result.share_of_best_time, comparison.served.partial)
        untimed = f" {counted(result.untimed, 'pick')} went untimed." if result.untimed else ""
        lines.append(
            f"In total time it reaches {share} of the oracle."
            f" {out_of(comparison.served.problems, comparison.problems, 'problem', 'is')}"
            f" measured, with {percent(comparison.calls_measured)} of the calls.{untimed}"
        )
    return lines


def model_notes(model: ModelSnapshot) -> list[Finding]:
    return [Finding("note", id_, text, model.key) for id_, text in _note_texts(model) if text]


def _note_texts(model: ModelSnapshot) -> Iterator[tuple[str, str | None]]:
    """Yields each possible note's id, with its text if it applies."""
    yield "damaged", model.damage
    for decision in model.state.decisions[-1:]:
        is_over = decision.action == "refused" and not (
            standing_refusal(model) or _has_drop_in_quarantine(model)
        )
        if decision.action in ("refused", "held", "rolled back") and not is_over:
            yield "last_decision", decision.describe()
    if model.key not in model.snapshot.fed_keys:
        yield "no_drops", "no file in the inbox feeds it any more"
    yield "state_damaged", model.state_damage
    if version := model.served:
        yield "caveat", version.caveat()
        yield from zip(version.note_ids, version.notes, strict=True)
    if verdict := model.verdict:
        for remark in validation_remarks(verdict):
            yield "validation_remark", remark
        yield "pass_mark_raised", _raised_pass_mark(model.snapshot, verdict)
    if model.current_number:
        for path in model.validations_of(model.current_number).damaged:
            text = f"{path} is damaged, so no earlier pass counts: `validate` again, and delete it"
            yield "validation_damaged", text
    if model.current_exports:
        yield "exports_incomplete", model.current_exports.problem
    yield "comparison_failed", model.comparison_error
    yield "export_failed", model.export_error


def _has_drop_in_quarantine(model: ModelSnapshot) -> bool:
    return not model.state.quarantined.keys().isdisjoint(model.snapshot.ledger.active())


def standing_refusal(model: ModelSnapshot) -> Decision | None:
    """Finds the refusal of the data that the model has now, unless a promotion overruled it."""
    for decision in reversed(model.state.decisions):
        if decision.action in ("promoted", "held", "withdrawn"):
            return None
        if decision.rule == "nothing_valid":
            return decision
        if decision.action == "refused" and decision.version:
            refused = model.version_record(decision.version)
            if refused and refused.inputs_digest == model.state.trained_on:
                return decision
    return None


def _raised_pass_mark(snapshot: Snapshot, verdict: Validation) -> str | None:
    with suppress(PipelineError):  # the answer on shipping names the mistake in the settings
        pass_mark = snapshot.settings.validation.good
        if verdict.status == "passed" and not verdict.would_pass(pass_mark):
            return (
                f"it passed under a lower pass mark than today's {exact_percent(pass_mark)}:"
                " `validate` judges it again"
            )
    return None


def unused_baselines(snapshot: Snapshot) -> list[str]:
    """Names each entry of the baseline that applies to no model, once all have been compared."""
    served = [model for model in snapshot.all_models if model.served_number]
    if not (snapshot.baseline_digest and served):
        return []
    used: set[str] = set()
    for model in served:
        if model.comparison is None or model.comparison_error:
            return []
        used.update(model.comparison.baselines)
    return [
        f"workload.yaml: the baseline {name!r} is no kernel of any model, and no file with a pick"
        " for one"
        for name in snapshot.settings.workload.baseline
        if name not in used
    ]


def status_json(snapshot: Snapshot, backlog: Backlog) -> str:
    """Returns the output of `status --json`."""
    fields = status_fields(snapshot)
    fields["notes"] += backlog.errors
    fields |= {"waiting_files": backlog.files, "waiting_models": backlog.models}
    return TypeAdapter(dict[str, Any]).dump_json(fields, indent=1).decode()


def status_fields(snapshot: Snapshot) -> dict[str, Any]:
    """Returns the keys of `status --json`, except those of the backlog."""
    return {
        "models": [_model_fields(model) for model in snapshot.models],
        "drops": [drop._asdict() for drop in snapshot.drops],
        "notes": unused_baselines(snapshot),
    }


def _model_fields(model: ModelSnapshot) -> dict[str, Any]:
    version, verdict, ship = model.served, model.verdict, ship_answer(model)
    figures = version.figures if version else None
    baselines = version.baselines if version else {}
    return {
        "key": model.key,
        "version": model.served_number,
        "latest_version": model.state.latest,
        "pinned": model.state.pinned,
        "problems": scored_problems(model),
        "candidates": candidate_count(model),
        "efficiency_mean": figures.mean if figures else None,
        "efficiency_p10": figures.p10 if figures else None,
        "validation": {
            name: getattr(verdict, name) if verdict else default
            for name, default in _VALIDATION_KEYS.items()
        },
        "figures": _dump(figures),
        "baselines": {name: _dump(metrics) for name, metrics in baselines.items()},
        "drops": [drop.name for drop in version.drops] if version else [],
        "notes": [note.text for note in model_notes(model)],
        "picks_timed": version.picks_timed if version else None,
        "partial": bool(version and version.has_partial_oracles),
        "at_most": bool(version and version.at_most),
        "winners_only": bool(version and version.winners_only),
        "header": _dump(exported_header(model)),
        "damage": model.damage,
        "comparison": _dump(model.served_comparison),
        "source": _dump(version.source if version else None),
        "ship": {"answer": ship.answer, "reason": ship.reason},
        "speed": _speed_fields(model),
    }


def _speed_fields(model: ModelSnapshot) -> dict[str, Any] | None:
    if (history := model.speed_history) is None:
        return None
    return {
        "slowdowns": [
            night.model_dump(include={"name", "toolchain", "changes"})
            for night in history.slowdowns
        ],
        "accepted": [
            {"name": night.name, **model.state.accepted[night.drop].model_dump(mode="json")}
            for night in history.nights
            if night.drop in model.state.accepted
        ],
        "problems": history.problems,
        "nights": [point.model_dump(mode="json") for point in history.points],
    }


def _dump(record: BaseModel | None) -> dict[str, Any] | None:
    return record.model_dump() if record else None
