"""What a user asks of a model, and the CSV that answers."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from kernel_pipeline.cli.options import existing_file
from kernel_pipeline.cli.terminal import tell, warn
from kernel_pipeline.common.text import csv_text
from kernel_pipeline.runtime.errors import PipelineError, WrongCall
from kernel_pipeline.runtime.questions import ProblemReader
from kernel_pipeline.workloads.files import ProblemList, parse_problems, read_problems

_ANSWER = ("rank", "kernel", "predicted_tflops", "in_range", "predicted_ms")
_ERRORS_SHOWN = 20


@dataclass(frozen=True)
class Asked:
    """The problems that could be read, as given and as typed fields."""

    given: ProblemList
    fields: dict[str, np.ndarray]
    errors: list[str]
    """One for each problem that could not be read."""


def ask_by_flag(reader: ProblemReader, texts: list[str]) -> Asked:
    try:
        given = parse_problems(texts)
        question = reader.read(given.columns, len(given.places))
        fields = question.whole(given.places)
    except PipelineError as error:
        raise WrongCall(f"--problem: {error}") from None
    for note in question.notes:
        warn(f"--problem: {note}")
    return Asked(given, fields, [])


def ask_by_file(reader: ProblemReader, path: Path) -> Asked:
    given = read_problems(existing_file(path), reader.words)
    try:
        question = reader.read(given.columns, len(given.places))
    except PipelineError as error:
        raise PipelineError(f"{path}: {error}") from None
    for note in (*question.notes, *(f"{line} is a total, and no problem" for line in given.totals)):
        warn(f"{path}: {note}")
    errors = [
        *given.broken,
        *(given.places[row] + why for row, why in sorted(question.faults.items())),
    ]
    sound = ProblemList(
        {name: [cells[row] for row in question.rows] for name, cells in given.columns.items()},
        [f"{path}: {given.places[row]}" for row in question.rows],
    )
    return Asked(sound, question.fields, [f"{path}: {error}" for error in errors])


def tell_errors(errors: list[str], total: int | None = None) -> None:
    """Prints the first few of `total` errors."""
    for error in errors[:_ERRORS_SHOWN]:
        tell(f"error: {error}")
    if (more := (total or len(errors)) - min(len(errors), _ERRORS_SHOWN)) > 0:
        tell(f"error: and {more:,} more problems have no answer")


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
