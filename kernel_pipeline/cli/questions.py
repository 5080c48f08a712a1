"""What a user asks of a model, and the CSV that answers."""

from pathlib import Path

import numpy as np
import pandas as pd

from kernel_pipeline.cli.terminal import tell, warn
from kernel_pipeline.common.text import csv_text
from kernel_pipeline.pipeline.questions import Asked, read_problem_file, read_problem_flags
from kernel_pipeline.runtime.questions import ProblemReader
from kernel_pipeline.workloads.files import ProblemList

_ANSWER = ("rank", "kernel", "predicted_tflops", "in_range", "predicted_ms")
_ERRORS_SHOWN = 20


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


def ask_by_flag(reader: ProblemReader, texts: list[str]) -> Asked:
    return read_problem_flags(reader, texts, warn)


def ask_by_file(reader: ProblemReader, path: Path) -> Asked:
    return read_problem_file(reader, path, warn)
