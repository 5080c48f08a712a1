"""The input of AITER's tuners, and the command that has one time all its candidates."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kernel_pipeline.common.text import csv_lines
from kernel_pipeline.exporting.results import Export
from kernel_pipeline.libraries.aiter.keys import key_cells, table_of
from kernel_pipeline.libraries.aiter.picks import can_name
from kernel_pipeline.libraries.aiter.tables import BF16, Table
from kernel_pipeline.libraries.picks import (
    PicksRequest,
    RankedProblem,
    Tally,
    in_order,
    ranked_problems,
)
from kernel_pipeline.libraries.picks import loses_only_predictions as is_replaceable
from kernel_pipeline.runtime.errors import PipelineError

__all__ = ["can_name", "is_replaceable", "write"]


class UntunedTable(NamedTuple):
    text: str
    script: str
    """The tuner's path within a checkout of AITER."""
    flags: tuple[str, ...]


def write(request: PicksRequest) -> Export:
    tally = Tally(request.unanswered)
    tally.written = in_order(ranked_problems(request, tally, can_name, top=None))
    tables = untuned_tables(tally.written)
    texts = {name: table.text for name, table in tables.items()}
    output = request.output or Path()
    in_folder = request.folder == output or len(tables) > 1
    paths = {output / name if in_folder else output: table for name, table in tables.items()}
    result = tally.to_time(texts if in_folder else "".join(texts.values()), each_kernel=False)
    if str(output) != "-":
        result.next_steps = [tuner_command(table, path) for path, table in paths.items()]
        profiles = (_as_argument(profile_file(path)) for path in paths)
        result.next_steps.append(shlex.join(["kernel-pipeline", "run", *profiles]))
    return result


def untuned_tables(problems: Sequence[RankedProblem]) -> dict[str, UntunedTable]:
    """Lists the distinct problems of each table, by AITER's name for that list."""
    by_table: dict[Table, list[RankedProblem]] = {}
    for problem in problems:
        by_table.setdefault(table_of(problem.model), []).append(problem)
    return {
        f"{table.name.replace('tuned', 'untuned')}.csv": _untuned(table, listed)
        for table, listed in by_table.items()
    }


def profile_file(path: Path) -> Path:
    """Returns where `tuner_command` has the timings of all candidates written."""
    return _beside(path, "profile")


def tuner_command(table: UntunedTable, path: Path) -> str:
    """Returns the shell command that tunes the list at `path`.

    It runs in a checkout of AITER, or anywhere if AITER_ROOT names one.
    """
    if ":" in str(path):
        raise PipelineError(f"{path}: AITER's tuners split a path at a colon, so choose another")
    # Without -o, a tuner adds its winners to the table that AITER ships.
    files = {"-i": path, "-o": _beside(path, "winners"), "-o2": profile_file(path)}
    arguments = [word for flag, file in files.items() for word in (flag, _as_argument(file))]
    return f'python3 "${{AITER_ROOT:-.}}"/{shlex.join([table.script, *arguments, *table.flags])}'


def _untuned(table: Table, problems: Sequence[RankedProblem]) -> UntunedTable:
    rows = (tuple(cells[name] for name in table.columns) for cells in map(key_cells, problems))
    flags = table.flags
    if table is BF16 and any(map(_needs_hipblaslt, problems)):
        flags += ("--with-hipblaslt",)
    text = csv_lines([table.columns, *dict.fromkeys(rows)], guarded=False)
    return UntunedTable(text, table.tuner, flags)


def _needs_hipblaslt(problem: RankedProblem) -> bool:
    """Whether a likely winner is hipBLASLt's, which the tuner leaves out unless it is asked."""
    return any(pick.parameters.get("libtype") == "hipblaslt" for pick in problem.ranked)


def _beside(path: Path, role: str) -> Path:
    """Names an output. It keeps the table's words, which may decide the model that it goes to."""
    start, found, end = path.stem.rpartition("untuned")
    return path.with_name(f"{start}{role}{end}.csv" if found else f"{path.stem}_{role}.csv")


def _as_argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)
