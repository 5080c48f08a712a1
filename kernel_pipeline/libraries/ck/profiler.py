"""ckProfiler's console output, for GEMMs, batched GEMMs and grouped convolutions."""

import re
from collections import Counter
from collections.abc import Iterator
from math import isclose, prod

import numpy as np

from kernel_pipeline.common import streams
from kernel_pipeline.libraries.ck.profiler_problems import _problem_of, _was_checked
from kernel_pipeline.libraries.ck.profiler_runs import (
    INCORRECT,
    PERF,
    ProfilerRun,
    ProfilerTrial,
    complaint_lines,
    runs_in,
)
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.ops import CONV, GEMM
from kernel_pipeline.timings import library_table
from kernel_pipeline.timings.complaints import refuse_loose_complaints
from kernel_pipeline.timings.faults import UNREADABLE
from kernel_pipeline.timings.library_table import ColumnRoles
from kernel_pipeline.timings.raw import RawTable, ReadRequest
from kernel_pipeline.timings.sidecar import Sidecar

_REFUSAL = re.compile(r"> does not support this problem$|\[Not supported\] GroupedConv")
_USUAL_SPLITS = (1, 2, 4, 8, 16, 19, 32, 38)
_FIELDS = (*GEMM.fields, *CONV.fields, "stride_a", "stride_b", "stride_c", "right_pads")
Records = dict[int, dict[str, str]]
"""By line."""


def recognises(head: str, source: Sidecar) -> bool:
    lines = (
        line.strip()
        for line in head.replace("\u00a0", " ").split("\n")
        if "Perf" in line or "support" in line
    )
    marks = (PERF.search(line) or _REFUSAL.search(line) for line in lines)
    return library_table.leaves_roles_to_reader(source) and any(marks)


def read(request: ReadRequest) -> list[RawTable]:
    text = streams.read_text(request.path)
    runs = runs_in(text)
    loose = set(complaint_lines(text))
    splits = sorted({trial.split for run in runs for trial in run.trials})
    by_op: dict[str, Records] = {}
    lost: Records = {}
    unchecked: list[int] = []
    dtype = ""
    for run in runs:
        try:
            problem = {name: str(value) for name, value in _problem_of(run, dtype).items()}
        except ValueError as cause:
            lost |= {trial.line: _unreadable(trial.line, f": {cause}") for trial in run.trials}
            continue
        dtype = problem["dtype"]
        strays = _strays(run)
        loose -= {line for line, trial_line in run.blamed.items() if trial_line not in strays}
        if not _was_checked(run):
            unchecked += [trial.line for trial in run.tried]
        if not dtype and not request.source.dtype:
            request.warn("the log does not give the type of every problem: pass --dtype")
        records = by_op.setdefault(problem["op_type"], {})
        records |= {line: problem | record for line, record in _records(run, splits)}
    if not by_op and lost:
        raise PipelineError(next(iter(lost.values()))["error"].removeprefix(f"{UNREADABLE}: "))
    refuse_loose_complaints(
        loose,
        "log both streams together, with 2>&1, one run at a time, and keep every line. If you know"
        " the runs that they are of, take those runs and these lines out",
    )
    # A wrong kernel can win too, and the complaint would be among the missing lines.
    if winners := [run.lone_winner.line for run in runs if run.lone_winner]:
        unchecked += winners
        request.warn(
            f"the log is incomplete: the winner on line {some_of(winners)} stands only in its"
            " summary. It is kept, but its rivals may be missing too"
        )
    tables: list[RawTable] = []
    for records in by_op.values():
        ordered = dict(sorted((records | ({} if tables else lost)).items()))
        block = library_table.block_of(list(ordered.values()), list(ordered), {})
        if "ms" in block.cells:
            roles = ColumnRoles("ckprofiler", "ms", "ms", _FIELDS)
            tables.append(library_table.interpret_by_roles(block, request, roles))
            tables[-1].has_check |= np.isin(block.lines, unchecked)
    return tables


def _records(run: ProfilerRun, splits_in_file: list[int]) -> Iterator[tuple[int, dict[str, str]]]:
    wrong, strays = set(run.blamed.values()), _strays(run)
    for trial in (*run.trials, *_refusals(run, splits_in_file)):
        error = INCORRECT if trial.line in wrong else trial.error
        if trial.line in strays:
            error = (
                f"{UNREADABLE}: line {trial.line} is of another problem than the next `Best Perf`"
            )
        yield trial.line, {"kernel_name": _name(trial), "ms": trial.ms, "error": error}
    for line in run.damaged:
        yield line, _unreadable(line, " is cut off, or other output runs through it")


def _strays(run: ProfilerRun) -> set[int]:
    """Finds the lines of a run that crashed, which in a filtered log open the next run."""
    sizes = [run.summary.get(name, "") for name in "MNK"]
    if run.tensors or not all(size.isdigit() for size in sizes):
        return set()
    gflop = 2 * prod(map(int, sizes)) / 1e9
    others = {t.line for t in run.tried if not isclose(t.total(t.tflops), gflop, rel_tol=1e-3)}
    return others if len(others) < len(run.trials) else set()


def _refusals(run: ProfilerRun, splits_in_file: list[int]) -> Iterator[ProfilerTrial]:
    """Gives each refusal its split, which its line leaves out: one that has no timing."""
    tries = Counter(trial.name for trial in (*run.trials, *run.refused))
    in_run = sorted({trial.split for trial in run.trials})
    guesses = (in_run, splits_in_file, _USUAL_SPLITS if run.checks_first else (1,))
    tried = next((each for each in guesses if len(each) >= max(tries.values(), default=0)), in_run)
    seen = {(trial.name, trial.split) for trial in run.trials}
    for trial in run.refused:
        if untimed := [split for split in tried if (trial.name, split) not in seen]:
            seen.add((trial.name, untimed[0]))
            yield trial._replace(split=untimed[0])


def _name(trial: ProfilerTrial) -> str:
    return trial.name if trial.split == 1 else f"{trial.name}|KBatch={trial.split}"


def _unreadable(line: int, cause: str) -> dict[str, str]:
    return {"error": f"{UNREADABLE}: line {line}{cause}"}
