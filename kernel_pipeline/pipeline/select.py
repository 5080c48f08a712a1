"""The `select` use case: loads the models, ranks their candidates, and tabulates the picks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kernel_pipeline.common.patterns import match_pattern
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.text import csv_text
from kernel_pipeline.libraries.miopen.scratch import SCRATCH_COLUMN, Scratch
from kernel_pipeline.problems.problem_set import Cell, ProblemSet
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.columns import chunks, take
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.model_file import ModelFile, is_model_path
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.workspace.evidence import Evidence
from kernel_pipeline.workspace.keys import matching_keys, one_key
from kernel_pipeline.workspace.models import record_of
from kernel_pipeline.workspace.workspace import Workspace

_ANSWER_COLUMNS = ("rank", "kernel", "predicted_tflops", "in_range", "predicted_ms")
_MOST_EXPLAINED_FAILURES = 20


@dataclass(frozen=True)
class Answers:
    """One model's picks, as three groups of columns with one row a pick."""

    problem_columns: dict[str, list[Cell]]
    answer_columns: dict[str, list[object]]
    parameter_columns: dict[str, list[object]]
    positions: list[int]
    """The position of each pick's problem in the input."""
    errors: list[str]
    """One for each unreadable problem, and for the first few that no kernel can run."""
    unanswered: int


def served_models(workspace: Workspace, keys: Sequence[str], warn: Warn) -> dict[str, Selector]:
    """Loads each key's served version. A model that cannot serve is left out, with a warning."""
    selectors = {}
    for key in keys:
        try:
            selectors[key] = workspace.model(key).load()
        except PipelineError as error:
            warn(str(error))
    return selectors


def load_models(
    workspace: Workspace, part: str | None, version: int | None, warn: Warn, *, only_one: bool
) -> dict[str, Selector]:
    """Loads the models whose keys contain `part`, or the file of that name. Raises if none."""
    if part and is_model_path(part):
        if version is not None:
            raise WrongCall(f"{part} holds one version, so leave out --version")
        selector = Selector(ModelFile.read(part), match_pattern)
        return {selector.key: selector}
    keys = matching_keys(workspace, part)
    if only_one or version is not None or len(keys) == 1:
        key = one_key(workspace, part)
        return {key: workspace.model(key).load(version)}
    if not (selectors := served_models(workspace, keys, warn)):
        raise PipelineError("no model is in service")
    return selectors


def narrow_model(workspace: Workspace, part: str | None, paths: Sequence[Path]) -> str | None:
    """Narrows `part` to one key, if only one of its models suits any of the files' problems."""
    from kernel_pipeline.libraries.workloads import read_problem_sets
    from kernel_pipeline.problems.routing import route

    if is_model_path(part):
        return part
    keys = matching_keys(workspace, part)
    if len(keys) == 1:
        return part
    selectors = served_models(workspace, keys, lambda _: None)
    readers = {key: selector.reader for key, selector in selectors.items()}
    sets = read_problem_sets(paths, readers.values())
    suited = {key for problems in sets for key in route(problems, readers).models}
    return suited.pop() if len(suited) == 1 else part


def read_candidates(
    selector: Selector, sources: Sequence[str], workspace: Workspace, warn: Warn
) -> Candidates:
    """Reads candidates from files or named kernel sets. The default is the model's kernels."""
    if not sources:
        return selector.choose(None)
    from kernel_pipeline.pipeline.kernels import context_of, read_kernels

    key = selector.features.key
    context = context_of(key.op_type, key.dtype, key.layout, selector.features.device.arch)
    candidates = selector.choose(read_kernels(workspace, sources, context, warn, selector.proven))
    for reason, names in candidates.passed_over.items():
        warn(f"{some_of(sources)}: not ranked ({reason}): {some_of(names)}")
    return candidates


def scratch_for(selector: Selector, warn: Warn, *, is_needed: bool) -> Scratch | None:
    """Reads the solvers' workspace sizes. A failure only warns, unless they are needed."""
    key = selector.features.key
    if key.family != "miopen" and not is_needed:
        return None
    try:
        scratch = Evidence(selector).scratch
    except PipelineError as error:
        if is_needed:
            raise
        warn(f"the solvers' workspace is not shown: {error}")
        return None
    if is_needed and not scratch:
        raise PipelineError(f"the timings of {key} record no workspace, so none can be limited")
    return scratch


