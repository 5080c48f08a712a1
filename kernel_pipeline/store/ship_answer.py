"""Answers "can I ship this model?" from its status and its verdict."""

from kernel_pipeline.common.text import counted, exact_percent
from kernel_pipeline.data.validations import ENOUGH_PROBLEMS, Validation
from kernel_pipeline.data.versions import FEW_PROBLEMS
from kernel_pipeline.store.status import ModelStatus


def ship_answer(
    model: ModelStatus, validation: Validation | None, good: float
) -> tuple[str, str, str]:
    """Answers "can I ship this model?". Gives the answer, its tone, and the reason."""
    if model.damage:
        return "No", "bad", f"Its files are damaged: {model.damage}."
    if model.version is None:
        return "No", "bad", "No version is in service."
    if validation and validation.condemns:
        return "No", "bad", f"It failed on the hardware: {validation.reason}."
    if model.efficiency_mean is not None and model.efficiency_mean < good:
        return "No", "bad", f"Its held-out efficiency is below {exact_percent(good)}."
    if validation and validation.is_conclusive and (validation.efficiency_mean or 0) < good:
        return "No", "bad", f"Its efficiency on the hardware is below {exact_percent(good)}."
    doubt = _doubt(model, validation, good)
    if doubt or validation is None:
        return "Not yet", "open", doubt
    why = f"Its picks were built and timed on {validation.device}, and are {validation.grade}."
    if validation.unchecked:
        why += " Their outputs were not checked."
    if validation.drift and validation.drift.stale:
        why += " Its recorded timings have drifted, so sweep again soon."
    return "Yes", "good", why


def _doubt(model: ModelStatus, validation: Validation | None, good: float) -> str:
    """Says what is still missing before a model that has not failed can ship, if anything."""
    # Fresh problems have every kernel timed, so they make up for thin or partial data.
    on_fresh = validation and validation.sample == "fresh" and validation.is_conclusive
    advice = "Time every kernel on some problems, as `validate --fresh 20` does"
    if model.winners_only and not on_fresh:
        return f"It learned from winners only, so nothing shows how slow a wrong pick is. {advice}."
    if model.partial and not on_fresh:
        return f"Its figures are partial: not every kernel was timed on every problem. {advice}."
    scored = model.figures["problems"] if model.figures else 0
    if max(scored, validation.problems if validation and on_fresh else 0) < FEW_PROBLEMS:
        return f"Too little data: {counted(scored, 'scored problem')}, of {FEW_PROBLEMS} needed."
    if validation is None or validation.status == "not_run":
        return f"Good on recorded timings, but not checked on hardware: {model.validation.reason}."
    if validation.problems < ENOUGH_PROBLEMS:
        return f"It has had only a spot check. A verdict needs {ENOUGH_PROBLEMS} problems."
    if validation.sample == "training":
        return "On the hardware it has met only problems that it was trained on."
    if validation.interval and validation.interval[0] < good:
        mark = exact_percent(good)
        return f"It passed on the hardware, but other problems could put it below {mark}."
    return ""
