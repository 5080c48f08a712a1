"""How drops, models and validations read in a terminal."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kernel_pipeline.cli.terminal import show, show_table, tell, warn
from kernel_pipeline.common.text import percent
from kernel_pipeline.report import changes, status, tables
from kernel_pipeline.runtime.plurals import counted, out_of
from kernel_pipeline.workspace.snapshot import ModelSnapshot, Snapshot
from kernel_pipeline.workspace.validation_record import Validation

if TYPE_CHECKING:
    from kernel_pipeline.pipeline.validation.dispatch import Validated

_MAX_LISTED = 20
_BRIEF_ROWS = 3
_BRIEF_COLUMNS = ("problem", "efficiency", "pick", "oracle")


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
    show_table([model_row(model) for model in snapshot.models])
    for model in snapshot.models:
        show("\n  - ".join([f"\n{model.key}", *(text for _, text in model_lines(model))]))


def model_row(model: ModelSnapshot) -> tables.Row:
    return {
        "model": model.key,
        "version": status.version_label(model, absent="–"),
        "problems": f"{status.scored_problems(model):,}",
        "candidates": f"{status.candidate_count(model):,}",
        "held-out mean": status.held_out_mean(model),
        "P10": status.held_out_p10(model),
        "on hardware": tables.on_hardware(model.verdict),
    }


def model_lines(model: ModelSnapshot) -> Iterator[tuple[str, str]]:
    """Yields all that is said of a model, each line with an id for its kind."""
    if model.verdict is None:
        yield "ship", "not validated yet"
    elif model.verdict.status == "not_run":
        yield "ship", f"not validated: {model.verdict.reason}"
    else:
        ship = status.ship_answer(model)
        yield (
            "do_not_ship" if ship.answer == "No" else "ship",
            f"ship? {ship.answer}. {ship.reason}",
        )
    if speed := changes.speed_line(model):
        yield "slowdown" if has_slowdown(model) else "speed", speed
    yield from ((note.id, note.text) for note in status.model_notes(model))
    yield from (("workload", line) for line in status.headlines(model))
    if header := status.exported_header(model):
        yield "header", f"exported header: {header.describe()}"


def has_slowdown(model: ModelSnapshot) -> bool:
    return bool(model.speed_history and model.speed_history.slowdowns)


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


def show_validation(validation: Validation, *, brief: bool = False) -> None:
    show(f"\n{validation.key}, version {validation.version}")
    if validation.results:
        shared = tables.shared_prefix(validation) if sys.stdout.isatty() else ""
        if shared:
            show(f"kernel names start with {shared}")
        rows = tables.validation_rows(validation, shared)
        if brief:
            rows = [{name: row[name] for name in _BRIEF_COLUMNS} for row in rows[:_BRIEF_ROWS]]
        show_table(rows)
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
        conditions = [] if brief else tables.validation_conditions(validation)
        for line in [*tables.validation_remarks(validation), *conditions]:
            show(line)
