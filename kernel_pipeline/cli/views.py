"""How drops, models and validations read in a terminal."""

import os
import sys
from typing import TYPE_CHECKING

from kernel_pipeline.cli.terminal import show, show_table, tell, warn
from kernel_pipeline.common.text import percent
from kernel_pipeline.report import changes, status, tables
from kernel_pipeline.runtime.errors import some_of
from kernel_pipeline.runtime.plurals import counted, out_of
from kernel_pipeline.workspace.snapshot import ModelSnapshot, Snapshot
from kernel_pipeline.workspace.validation_record import Validation

if TYPE_CHECKING:
    from kernel_pipeline.pipeline.run import RunResult
    from kernel_pipeline.pipeline.validation.dispatch import Validated

_MAX_LISTED = 20


def show_ingested(result: "RunResult") -> None:
    for replacement in result.replacements:
        for name, copy in replacement.removed.items():
            tell(f"replaced the earlier {name}; {copy} keeps a copy")
        for name in replacement.linked:
            tell(f"the earlier {name} counts no more; it lies behind a link, so it is not deleted")
        for name, why in replacement.kept.items():
            warn(f"kept the earlier {name}: {why}")
    is_short = len(result.files) <= _MAX_LISTED
    files_by_warning: dict[str, list[str]] = {}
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
                    files_by_warning.setdefault(warning, []).append(file.name)
    for warning, names in files_by_warning.items():
        warn(f"{some_of(names, 3)}: {warning}")
    show_refusals(result)


def show_refusals(result: "RunResult") -> None:
    for file in result.files:
        if file.refusal is not None:
            tell(f"error: {file.name} is refused: {file.refusal}")


def show_run(result: "RunResult") -> None:
    for verdict in result.verdicts:
        show_validation(verdict)
    show()
    show_decisions(result)
    show_models(result.snapshot)
    if any(
        model.speed_history and model.speed_history.slowdowns for model in result.snapshot.models
    ):
        show('\nIf a slowdown is meant, say so: `kernel-pipeline accept --reason "…"`')
    show_failures(result)


def show_decisions(result: "RunResult") -> None:
    for key, decision in result.decisions:
        announce = warn if decision.action == "refused" else tell
        announce(f"{key}: {decision.describe()}")
    for path in result.quarantined:
        warn(f"{path} is in quarantine until `kernel-pipeline release` frees it")


def show_failures(result: "RunResult") -> None:
    for failure in dict.fromkeys(result.failures):
        tell(f"error: {failure}")


def show_validated(outcome: "Validated", *, with_table: bool) -> None:
    if with_table:
        show_validation(outcome.validation)
    if outcome.decision:
        tell(f"{outcome.validation.key}: {outcome.decision.describe()}")
    if outcome.standing.time != outcome.validation.time:
        tell(f"{outcome.validation.key}: an earlier verdict stands: {outcome.standing.summary()}")


def show_models(snapshot: Snapshot) -> None:
    for note in status.unused_baselines(snapshot):
        warn(note)
    if not snapshot.models:
        show(_why_no_model(snapshot))
        return
    show_table([_model_row(model) for model in snapshot.models])
    for model in snapshot.models:
        show("\n  - ".join([f"\n{model.key}", *_model_lines(model)]))


def _model_row(model: ModelSnapshot) -> tables.Row:
    return {
        "model": model.key,
        "version": status.version_label(model, absent="–"),
        "problems": f"{status.scored_problems(model):,}",
        "candidates": f"{status.candidate_count(model):,}",
        "held-out mean": status.held_out_mean(model),
        "P10": status.held_out_p10(model),
        "on hardware": tables.on_hardware(model.verdict),
    }


def _model_lines(model: ModelSnapshot) -> list[str]:
    if model.verdict is None or model.verdict.status == "not_run":
        lines = [f"not validated: {status.why_not_validated(model.verdict)}"]
    else:
        ship = status.ship_answer(model)
        lines = [f"ship? {ship.answer}. {ship.reason}"]
    lines += filter(None, [changes.speed_line(model)])
    lines += [note.text for note in status.model_notes(model)]
    lines += status.headlines(model)
    if header := status.exported_header(model):
        lines.append(f"exported header: {header.describe()}")
    return lines


def _why_no_model(snapshot: Snapshot) -> str:
    if not snapshot.drops:
        return "No model yet. Add timings with `kernel-pipeline run FILE --device DEVICE`."
    if all(drop.status != "ingested" for drop in snapshot.drops):
        return "No model yet, because no file has been ingested."
    return "No model yet: the drops have no valid timing, or still wait for `kernel-pipeline run`."


def show_drops(snapshot: Snapshot) -> None:
    """Lists the drops that need attention, and the rest if they are few."""
    if not snapshot.drops:
        return
    ingested = sum(drop.status == "ingested" for drop in snapshot.drops)
    show(f"\n{out_of(ingested, len(snapshot.drops), 'drop', 'is')} ingested")
    for drop in snapshot.drops:
        if drop.status != "ingested" or ingested <= _MAX_LISTED:
            show(f"  {drop.path}: {drop.status}" + (f": {drop.reason}" if drop.reason else ""))


def show_backlog(backlog: status.Backlog) -> None:
    for error in backlog.errors:
        warn(error)
    for names, noun, purpose in (
        (backlog.files, "file", "to be read"),
        (backlog.models, "model", "for training"),
    ):
        if names:
            show(f"\n{counted(len(names), noun, 'waits')} {purpose}; use `kernel-pipeline run`:")
            show("\n".join(f"  {name}" for name in names[:_MAX_LISTED]))
            if len(names) > _MAX_LISTED:
                show(f"  and {len(names) - _MAX_LISTED:,} more")


def show_validation(validation: Validation) -> None:
    show(f"\n{validation.key}, version {validation.version}")
    if validation.results:
        names = [
            side.kernel for result in validation.results for side in (result.pick, result.oracle)
        ]
        start, separator, _ = os.path.commonprefix(names).rpartition("_")
        shared = start + separator if sys.stdout.isatty() else ""
        if shared:
            show(f"kernel names start with {shared}")
        show_table(tables.validation_rows(validation, shared))
    show(
        validation.summary() if validation.status != "not_run" else f"not_run: {validation.reason}"
    )
    if validation.efficiency_mean is not None:
        same = sum(result.same_kernel for result in validation.results)
        show(
            f"95% interval {tables.interval_text(validation.interval)}; noise floor"
            f" {percent(validation.noise_floor)}; the oracle itself in {same} of"
            f" {len(validation.results)}"
        )
        lines = [*tables.validation_remarks(validation), *tables.validation_conditions(validation)]
        show("\n".join(lines))
