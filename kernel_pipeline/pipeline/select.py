"""Answers a list of problems with a table of picks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.text import csv_text
from kernel_pipeline.libraries.miopen.scratch import SCRATCH_COLUMN, Scratch
from kernel_pipeline.pipeline.questions import Asked
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.encoding import chunks, take
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.explain import explanations
from kernel_pipeline.runtime.problems import ids_of
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.workspace.models import record_of
from kernel_pipeline.workspace.workspace import Workspace

_ANSWER = ("rank", "kernel", "predicted_tflops", "in_range", "predicted_ms")
_MOST_EXPLAINED_FAILURES = 20


@dataclass(frozen=True)
class Answers:
    given: dict[str, list[str]]
    """The problem's columns, with one row a pick."""
    answer: dict[str, list[object]]
    parameters: dict[str, list[object]]
    rows: list[int]
    """Of each pick's problem, in its file's list."""
    errors: list[str]
    """Of the problems that cannot be read, and of the first few that nothing fits."""
    unanswered: int


def select(
    selector: Selector,
    asked: Asked,
    candidates: Candidates,
    top: int,
    *,
    explain: bool,
    scratch: Scratch | None = None,
    most_bytes: float | None = None,
) -> Answers:
    """Gives each problem's picks. With `scratch`, it shows their workspace and can limit it."""
    # One more, so that the last pick has a next one to be compared with.
    found = selector.rank_fields(asked.fields, candidates, None if scratch else top + explain)
    ranked = {name: np.asarray(values) for name, values in found.items()}
    runnable = set(ranked["problem"].tolist())
    if scratch:
        ranked[SCRATCH_COLUMN] = scratch.sizes(asked.fields, ranked["problem"], found["kernel"])
        ranked = _within(ranked, most_bytes, top + explain)
    names = list(_ANSWER)
    if explain and len(ranked["rank"]):
        measured = _with_winners(selector, asked, candidates)
        error = _speed_error(selector)
        why = explanations(selector.model, asked.fields, candidates, ranked, measured, error)
        if most_bytes is not None:
            why = [text.replace("can run this problem", "runs within the limit") for text in why]
        ranked = take(ranked | {"explanation": np.array(why, object)}, ranked["rank"] <= top)
        names.append("explanation")
    answer = {name: ranked[name].tolist() for name in names}
    for name in ("predicted_tflops", "predicted_ms"):
        answer[name] = ["" if np.isnan(value) else f"{value:.6g}" for value in answer[name]]
    problems = ranked["problem"].tolist()
    given = {name: [cells[row] for row in problems] for name, cells in asked.given.columns.items()}
    places = asked.given.places
    unanswered = sorted(set(range(len(places))) - set(ranked["problem"].tolist()))
    unfit = [
        places[row] + f"every solver needs more than {most_bytes:,.0f} bytes of workspace"
        if row in runnable
        else places[row] + selector.why_nothing_fits(take(asked.fields, [row]), candidates)
        for row in unanswered[:_MOST_EXPLAINED_FAILURES]
    ]
    parameters = _parameters(candidates, answer["kernel"])
    if scratch:
        sizes = ranked[SCRATCH_COLUMN].tolist()
        parameters[SCRATCH_COLUMN] = ["" if np.isnan(size) else int(size) for size in sizes]
    return Answers(
        given,
        answer,
        parameters,
        [asked.rows[row] for row in problems],
        asked.errors + unfit,
        len(asked.errors) + len(unanswered),
    )


def scratch_for(
    workspace: Workspace, selector: Selector, warn: Warn, *, is_needed: bool
) -> Scratch | None:
    """Reads the solvers' workspace sizes. Unless they are needed, a pick does without them."""
    key = selector.features.key
    if key.family != "miopen" and not is_needed:
        return None
    from kernel_pipeline.workspace.training_sets import scratch_of_version  # it needs pandas

    try:
        scratch = scratch_of_version(workspace, record_of(selector), key)
    except PipelineError as error:
        if is_needed:
            raise
        warn(f"the solvers' workspace is not shown: {error}")
        return None
    if is_needed and not scratch:
        raise PipelineError(f"the timings of {key} record no workspace, so none can be limited")
    return scratch


def as_csv(by_model: Mapping[str, Answers], *, name_models: bool) -> str:
    """Gives each problem's columns as given, then the picks, then their kernels' parameters."""
    parts = list(by_model.values())

    def stacked(tables: list[Mapping[str, Sequence[object]]]) -> dict[str, list[object]]:
        sized = list(zip(tables, (len(part.rows) for part in parts), strict=True))
        names = dict.fromkeys(name for table in tables for name in table)
        return {n: [cell for own, size in sized for cell in own.get(n, [""] * size)] for n in names}

    answer = stacked([part.answer for part in parts])
    given = stacked([part.given for part in parts])
    header = [*(f"given_{name}" if name in answer else name for name in given), *answer]
    columns = [*given.values(), *answer.values()]
    later = list(stacked([part.parameters for part in parts]).items())
    if name_models:
        later.append(("model", [key for key, part in by_model.items() for _ in part.rows]))
    for name, values in later:
        # The earlier columns keep their names, in any letter case.
        while name.lower() in map(str.lower, header):
            name = f"kernel_{name}"
        header.append(name)
        columns.append(values)
    picks = list(zip(*columns, strict=True))
    order = np.argsort([row for part in parts for row in part.rows], kind="stable")
    return csv_text(header, (picks[place] for place in order))


def _within(
    ranked: dict[str, np.ndarray], most_bytes: float | None, top: int
) -> dict[str, np.ndarray]:
    """Keeps each problem's first few solvers that fit the workspace, and ranks them anew."""
    if most_bytes is not None:
        ranked = take(ranked, ranked[SCRATCH_COLUMN] <= most_bytes)
    problem = ranked["problem"]
    rank = np.arange(len(problem)) - np.searchsorted(problem, problem) + 1
    return take(ranked | {"rank": rank}, rank <= top)


def _speed_error(selector: Selector) -> float | None:
    """Gives the median error of the predicted times, if rivals' timings have shown it."""
    version = record_of(selector)
    if version.winners_only or not version.figures:
        return None
    return version.figures.speed_error_median


def _with_winners(selector: Selector, asked: Asked, candidates: Candidates) -> set[int]:
    """Finds the problems whose pick is a measured winner."""
    timings = selector.model.timings
    measured = np.flatnonzero(timings.find(ids_of(asked.fields, selector.features.op)) >= 0)
    found: set[int] = set()
    for part in chunks(len(measured), len(candidates.names)):
        rows = measured[part].tolist()
        grid = selector.grid(take(asked.fields, rows), candidates)
        found.update(
            rows[at] for at in timings.winners(grid.ids, candidates.positions, grid.log_ms)
        )
    return found


def _parameters(candidates: Candidates, kernels: Sequence[str]) -> dict[str, list[object]]:
    """Gives a column for each parameter of any candidate, whichever kernels were picked."""
    own = [candidates.parameters(kernel) for kernel in kernels]
    names = candidates.block.table.parameter_names
    return {name: [each.get(name, "") for each in own] for name in names}
