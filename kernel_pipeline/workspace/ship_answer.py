"""Answers "can I ship this model?" from its version and its verdict."""

from typing import Literal

from pydantic import BaseModel

from kernel_pipeline.common.text import counted, exact_percent
from kernel_pipeline.timings.figures import FEW_PROBLEMS
from kernel_pipeline.workspace.validation_record import ENOUGH_PROBLEMS, Validation
from kernel_pipeline.workspace.version_record import Version


class ShipAnswer(BaseModel, frozen=True):
    answer: Literal["Yes", "Not yet", "No"]
    reason: str


def ship_answer(
    version: Version | None,
    damage: str | None,
    validation: Validation | None,
    evidence_since: str | None,
    good: float,
) -> ShipAnswer:
    """Decides for the version in service, which is None only if damage keeps it from being read."""
    if damage or version is None:
        return ShipAnswer(answer="No", reason=f"Its files are damaged: {damage}.")
    if fault := _fault(version, validation, good):
        return ShipAnswer(answer="No", reason=fault)
    if evidence_since:
        return ShipAnswer(answer="Not yet", reason=f"{evidence_since}. Validate it again.")
    if doubt := _doubt_of_data(version, validation):
        return ShipAnswer(answer="Not yet", reason=doubt)
    if validation is None or validation.status == "not_run":
        why = validation.reason if validation else "it has not been validated yet"
        reason = f"Good on recorded timings, but not checked on hardware: {why}."
        return ShipAnswer(answer="Not yet", reason=reason)
    if doubt := _doubt_of_verdict(validation, good):
        return ShipAnswer(answer="Not yet", reason=doubt)
    return ShipAnswer(
        answer="Yes",
        reason=f"Its picks were checked and timed against rivals on {validation.device}, and are"
        f" {validation.grade}.",
    )


def _fault(version: Version, validation: Validation | None, good: float) -> str | None:
    if validation and validation.condemns:
        return f"It failed on the hardware: {validation.reason}."
    if version.figures and version.figures.mean < good:
        return f"Its held-out efficiency is below {exact_percent(good)}."
    if validation and validation.is_conclusive and not validation.would_pass(good):
        return f"Its efficiency on the hardware is below {exact_percent(good)}."
    return None


def _doubt_of_data(version: Version, validation: Validation | None) -> str | None:
    """Says what the timings lack, unless a fresh sample has made up for it."""
    if version.lacks_kernels:
        return (
            f"It knows only {version.kernels:,} of its family's {version.space:,} kernels, so a"
            " faster one may never have been tried. Sweep the others, or narrow the family."
        )
    is_fresh = validation and validation.sample == "fresh" and validation.is_conclusive
    fresh = validation.problems if validation and is_fresh else 0
    advice = "Time all its kernels on some problems, as `validate --fresh 20` does"
    if version.winners_only and not fresh:
        return f"It learned from winners only, so nothing shows how slow a wrong pick is. {advice}."
    if version.partial and not fresh:
        return f"Its figures are partial: not every kernel was timed on every problem. {advice}."
    if max(version.scored, fresh) < FEW_PROBLEMS:
        scored = counted(version.scored, "scored problem")
        return f"Too little data: {scored}, of {FEW_PROBLEMS} needed."
    return None


def _doubt_of_verdict(validation: Validation, good: float) -> str | None:
    """Says what keeps a validation that did not fail from earning a yes."""
    drift = validation.drift
    if validation.problems < ENOUGH_PROBLEMS:
        return f"It has had only a spot check. A verdict needs {ENOUGH_PROBLEMS} problems."
    if validation.sample == "training":
        return "On the hardware it has met only problems that it was trained on."
    if not validation.timed_rivals:
        return "On the hardware its picks were not timed against rivals."
    if validation.unchecked:
        return "No output was checked, so a kernel that is fast and wrong would have passed."
    if validation.of_other_sources:
        return "The kernels' sources have changed since its timings were taken. Sweep again."
    if drift is None:
        return "Its recorded timings have not been compared with the hardware's."
    if drift.stale or (drift.upsets and validation.sample != "fresh"):
        return "Its recorded timings disagree with the hardware's. Sweep again."
    if validation.interval and validation.interval[0] < good:
        mark = exact_percent(good)
        return f"It passed on the hardware, but other problems could put it below {mark}."
    return None
