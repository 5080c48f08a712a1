"""How drops, models and validations read in a terminal."""

import os
import sys
from typing import TYPE_CHECKING

from kernel_pipeline.cli.terminal import show, show_table, tell, warn
from kernel_pipeline.common.text import counted, efficiency_text, out_of, percent
from kernel_pipeline.report.tables import (
    headlines,
    held_out_mean,
    on_hardware,
    span,
    validation_rows,
)
from kernel_pipeline.runtime.errors import some_of
from kernel_pipeline.workspace.status import Status
from kernel_pipeline.workspace.validation_record import Validation

if TYPE_CHECKING:
    from kernel_pipeline.pipeline.run import RunResult
    from kernel_pipeline.pipeline.validation.dispatch import Validated
    from kernel_pipeline.pipeline.waiting import FullStatus

_LISTED_DROPS = 20


def show_ingested(result: "RunResult") -> None:
    for replacement in result.replacements:
        for name, copy in replacement.removed.items():
            tell(f"replaced the earlier {name}; {copy} keeps a copy")
        for name in replacement.linked:
            tell(f"the earlier {name} counts no more; it lies behind a link, so it is not deleted")
        for name, why in replacement.kept.items():
            warn(f"kept the earlier {name}: {why}")
    is_short = len(result.files) <= _LISTED_DROPS
    warned: dict[str, list[str]] = {}
    for file in result.files:
        if file.same_as:
            show(f"{file.name}: the same drop as {file.same_as}")
        elif file.summary:
            lines = file.summary.lines()[: None if is_short else 1]
            show(f"{file.name}: " + "\n  ".join(lines))
            for warning in file.summary.warnings:
                if is_short:
                    warn(f"{file.name}: {warning}")
                else:
                    warned.setdefault(warning, []).append(file.name)
    for warning, names in warned.items():
        warn(f"{some_of(names, 3)}: {warning}")
    show_refusals(result)


def show_refusals(result: "RunResult") -> None:
    for file in result.files:
        if file.refusal is not None:
            tell(f"error: {file.name} is refused: {file.refusal}")


def show_run(result: "RunResult", status: Status) -> None:
    for verdict in result.verdicts:
        show_validation(verdict)
    show()
    show_decisions(result)
    show_models(status)
    show_failures(result)


def show_decisions(result: "RunResult") -> None:
    for key, decision in result.decisions:
        say = warn if decision.action == "refused" else tell
        say(f"{key}: {decision.describe()}")
    for path in result.quarantined:
        warn(f"{path} is in quarantine until `kernel-pipeline release` frees it")


def show_failures(result: "RunResult") -> None:
    for failure in dict.fromkeys(result.failures):
        tell(f"error: {failure}")


def show_validated(done: "Validated", *, with_table: bool) -> None:
    if with_table:
        show_validation(done.validation)
    if done.decision:
        tell(f"{done.validation.key}: {done.decision.describe()}")
    if done.standing.time != done.validation.time:
        tell(f"{done.validation.key}: an earlier verdict stands: {done.standing.summary()}")


def show_models(status: Status) -> None:
    for note in status.notes:
        warn(note)
    if not status.models:
        show(_why_no_model(status))
        return
    show_table(
        [
            {
                "model": model.key,
                "version": f"{model.version or '–'}{' (pinned)' if model.pinned else ''}",
                "problems": f"{model.problems:,}",
                "candidates": f"{model.candidates:,}",
                "held-out mean": held_out_mean(model),
                "P10": efficiency_text(model.efficiency_p10, model.at_most),
                "on hardware": on_hardware(model.validation),
            }
            for model in status.models
        ]
    )
    for model in status.models:
        lines = list(model.notes)
        if model.validation.status == "not_run":
            lines.insert(0, f"not validated: {model.validation.reason}")
        else:
            lines.insert(0, f"ship? {model.ship.answer}. {model.ship.reason}")
        lines += headlines(model)
        if model.header:
            lines.append(f"exported header: {model.header.describe()}")
        if lines:
            show("\n  - ".join([f"\n{model.key}", *lines]))


def _why_no_model(status: Status) -> str:
    if not status.drops:
        return "No model yet. Add timings with `kernel-pipeline run FILE --device DEVICE`."
    if all(drop.status != "ingested" for drop in status.drops):
        return "No model yet, because no file has been ingested."
    return "No model yet: the drops have no valid timing, or still wait for `kernel-pipeline run`."


def show_drops(status: Status) -> None:
    """Lists the drops that need attention, and the rest if they are few."""
    if not status.drops:
        return
    sound = [drop for drop in status.drops if drop.status == "ingested"]
    show(f"\n{out_of(len(sound), len(status.drops), 'drop', 'is')} ingested")
    for drop in status.drops:
        if drop.status != "ingested" or len(sound) <= _LISTED_DROPS:
            show(f"  {drop.path}: {drop.status}" + (f": {drop.reason}" if drop.reason else ""))


def show_waiting(status: "FullStatus") -> None:
    for names, noun, what in (
        (status.waiting_files, "file", "to be read"),
        (status.waiting_models, "model", "for training"),
    ):
        if names:
            show(f"\n{counted(len(names), noun, 'waits')} {what}; use `kernel-pipeline run`:")
            show("\n".join(f"  {name}" for name in names[:_LISTED_DROPS]))
            if len(names) > _LISTED_DROPS:
                show(f"  and {len(names) - _LISTED_DROPS:,} more")


def show_validation(validation: Validation) -> None:
    show(f"\n{validation.key}, version {validation.version}")
    if validation.results:
        names = [side.kernel for each in validation.results for side in (each.pick, each.oracle)]
        start, separator, _ = os.path.commonprefix(names).rpartition("_")
        shared = start + separator if sys.stdout.isatty() else ""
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
