"""What MIOpenDriver prints: its own command, and each direction's solver, time and check."""

import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from kernel_pipeline.common import streams
from kernel_pipeline.libraries.scripts import is_shortlist
from kernel_pipeline.problems.workload import UnsupportedCall, flags_of
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.names.base import ParsedName
from kernel_pipeline.runtime.ops import CONV, DIRECTIONS
from kernel_pipeline.timings.faults import FAILED, NOT_MEASURED, WRONG_RESULT
from kernel_pipeline.timings.raw import RawTable, ReadRequest
from kernel_pipeline.timings.sidecar import Sidecar

_COMMAND = re.compile(r"MIOpenDriver(?:\.exe)?\s+\w+\s+-.*")
_PASS = r"(?P<pass>Forward|Backward Data|Backward Weights)"
_SOLVER = re.compile(rf"MIOpen {_PASS} Conv\. Algorithm: -?[0-9]+, Solution: [0-9]+/(?P<name>\S+)")
_TIME = re.compile(rf"GPU Kernel Time {_PASS} Conv\. Elapsed: (?P<ms>[0-9]+\.[0-9]+) ms")
_CHECK = re.compile(
    r"(?P<side>Forward|Backward) Convolution(?P<part> Data| Weights)?"
    r" (?P<verdict>Verifies OK|FAILED)"
)
_LISTED = re.compile(r"- id: [0-9]+ algo: .* ws: (?P<size>[0-9]+), name: (?P<name>\S+)")
_REFUSED = re.compile(r"Run(Forward|Backward)GPU\(\) FAILED")
_PASSES = dict(zip(("Forward", "Backward Data", "Backward Weights"), DIRECTIONS, strict=True))


@dataclass
class _Run:
    line: int
    command: str
    solvers: dict[str, str] = field(default_factory=dict)
    times: dict[str, float] = field(default_factory=dict)
    checks: dict[str, bool] = field(default_factory=dict)
    listed: dict[str, int] = field(default_factory=dict)
    """The scratch size of each solver that applies to the pass which runs next."""
    scratch: dict[str, float] = field(default_factory=dict)
    was_refused: bool = False

    def take(self, number: int, line: str) -> None:
        if solver := _SOLVER.search(line):
            if (direction := _PASSES[solver["pass"]]) in self.solvers:
                raise PipelineError(
                    f"line {number} is a second result for the command of line {self.line}, so"
                    " its problem is not known: run the commands one after another"
                )
            self.solvers[direction] = solver["name"]
            self.scratch[direction] = self.listed.get(solver["name"], np.nan)
            self.listed = {}
        elif listed := _LISTED.search(line):
            self.listed[listed["name"]] = int(listed["size"])
        elif time := _TIME.search(line):
            self.times[_PASSES[time["pass"]]] = float(time["ms"])
        elif check := _CHECK.search(line):
            direction = _PASSES.get(check["side"] + (check["part"] or ""), "")
            self.checks[direction] = check["verdict"] != "FAILED"
        self.was_refused |= bool(_REFUSED.search(line))


def recognises(head: str, sidecar: Sidecar) -> bool:
    return bool(_COMMAND.search(head) and (_SOLVER.search(head) or _REFUSED.search(head)))


def read(request: ReadRequest) -> list[RawTable]:
    runs: list[_Run] = []
    for number, line in enumerate(streams.read_text(request.path).split("\n"), 1):
        # With MIOPEN_ENABLE_LOGGING_CMD, the library repeats the command in its own spelling.
        if (command := _COMMAND.search(line)) and "[LogCmd" not in line:
            runs.append(_Run(number, command[0]))
        elif runs:
            runs[-1].take(number, line)
    records = [record for run in runs for record in _records(run)]
    if not records:
        return []
    rows = pd.DataFrame(records)
    lines, verdict, is_named = (rows.pop(name).to_numpy() for name in ("line", "verdict", "named"))
    table = RawTable(
        rows.astype(dict.fromkeys(CONV.fields, float)),
        lines,
        list(CONV.fields),
        key_defaults={"op_type": "grouped_conv", "family": "miopen"},
        parse_name=ParsedName,
    )
    table.faults.mark(verdict == "refused", FAILED, "the solver does not apply")
    table.faults.mark(verdict == "silent", NOT_MEASURED, "the driver printed no time")
    table.faults.mark(verdict == "wrong", WRONG_RESULT, "MIOpenDriver's check failed")
    table.note_check(verdict == "right")
    if is_named.all() and is_shortlist(rows, ["variant", "dtype", "layout", *CONV.fields]):
        table.absent = "unlikely"
    return [table]


def _records(run: _Run) -> list[dict[str, object]]:
    from kernel_pipeline.libraries.miopen.workload import from_command  # which imports `timings`

    flags = flags_of(run.command)
    try:
        calls = from_command(run.command)
    except UnsupportedCall:
        return []
    except ValueError as error:
        raise PipelineError(f"line {run.line}: {error}") from None
    asked = flags.get("--solution") or flags.get("-S", "")
    named = asked if asked[:1].isalpha() else ""
    mask = int(flags.get("--forw") or flags.get("-F") or 0) or 7
    # A transposed convolution is printed under the pass that was asked for.
    directions = [name for bit, name in enumerate(DIRECTIONS) if mask >> bit & 1]
    records = []
    for direction, call in zip(directions, calls, strict=True):
        # For a name that it does not know, the driver runs another solver, and says which.
        if not (solver := run.solvers.get(direction, named)) or solver == "UNKNOWN":
            continue
        if direction in run.times:
            verdict = {True: "right", False: "wrong", None: "timed"}[run.checks.get(direction)]
        else:  # it then fails its check too, with no result to be wrong
            verdict = "refused" if run.was_refused and len(calls) == 1 else "silent"
        record = {**call.problem.kind._asdict(), **dict(call.problem.fields), "kernel_name": solver}
        record |= {"latency_ms": run.times.get(direction, np.nan), "line": run.line}
        record["workspace_bytes"] = run.scratch.get(direction, np.nan)
        records.append(record | {"verdict": verdict, "named": bool(named)})
    return records
