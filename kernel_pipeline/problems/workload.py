"""Building blocks of the libraries' workload readers: calls, GEMMs, convolutions and flags."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from kernel_pipeline.problems.kinds import BATCHED, CALL_COLUMNS, Kind
from kernel_pipeline.problems.problem_set import Cell, Details, ProblemSet, as_cell
from kernel_pipeline.runtime.dtypes import pair_type
from kernel_pipeline.runtime.errors import some_of
from kernel_pipeline.runtime.names.hipblaslt import call_fields
from kernel_pipeline.runtime.ops import CONV, CONV_AXES, OPS
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.runtime.questions import MAX_EXTENT
from kernel_pipeline.runtime.values import Value, typed

_FLAG = re.compile(r"(?<!\S)(--[A-Za-z]\w*|-[^\s0-9.-])(?:(?:=|\s+)(?!--|-[^\s0-9.])(\S+)|(?!\S))")


class Problem(NamedTuple):
    kind: Kind
    fields: tuple[tuple[str, Value], ...]

    def __str__(self) -> str:
        defaults = OPS[self.kind.op_type].defaults if self.kind.op_type in OPS else {}
        fields = (f"{name}={value}" for name, value in self.fields if value != defaults.get(name))
        return f"{self.kind} {','.join(fields)}"


class LoggedCall(NamedTuple):
    problem: Problem
    times: float = 1
    pick: str = ""
    details: Details | None = None


class UnsupportedCall(Exception):
    """A well-formed call of an op that we do not model. The message names the op."""


@dataclass
class ProblemSetBuilder:
    """Adds up calls as a reader meets them."""

    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _counts: dict[Problem, float] = field(default_factory=dict)
    _picks: dict[Problem, str] = field(default_factory=dict)
    _details: dict[Problem, list[Details]] = field(default_factory=dict)
    _unsupported: Counter[str] = field(default_factory=Counter)

    def add(
        self, problem: Problem, count: float = 1, pick: str = "", details: Details | None = None
    ) -> None:
        """Counts calls of a problem. The first pick that is named for a problem stands."""
        self._counts[problem] = self._counts.get(problem, 0) + count
        if pick:
            self._picks.setdefault(problem, pick)
        if details and details not in self._details.setdefault(problem, []):
            self._details[problem].append(details)

    @contextmanager
    def reading(self, place: str, calls: int = 1) -> Iterator[None]:
        """Records an invalid or unsupported entry, so that the rest of the file is still read."""
        try:
            yield
        except UnsupportedCall as call:
            self._unsupported[str(call)] += calls
        except ValueError as error:
            self.errors.append(f"{place}: {error}")

    def build(self) -> ProblemSet:
        """Returns the distinct problems, in the order of first appearance."""
        problems = list(self._counts)
        columns: dict[str, list[Cell]] = {
            part: [getattr(problem.kind, part) for problem in problems] for part in Kind._fields
        }
        rows = [dict(problem.fields) for problem in problems]
        for name in dict.fromkeys(name for row in rows for name in row):
            columns[name] = [as_cell(row.get(name)) for row in rows]
        notes = list(self.notes)
        if self._unsupported:
            calls = (f"{counted(n, 'call')} of {op}" for op, n in self._unsupported.most_common())
            notes.append(f"not read: {some_of(calls, 8)}")
        return ProblemSet(
            columns,
            [f"{problem}: " for problem in problems],
            errors=self.errors,
            notes=notes,
            picks=[self._picks.get(problem, "") for problem in problems if self._picks],
            details=[self._details.get(problem, []) for problem in problems if self._details],
            is_table=False,
        ).with_counts(self._counts.values())


def flags_of(command: str) -> dict[str, str]:
    """Returns each flag's last value. A comment, a pipe or a redirection ends the command."""
    arguments = re.split(r"\s(?:#|[0-9&]?[|>;&])", command, maxsplit=1)[0]
    return {flag: value.strip("\"',;") for flag, value in _FLAG.findall(arguments)}


def integer_in(values: Mapping[str, str], name: str, default: int | None = None) -> int:
    """Reads an integer. Raises ValueError if it is invalid, or is missing and has no default."""
    if name not in values:
        if default is None:
            raise ValueError(f"it does not give {name}")
        return default
    if not re.fullmatch(r"[+-]?[0-9]{1,18}(\.0*)?", values[name]):
        raise ValueError(f"{name} must be a whole number, not {values[name][:40]!r}")
    return int(values[name].partition(".")[0])


def gemm(m: int, n: int, k: int, batch: int, dtype: str, layout: str) -> Problem:
    """Makes a row-major GEMM. Raises ValueError if its sizes are impossible."""
    if 0 in (m, n, k, batch):
        raise UnsupportedCall("an empty GEMM")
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


def as_called(problem: Problem, options: Mapping[str, str]) -> Problem:
    """Adds a BLAS call's options to its GEMM. `options` uses hipblaslt-bench's names."""
    fields = call_fields(options, problem.kind.dtype)
    added = ((CALL_COLUMNS[name], typed(text)) for name, text in fields.items())
    return problem._replace(fields=(*problem.fields, *added))


def layout_of_strides(a: Sequence[int], b: Sequence[int]) -> str:
    """Infers a GEMM's layout. An axis of one element leaves it open, and rcr is then assumed.

    An operand with no contiguous axis is copied first, and is then row-major.
    """
    return ("c" if a[-2] == 1 != a[-1] else "r") + ("c" if b[-2] == 1 else "r") + "r"


def convolution(
    variant: str, dtype: str, layout: str, sizes: Mapping[str, int], **extra_fields: Value
) -> Problem:
    """Makes a convolution. Raises ValueError if its sizes are impossible."""
    if sizes["N"] == 0:
        raise UnsupportedCall("an empty convolution")
    filled = CONV.filled(sizes)
    _check("grouped_conv", filled)
    fields: dict[str, Value] = {name: filled[name] for name in CONV.fields}
    fields |= extra_fields
    return Problem(Kind("grouped_conv", variant, dtype, layout), tuple(fields.items()))


def transposed_convolution(
    variant: str, dtype: str, layout: str, sizes: Mapping[str, int], output_pads: Mapping[str, int]
) -> Problem:
    """Returns the equivalent plain convolution: forward and backward data change places.

    `sizes` describes the transposed convolution's input. `output_pads` is keyed by axis.
    """
    fields = dict(CONV.filled(sizes))
    for size, taps, axis in CONV_AXES:
        reach = fields[f"dilation_{axis}"] * (fields[taps] - 1) + 1 + output_pads.get(axis, 0)
        fields[size] = (fields[size] - 1) * fields[f"stride_{axis}"] + reach
        fields[size] -= 2 * fields[f"pad_{axis}"]
    fields["C"], fields["K"] = fields["K"], fields["C"]
    opposite = {"forward": "bwd_data", "bwd_data": "forward"}
    return convolution(opposite.get(variant, variant), dtype, layout, fields)


def _check(op_type: str, fields: Mapping[str, int]) -> None:
    if large := [name for name, value in fields.items() if abs(value) >= MAX_EXTENT]:
        raise ValueError(f"{large[0]} must be below 2^40")
    for is_wrong, reason in OPS[op_type].faults(fields):
        if is_wrong:
            raise ValueError(reason)
