"""What a user asks of a model, and the CSV that answers."""

from pathlib import Path

import numpy as np
import pandas as pd

from kernel_pipeline.cli.options import existing_file
from kernel_pipeline.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.ingest.columns import locate
from kernel_pipeline.ingest.problem_lists import ProblemList, parse_problem, read_problems
from kernel_pipeline.model.selector import Selector
from kernel_pipeline.text import csv_text

_ANSWER = ("rank", "kernel", "predicted_tflops", "in_range", "predicted_ms")


def read_question(
    selector: Selector, text: str | None, path: Path | None
) -> tuple[ProblemList, dict[str, np.ndarray]]:
    domain, op = selector.model.scope.domain, selector.features.op
    names = domain.names(op)
    if path:
        asked = read_problems(existing_file(path), names)
        try:
            return asked, domain.read(asked.columns, op, asked.places)
        except PipelineError as error:
            raise PipelineError(f"{path}: {error}") from None
    try:
        asked = parse_problem(text or "")
        fields = domain.read(asked.columns, op, asked.places)
    except PipelineError as error:
        raise WrongCall(f"--problem: {error}") from None
    # A misspelt field would silently take its default.
    if unknown := [name for name in asked.columns if not locate(name, names)]:
        raise WrongCall(
            f"--problem: this model has no field {some_of(unknown)}; it has {some_of(names, 40)}"
        )
    return asked, fields


def answer_table(asked: ProblemList, ranked: pd.DataFrame) -> str:
    answer = ranked.drop(columns="problem")[
        [*_ANSWER, *(n for n in ranked if n not in ("problem", *_ANSWER))]
    ]
    for name in ("predicted_tflops", "predicted_ms"):
        answer[name] = answer[name].map("{:.6g}".format).replace("nan", "")
    given = [
        np.array(cells, object)[ranked["problem"]].tolist() for cells in asked.columns.values()
    ]
    header = [f"given_{name}" if name in answer else name for name in asked.columns]
    return csv_text(
        [*header, *answer], zip(*given, *(answer[name].tolist() for name in answer), strict=True)
    )
