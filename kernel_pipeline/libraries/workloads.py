"""Reads a user's problems, with the `READERS` of every library's `workload` module."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from kernel_pipeline.common.progress import Warn
from kernel_pipeline.libraries import modules_for
from kernel_pipeline.problems.files import WorkloadReaders, read_problem_file
from kernel_pipeline.problems.merging import merge_problems
from kernel_pipeline.problems.problem_set import ProblemSet
from kernel_pipeline.problems.routing import read_for_model
from kernel_pipeline.problems.tables import from_frame
from kernel_pipeline.runtime.questions import ProblemReader

if TYPE_CHECKING:
    import pandas as pd


def read_problems(path: Path, fields: Collection[str] = ()) -> ProblemSet:
    """Reads a table, a trace or a log. `fields` help to find a table's header."""
    readers = sum((module.READERS for module in modules_for("workload")), WorkloadReaders())
    return read_problem_file(path, readers, fields, partial(_describe_other_file, path.name))


def read_problem_sets(
    sources: Sequence["Path | pd.DataFrame"], readers: Iterable[ProblemReader]
) -> list[ProblemSet]:
    """Reads files or tables that are meant for the models of `readers`, one set for each."""
    fields = list(dict.fromkeys(word for reader in readers for word in reader.words))
    return [
        read_problems(source, fields)
        if isinstance(source, Path)
        else from_frame(source, fields, "the workload")
        for source in sources
    ]


def read_problem_files(reader: ProblemReader, paths: Sequence[Path], warn: Warn) -> ProblemSet:
    """Reads one model's problems from files. An invalid row becomes one of the set's errors."""
    return read_for_model(reader, read_problem_sets(paths, [reader]), warn)


def read_workload(sources: Sequence["Path | pd.DataFrame"]) -> ProblemSet:
    """Reads files without a model, and adds up the calls of each distinct problem."""
    return merge_problems(read_problem_sets(sources, []))


def _describe_other_file(name: str, head: str) -> str | None:
    # This loads every benchmark reader, which only a refusal has need of.
    from kernel_pipeline.libraries.benchmark_files import file_without_timings

    known = file_without_timings(head)
    return known.describe(name) if known and not known.has_problems else None
