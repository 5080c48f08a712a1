"""Answers a list of problems with a table of picks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernel_pipeline.common.text import csv_text
from kernel_pipeline.pipeline.questions import Asked
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.encoding import take
from kernel_pipeline.runtime.explain import explanations
from kernel_pipeline.runtime.selector import Selector

_ANSWER = ("rank", "kernel", "predicted_tflops", "in_range", "predicted_ms")
_MOST_EXPLAINED_FAILURES = 20


@dataclass(frozen=True)
class Answers:
    csv: str
    errors: list[str]
    """Of the problems that cannot be read, and of the first few that nothing fits."""
    unanswered: int


def select(
    selector: Selector, asked: Asked, candidates: Candidates, top: int, *, explain: bool
) -> Answers:
    """Gives each problem's columns as given, then the picks, then their kernels' parameters."""
    # One more, so that the last pick has a next one to be compared with.
    found = selector.rank_fields(asked.fields, candidates, top + explain)
    ranked = {name: np.asarray(values) for name, values in found.items()}
    names = list(_ANSWER)
    if explain and len(ranked["rank"]):
        why = explanations(selector.model, asked.fields, candidates, ranked)
        ranked = take(ranked | {"explanation": np.array(why, object)}, ranked["rank"] <= top)
        names.append("explanation")
    answer = {name: ranked[name].tolist() for name in names}
    for name in ("predicted_tflops", "predicted_ms"):
        answer[name] = ["" if np.isnan(value) else f"{value:.6g}" for value in answer[name]]
    header = [f"given_{name}" if name in answer else name for name in asked.given.columns]
    columns = [np.array(cells, object)[ranked["problem"]] for cells in asked.given.columns.values()]
    header += answer
    columns += answer.values()
    for name, values in _parameters(candidates, answer["kernel"]).items():
        # The earlier columns keep their names, in any letter case.
        while name.lower() in map(str.lower, header):
            name = f"kernel_{name}"
        header.append(name)
        columns.append(values)

    places = asked.given.places
    unanswered = sorted(set(range(len(places))) - set(ranked["problem"].tolist()))
    unfit = [
        places[row] + selector.why_nothing_fits(take(asked.fields, [row]), candidates)
        for row in unanswered[:_MOST_EXPLAINED_FAILURES]
    ]
    text = csv_text(header, zip(*columns, strict=True))
    return Answers(text, asked.errors + unfit, len(asked.errors) + len(unanswered))


def _parameters(candidates: Candidates, kernels: Sequence[str]) -> dict[str, list[object]]:
    """Gives a column for each parameter of any candidate, whichever kernels were picked."""
    own = [candidates.parameters(kernel) for kernel in kernels]
    names = candidates.block.table.parameter_names
    return {name: [each.get(name, "") for each in own] for name in names}