def select(
    selector: Selector,
    problems: ProblemSet,
    candidates: Candidates,
    top: int,
    *,
    explain: bool,
    scratch: Scratch | None = None,
    most_bytes: float | None = None,
) -> Answers:
    """Ranks each problem's first `top` kernels. `scratch` shows their workspace, or limits it."""
    # One more, so that the last pick has a next one to be compared with.
    depth = top + explain
    ranking = selector.rank_fields(problems.fields, candidates, None if scratch else depth)
    ranked = {name: np.asarray(values) for name, values in ranking.items()}
    runnable = set(ranked["problem"].tolist())
    if scratch:
        ranked[SCRATCH_COLUMN] = scratch.sizes(
            problems.fields, ranked["problem"], ranking["kernel"]
        )
        ranked = _within_limit(ranked, most_bytes, depth)
    names = list(_ANSWER_COLUMNS)
    if explain and len(ranked["rank"]):
        texts = _explain(selector, problems, candidates, ranked, is_limited=most_bytes is not None)
        ranked = take(ranked | {"explanation": texts}, ranked["rank"] <= top)
        names.append("explanation")
    answer = {name: ranked[name].tolist() for name in names}
    for name in ("predicted_tflops", "predicted_ms"):
        answer[name] = ["" if np.isnan(value) else f"{value:.6g}" for value in answer[name]]
    parameters = _parameter_columns(candidates, answer["kernel"])
    if scratch:
        sizes = ranked[SCRATCH_COLUMN].tolist()
        parameters[SCRATCH_COLUMN] = ["" if np.isnan(size) else int(size) for size in sizes]

    rows = ranked["problem"].tolist()
    unanswered = sorted(set(range(len(problems))) - set(rows))
    errors = list(problems.errors)
    for row in unanswered[:_MOST_EXPLAINED_FAILURES]:
        if row in runnable:
            cause = f"every solver needs more than {most_bytes:,.0f} bytes of workspace"
        else:
            cause = selector.why_nothing_fits(take(problems.fields, [row]), candidates)
        errors.append(problems.places[row] + cause)
    return Answers(
        {name: [cells[row] for row in rows] for name, cells in problems.columns.items()},
        answer,
        parameters,
        [problems.positions[row] for row in rows],
        errors,
        len(problems.errors) + len(unanswered),
    )


def as_csv(by_model: Mapping[str, Answers], *, name_models: bool) -> str:
    """Writes each problem's input columns, then its picks, then their kernels' parameters."""
    parts = list(by_model.values())
    sizes = [len(part.positions) for part in parts]

    def stacked(tables: list[Mapping[str, Sequence[object]]]) -> dict[str, list[object]]:
        columns: dict[str, list[object]] = {name: [] for table in tables for name in table}
        for table, size in zip(tables, sizes, strict=True):
            for name, cells in columns.items():
                cells.extend(table.get(name, [""] * size))
        return columns

    answer = stacked([part.answer_columns for part in parts])
    inputs = stacked([part.problem_columns for part in parts])
    header = [*(f"given_{name}" if name in answer else name for name in inputs), *answer]
    columns = [*inputs.values(), *answer.values()]
    trailing = list(stacked([part.parameter_columns for part in parts]).items())
    if name_models:
        trailing.append(("model", [key for key, part in by_model.items() for _ in part.positions]))
    for name, values in trailing:
        # The earlier columns keep their names, in any letter case.
        while name.lower() in map(str.lower, header):
            name = f"kernel_{name}"
        header.append(name)
        columns.append(values)
    picks = list(zip(*columns, strict=True))
    order = np.argsort([position for part in parts for position in part.positions], kind="stable")
    return csv_text(header, (picks[row] for row in order))


def _within_limit(
    ranked: dict[str, np.ndarray], most_bytes: float | None, top: int
) -> dict[str, np.ndarray]:
    """Keeps each problem's first few solvers that fit the workspace, and ranks them anew."""
    if most_bytes is not None:
        ranked = take(ranked, ranked[SCRATCH_COLUMN] <= most_bytes)
    problem = ranked["problem"]
    rank = np.arange(len(problem)) - np.searchsorted(problem, problem) + 1
    return take(ranked | {"rank": rank}, rank <= top)


def _explain(
    selector: Selector,
    problems: ProblemSet,
    candidates: Candidates,
    ranked: Mapping[str, np.ndarray],
    *,
    is_limited: bool,
) -> np.ndarray:
    """Returns why each pick beat the next. `is_limited` if a workspace limit removed solvers."""
    from kernel_pipeline.runtime.explain import explanations

    measured = _rows_with_winners(selector, problems, candidates)
    error = _speed_error(selector)
    texts = np.array(
        explanations(selector.model, problems.fields, candidates, ranked, measured, error), object
    )
    if is_limited:
        is_only_pick = np.bincount(ranked["problem"])[ranked["problem"]] == 1
        texts[is_only_pick] = "No other candidate runs within the limit."
    return texts


def _speed_error(selector: Selector) -> float | None:
    """Returns the median error of the predicted times, if rivals' timings have shown it."""
    version = record_of(selector)
    if version.winners_only or not version.figures:
        return None
    return version.figures.speed_error_median


def _rows_with_winners(
    selector: Selector, problems: ProblemSet, candidates: Candidates
) -> set[int]:
    """Finds the problems whose pick is a measured winner."""
    timings = selector.model.timings
    measured = np.flatnonzero(timings.find(problems.ids) >= 0)
    with_winners: set[int] = set()
    for chunk in chunks(len(measured), len(candidates.names)):
        rows = measured[chunk].tolist()
        grid = selector.grid(take(problems.fields, rows), candidates)
        winners = timings.winners(grid.ids, candidates.positions, grid.log_ms)
        with_winners.update(rows[index] for index in winners)
    return with_winners


def _parameter_columns(candidates: Candidates, kernels: Sequence[str]) -> dict[str, list[object]]:
    """Returns a column for each parameter of any candidate, whichever kernels were picked."""
    rows = [candidates.parameters(kernel) for kernel in kernels]
    names = candidates.block.table.parameter_names
    return {name: [row.get(name, "") for row in rows] for name in names}
