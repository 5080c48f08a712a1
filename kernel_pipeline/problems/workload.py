"""A workload: distinct problems, each with a count of calls."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from kernel_pipeline.common.text import counted
from kernel_pipeline.problems.problem_list import Details, ProblemList
from kernel_pipeline.runtime.blas_calls import FIELDS, call_fields
from kernel_pipeline.runtime.errors import some_of
from kernel_pipeline.runtime.ops import CONV, OPS
from kernel_pipeline.runtime.ops.conv import AXES
from kernel_pipeline.runtime.ops.dtypes import pair_type
from kernel_pipeline.runtime.questions import MAX_EXTENT
from kernel_pipeline.runtime.values import Value, typed, value_text

COUNT = "count"
BATCHED = "batched_gemm"
CALL_COLUMNS = {name: name for name in FIELDS} | {"bias": "bias_vector"}
"""The column of each field of a BLAS call. A user's `bias` would ask any model for a fused one."""
Lines = Iterator[tuple[int, str]]
"""A file's lines, each with its number."""


class Kind(NamedTuple):
    """The parts of a model key that a problem decides. One that is not known is empty."""

    op_type: str = ""
    variant: str = ""
    dtype: str = ""
    layout: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, self)) or "other"


class Problem(NamedTuple):
    kind: Kind
    fields: tuple[tuple[str, Value], ...]


class Call(NamedTuple):
    problem: Problem
    times: float = 1
    pick: str = ""
    details: Details | None = None


class NotRead(Exception):
    """A sound call of something that is no problem of ours. The message names it."""


@dataclass
class Workload:
    counts: dict[Problem, float] = field(default_factory=dict)
    picks: dict[Problem, str] = field(default_factory=dict)
    """The kernel that the file names first for a problem."""
    details: dict[Problem, list[Details]] = field(default_factory=dict)
    broken: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    not_read: Counter[str] = field(default_factory=Counter)

    def add(
        self, problem: Problem, count: float = 1, pick: str = "", details: Details | None = None
    ) -> None:
        self.counts[problem] = self.counts.get(problem, 0) + count
        if pick:
            self.picks.setdefault(problem, pick)
        if details and details not in self.details.setdefault(problem, []):
            self.details[problem].append(details)

    @contextmanager
    def reading(self, place: str, calls: int = 1) -> Iterator[None]:
        """Lets an entry that cannot be read cost only itself."""
        try:
            yield
        except NotRead as other:
            self.not_read[str(other)] += calls
        except ValueError as error:
            self.broken.append(f"{place}: {error}")

    def as_list(self) -> ProblemList:
        """Gives the table that `workload` writes, in the order of first appearance."""
        rows = [dict(problem.fields) for problem in self.counts]
        columns = {
            part: [problem.kind[place] for problem in self.counts]
            for place, part in enumerate(Kind._fields)
        }
        for name in dict.fromkeys(name for row in rows for name in row):
            columns[name] = [value_text(row.get(name, "")) for row in rows]
        # An op that we do not know may have a field of that name.
        count_column = f"call_{COUNT}" if COUNT in columns else COUNT
        columns[count_column] = [value_text(count) for count in self.counts.values()]
        notes = list(self.notes)
        if self.not_read:
            calls = (f"{counted(n, 'call')} of {what}" for what, n in self.not_read.most_common())
            notes.append(f"not read: {some_of(calls, 8)}")
        places = [f"{_in_short(problem)}: " for problem in self.counts]
        picks = [self.picks.get(problem, "") for problem in self.counts] if self.picks else []
        details = [self.details.get(problem, []) for problem in self.counts if self.details]
        return ProblemList(
            columns,
            places,
            self.broken,
            notes,
            count_column,
            picks,
            is_table=False,
            details=details,
        )


def gemm(m: int, n: int, k: int, batch: int, dtype: str, layout: str) -> Problem:
    """Makes a row-major GEMM. Raises ValueError if there can be none such."""
    if 0 in (m, n, k, batch):
        raise NotRead("an empty GEMM")
    fields = {"m": m, "n": n, "k": k, "batch_count": batch}
    _check("gemm", fields)
    kind = Kind(BATCHED if batch > 1 else "gemm_universal", "", dtype, layout)
    return Problem(kind, tuple(fields.items()))


def column_major_gemm(
    m: int, n: int, k: int, batch: int, types: tuple[str, str], transposes: str
) -> Problem:
    """Turns a BLAS call into the row-major GEMM on the same memory, where A and B change places."""
    a, b = ("r" if letter == "N" else "c" for letter in transposes.upper())
    return gemm(n, m, k, batch, pair_type(types[1], types[0]), f"{b}{a}r")


def as_called(problem: Problem, given: Mapping[str, str]) -> Problem:
    """Adds to a GEMM what else its call says, under hipblaslt-bench's names."""
    fields = call_fields(given, problem.kind.dtype)
    more = ((CALL_COLUMNS[name], typed(text)) for name, text in fields.items())
    return problem._replace(fields=(*problem.fields, *more))


def layout_of_strides(a: Sequence[int], b: Sequence[int]) -> str:
    """Tells a GEMM's layout. Where an axis of one element leaves it open, it is a linear layer's.

    An operand with no contiguous axis is copied first, and is then row-major.
    """
    return ("c" if a[-2] == 1 != a[-1] else "r") + ("c" if b[-2] == 1 else "r") + "r"


def convolution(
    variant: str, dtype: str, layout: str, given: Mapping[str, int], **more: Value
) -> Problem:
    """Makes a convolution. Raises ValueError if there can be none such."""
    if given["N"] == 0:
        raise NotRead("an empty convolution")
    filled = CONV.filled(given)
    _check("grouped_conv", filled)
    fields: dict[str, Value] = {name: filled[name] for name in CONV.fields}
    return Problem(Kind("grouped_conv", variant, dtype, layout), tuple((fields | more).items()))


def transposed_convolution(
    variant: str, dtype: str, layout: str, given: Mapping[str, int], extra: Mapping[str, int]
) -> Problem:
    """Gives the plain convolution that does this one's work: forward and data change places.

    `given` has the transposed one's input, and `extra` its output padding by axis.
    """
    fields = dict(CONV.filled(given))
    for size, taps, axis in AXES:
        reach = fields[f"dilation_{axis}"] * (fields[taps] - 1) + 1 + extra.get(axis, 0)
        fields[size] = (fields[size] - 1) * fields[f"stride_{axis}"] + reach
        fields[size] -= 2 * fields[f"pad_{axis}"]
    fields["C"], fields["K"] = fields["K"], fields["C"]
    other = {"forward": "bwd_data", "bwd_data": "forward"}
    return convolution(other.get(variant, variant), dtype, layout, fields)


def _check(op_type: str, fields: Mapping[str, int]) -> None:
    if large := [name for name, value in fields.items() if abs(value) >= MAX_EXTENT]:
        raise ValueError(f"{large[0]} must be below 2^40")
    for is_wrong, reason in OPS[op_type].faults(fields):
        if is_wrong:
            raise ValueError(reason)


def _in_short(problem: Problem) -> str:
    defaults = OPS[problem.kind.op_type].defaults if problem.kind.op_type in OPS else {}
    fields = (f"{name}={value}" for name, value in problem.fields if value != defaults.get(name))
    return f"{problem.kind} {','.join(fields)}"
