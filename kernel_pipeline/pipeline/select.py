"""Answers a list of problems with a table of picks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kernel_pipeline.common.text import csv_text
from kernel_pipeline.pipeline.questions import Asked
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.encoding import chunks, take
from kernel_pipeline.runtime.explain import explanations
from kernel_pipeline.runtime.problems import ids_of
from kernel_pipeline.runtime.selector import Selector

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
    selector: Selector, asked: Asked, candidates: Candidates, top: int, *, explain: bool
) -> Answers:
    """Gives each problem's picks."""
    # One more, so that the last pick has a next one to be compared with.
    found = selector.rank_fields(asked.fields, candidates, top + explain)
    ranked = {name: np.asarray(values) for name, values in found.items()}
    names = list(_ANSWER)
    if explain and len(ranked["rank"]):
        measured = _with_winners(selector, asked, candidates)
        why = explanations(selector.model, asked.fields, candidates, ranked, measured)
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
        places[row] + selector.why_nothing_fits(take(asked.fields, [row]), candidates)
        for row in unanswered[:_MOST_EXPLAINED_FAILURES]
    ]
    return Answers(
        given,
        answer,
        _parameters(candidates, answer["kernel"]),
        [asked.rows[row] for row in problems],
        asked.errors + unfit,
        len(asked.errors) + len(unanswered),
    )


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
