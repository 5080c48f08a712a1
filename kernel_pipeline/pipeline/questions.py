"""Reads a user's problems and candidates for a model."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kernel_pipeline.common.files import existing_file
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.pipeline.kernel_lists import context_of, read_kernels
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.questions import ProblemReader
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.store.workspace import Workspace
from kernel_pipeline.workloads.files import ProblemList, parse_problems, read_problems


@dataclass(frozen=True)
class Asked:
    """The problems that could be read, as given and as typed fields."""

    given: ProblemList
    fields: dict[str, np.ndarray]
    errors: list[str]
    """One for each problem that could not be read."""


def read_problem_flags(reader: ProblemReader, texts: list[str], warn: Warn) -> Asked:
    """Reads each `--problem`. Any fault in one is a wrong call."""
    try:
        given = parse_problems(texts)
        question = reader.read(given.columns, len(given.places))
        fields = question.whole(given.places)
    except PipelineError as error:
        raise WrongCall(f"--problem: {error}") from None
    for note in question.notes:
        warn(f"--problem: {note}")
    return Asked(given, fields, [])


def read_problem_file(reader: ProblemReader, path: Path, warn: Warn) -> Asked:
    """Reads a file of problems. A fault in a row costs only that row."""
    existing_file(path)
    given = read_problems(path, reader.words)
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


def read_candidates(
    selector: Selector, given: str | None, workspace: Workspace, warn: Warn
) -> Candidates:
    """Reads candidates from a user's file or a named kernel set. None gives the model's own."""
    if given is None:
        return selector.choose(None)
    key = selector.features.key
    context = context_of(key.op_type, key.dtype, key.layout, selector.features.device.arch)
    chosen = selector.choose(read_kernels(workspace, given, context, warn, selector.proven))
    for reason, passed in chosen.passed_over.items():
        warn(f"{given}: not ranked ({reason}): {some_of(passed)}")
    return chosen
