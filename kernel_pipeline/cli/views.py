"""How drops, models and validations read in a terminal."""

import os
import sys

from kernel_pipeline.cli.terminal import show, show_table
from kernel_pipeline.common.text import percent
from kernel_pipeline.data.validations import Validation
from kernel_pipeline.report.tables import held_out_mean, limits_of, span, validation_rows
from kernel_pipeline.store.status import Status, ValidationStatus

_LISTED_DROPS = 20


def show_models(status: Status) -> None:
    if not status.models:
        taken = any(drop.status == "ingested" for drop in status.drops)
        show(
            "No model yet: the drops have no valid timing, or still wait for `kernel-pipeline run`."
            if taken
            else "No model yet. Add timings with `kernel-pipeline run FILE --device DEVICE`."
        )
        return
    show_table(
        [
            {
                "model": model.key,
                "version": f"{model.version or '–'}{' (pinned)' if model.pinned else ''}",
                "problems": f"{model.problems:,}",
                "candidates": f"{model.candidates:,}",
                "held-out mean": held_out_mean(model),
                "P10": percent(model.efficiency_p10),
                "on hardware": _verdict(model.validation),
            }
            for model in status.models
        ]
    )
    for model in status.models:
        unproven = (
            [f"not validated: {model.validation.reason}"]
            if model.validation.status == "not_run"
            else []
        )
        header = [f"exported header: {model.header.describe()}"] if model.header else []
        if lines := unproven + model.notes + header:
            show("\n  - ".join([f"\n{model.key}", *lines]))


def show_drops(status: Status) -> None:
    """All that need attention, and the rest if they are few."""
    sound = [drop for drop in status.drops if drop.status == "ingested"]
    show(f"\n{len(sound):,} of {len(status.drops):,} drops are ingested")
    for drop in status.drops:
        if drop.status != "ingested" or len(sound) <= _LISTED_DROPS:
            show(f"  {drop.path}: {drop.status}" + (f": {drop.reason}" if drop.reason else ""))


def show_validation(validation: Validation) -> None:
    show(f"\n{validation.key}, version {validation.version}")
    if validation.results:
        names = [
            side.kernel for result in validation.results for side in (result.pick, result.oracle)
        ]
        shared = (
            "".join(os.path.commonprefix(names).rpartition("_")[:2]) if sys.stdout.isatty() else ""
        )
        if shared:
            show(f"kernel names start with {shared}")
        show_table(validation_rows(validation, shared))
    show(
        validation.summary() if validation.status != "not_run" else f"not_run: {validation.reason}"
    )
    if validation.efficiency_mean is not None:
        same = sum(result.same_kernel for result in validation.results)
        show(
            f"95% interval {span(validation.interval)}; noise floor"
            f" {percent(validation.noise_floor)}; the oracle itself in {same} of"
            f" {len(validation.results)}"
        )
        show("\n".join([*validation.remarks(), *validation.conditions()]))


def _verdict(validation: ValidationStatus) -> str:
    if not validation.problems:
        return validation.status
    figure = f"{percent(validation.efficiency_mean)} over {validation.problems}"
    return f"{validation.status}, {figure}{limits_of(validation)}"
