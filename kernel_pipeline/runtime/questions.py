"""Reads a caller's problems for a model: the one reader behind the command line and Python."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from typing import Any

import numpy as np

from .columns import row_count, scalars_if_single, take
from .dtypes import blas_dtype, canonical_dtype
from .errors import NothingFits, PipelineError, some_of
from .names.aiter import is_of_other_table
from .names.hipblaslt import BINDING_FIELDS, CALL_FIELDS, is_call_column, question_columns
from .ops import DIRECTIONS, OPS, Op, canonical_direction
from .problems import Domain
from .spellings import ColumnMatch, changes_computation, match_columns
from .values import is_missing, parse_number, value_text

MAX_EXTENT = 2**40
_WORDS = {"true": 1.0, "false": 0.0}
_OTHER_OP = re.compile(r"softmax|\w*norm|(fused_)?moe|\w*pool\w*|reduce|elementwise|embedding")
_OUTPUT_TYPES = ("out_dtype", "outdtype")


class _MissingFields(PipelineError):
    """No column holds one of the model's fields."""


@dataclass(frozen=True)
class Question:
    """Problems as read for one model."""

    fields: dict[str, np.ndarray]
    """Typed columns of the valid problems."""
    rows: np.ndarray
    """The position of each valid problem in the input."""
    faults: dict[int, str]
    """Maps the position of each other problem to why it cannot be read."""
    notes: list[str]
    """What the caller should know of how the columns were read."""
    foreign: Collection[int] = ()
    """Positions of the faults that are well formed, but of an unseen computation."""

    def checked_fields(self, places: Sequence[str] = ("",)) -> dict[str, np.ndarray]:
        """Returns the fields, or raises for the first problem that has a fault."""
        self.check_is_readable(places)
        if self.faults:
            row = min(self.faults)
            raise NothingFits(places[row] + self.faults[row])
        return self.fields

    def check_is_readable(self, places: Sequence[str] = ("",)) -> None:
        if unread := [row for row in self.faults if row not in self.foreign]:
            raise PipelineError(places[min(unread)] + self.faults[min(unread)])


class ProblemReader:
    def __init__(
        self,
        domain: Domain,
        op: Op,
        key: Mapping[str, str | None],
        *,
        only_known: bool = False,
        is_blas: bool = False,
        family: str = "",
    ) -> None:
        """`key` has the parts of the model key that no question may contradict.

        A model answers `only_known` computations, whereas a sweep may time any. With `is_blas`, the
        problems are hipBLASLt's calls, in which a field that is left out is off.
        """
        self._only_known = only_known
        self._family = family
        self.is_blas = is_blas
        self.domain = domain
        self.op = op
        self.key = {part: value for part, value in key.items() if value}
        self._usual = {name: self._usual_value(name) for name in domain.names(op)}
        """Each field, with its value where the caller leaves it out."""
        self._match = lru_cache(maxsize=64)(self._matched)

    @property
    def words(self) -> list[str]:
        """Lists the column names by which a header can be recognised."""
        # A single letter of a title or a note is too easily taken for one.
        return [
            *self.domain.names(self.op),
            *(word for word in self.op.spellings if len(word) > 2),
        ]

    @property
    def needed(self) -> list[str]:
        """Lists the fields that have no default."""
        return [name for name, usual in self._usual.items() if usual is None]

    def read(self, columns: Mapping[str, Sequence[Any]], count: int) -> Question:
        """Reads `count` problems from columns of numbers or text.

        A fault in the columns raises. A fault in a problem costs only that problem.
        """
        if self.is_blas:
            columns = self._as_calls(columns, count)
        matched, notes = self._match(tuple(columns))
        if matched.spare:
            columns = self._with_gaps_filled(columns, matched)
        faults: dict[int, str] = {}
        for column, part in matched.key_parts.items():
            self._check_key(part, columns[column], faults)
        for row, variant in enumerate(map(_text, columns.get("variant", ()))):
            if self._is_of_other_table({"variant": variant.lower()}):
                faults.setdefault(row, f"its variant is {variant}, but this model's is not")
        fields = {name: self._field(name, matched, columns, count, faults) for name in self._usual}
        if matched.shared:
            shared = [name for name, column in matched.fields.items() if column in matched.shared]
            fields |= self.op.narrowed(fields, shared)
        for wrong, reason in self.op.faults(scalars_if_single(fields)):
            for row in () if wrong is np.False_ else np.flatnonzero(wrong).tolist():
                faults.setdefault(row, reason)
        foreign = self._other_computations(fields, {n: columns[n] for n in matched.unused})
        if not faults and not foreign:
            return Question(fields, np.arange(count), faults, notes)
        rows = np.delete(np.arange(count), list(foreign | faults))
        return Question(take(fields, rows), rows, foreign | faults, notes, foreign.keys() - faults)

    def read_one(self, problem: Mapping[str, Any]) -> Question:
        columns = {str(name): [value] for name, value in self._as_mapping(problem).items()}
        return self.read(columns, 1)

    def read_many(self, table: Any) -> Question:
        """Reads a list of problems, or a mapping of columns."""
        if hasattr(table, "items"):
            columns = {str(name): _as_column(column) for name, column in table.items()}
        else:
            rows = [self._as_mapping(row) for row in table]
            names = dict.fromkeys(name for row in rows for name in row)
            columns = {str(name): [row.get(name) for row in rows] for name in names}
        if not columns:
            fields = {name: np.empty(0) for name in self.domain.names(self.op)}
            return Question(fields, np.empty(0, int), {}, [])
        count = row_count(columns)
        if any(len(column) != count for column in columns.values()):
            raise PipelineError("the columns of the problems differ in length")
        return self.read(columns, count)

    def not_a_mapping(self, problem: object) -> PipelineError:
        """Returns the error that shows the form which a problem should have."""
        needed = self.needed
        values: Sequence[object] = "…" * len(needed)
        if isinstance(problem, tuple | list) and len(problem) == len(needed):
            values = problem
        example = ", ".join(f"{n!r}: {value}" for n, value in zip(needed, values, strict=True))
        return PipelineError(f"a problem is a mapping such as {{{example}}}, not {problem!r}")

    def _as_mapping(self, problem: Any) -> Mapping[str, Any]:
        if not hasattr(problem, "items"):
            raise self.not_a_mapping(problem)
        return problem

    def _usual_value(self, name: str) -> float | str | None:
        usual = self.domain.usual(name, self.op)
        if not (self.is_blas and name in CALL_FIELDS) or name in self.domain.optional:
            return usual
        off = "" if name in self.domain.levels else 0.0
        return off if name in BINDING_FIELDS or usual is None else usual

    def _as_calls(
        self, columns: Mapping[str, Sequence[Any]], count: int
    ) -> dict[str, Sequence[Any]]:
        """Turns the columns that describe a hipBLASLt call into its fields."""
        call_columns = self._call_columns(columns)
        texts = {name: [_text(cell) for cell in columns[name]] for name in call_columns}
        fields = question_columns(texts, count, self.key.get("dtype", ""), self.domain)
        return {name: cells for name, cells in columns.items() if name not in call_columns} | fields

    def _call_columns(self, columns: Collection[str]) -> list[str]:
        # A table of the user's own may have made a field of one of the library's columns.
        taken = {*self.domain.names(self.op)} - CALL_FIELDS.keys()
        return [name for name in columns if is_call_column(name) and name not in taken]

    def _with_gaps_filled(
        self, columns: Mapping[str, Sequence[Any]], matched: ColumnMatch
    ) -> dict[str, list[Any]]:
        """Puts a cell such as `stride` into an empty `stride_h`, as where lists were joined."""
        filled = {column: list(cells) for column, cells in columns.items()}
        for column, names in matched.spare.items():
            for back, name in enumerate(reversed(names)):
                target = filled.get(matched.fields.get(name, ""), [])
                for row in (row for row, cell in enumerate(target) if not _text(cell)):
                    cell = columns[column][row]
                    filled[column][row] = "" if column in matched.unused else cell
                    target[row] = (
                        _on_axis(cell, back) if len(names) > 1 and self.op.has_axes else cell
                    )
        return filled

    def can_read(self, columns: Sequence[str], parts: Mapping[str, str]) -> bool:
        """Returns whether problems with these columns and parts of a key are for its model."""
        if self._is_of_other_table(parts) or any(
            _contradicts(p, parts[p], expected) for p, expected in self.key.items() if parts.get(p)
        ):
            return False
        try:
            self._match(tuple(columns))
        except _MissingFields:
            return False
        return True

    def _is_of_other_table(self, parts: Mapping[str, str]) -> bool:
        return self._only_known and is_of_other_table(parts, self.key, self._family)

    def _matched(self, columns: tuple[str, ...]) -> tuple[ColumnMatch, list[str]]:
        names = self.domain.names(self.op)
        # `swizzle_b` is no slip of the keys for `swizzle_a`.
        others = [n for n in self._call_columns(columns) if n not in names] if self.is_blas else []
        rest = [name for name in columns if name not in others]
        matched = match_columns(rest, names, self.op, list(self.key))
        ignored = ", ".join(matched.unused)
        matched.unused += others
        needed = self.needed
        if missing := [name for name in needed if name not in matched.fields]:
            raise _MissingFields(
                f"the problem lacks {some_of(missing, 20)}; this model needs {some_of(needed, 30)}"
            )
        if not ignored:
            return matched, []
        defaults = [
            f"{name}={value_text(value)}"
            for name, value in self._usual.items()
            if name not in matched.fields and value != "" and not is_missing(value)
        ]
        taken = f". It takes {some_of(defaults, 20)} by default" if defaults else ""
        return matched, [f"the model does not use {ignored}{taken}"]

    def _field(
        self,
        name: str,
        matched: ColumnMatch,
        columns: Mapping[str, Sequence[Any]],
        count: int,
        faults: dict[int, str],
    ) -> np.ndarray:
        column = matched.fields.get(name)
        usual = self._usual[name]
        if name in self.domain.levels:
            texts = [""] * count if column is None else columns[column]
            return np.array([self._level(name, text) or usual or "" for text in texts], object)
        if column is None:
            return np.array([usual], np.float64).repeat(count)
        values = columns[column]
        if column in matched.shared and self.op.has_axes:
            back = matched.shared[column][::-1].index(name)
            values = [_on_axis(value, back) for value in values]
        numbers = _numbers(column, values, usual, name in self.op.fields, faults)
        # A switch that the timings name only where it is on.
        is_switch = name in self.domain.optional and self.domain.bounds[name] == (1, 1)
        return np.where(numbers == 0, np.nan, numbers) if is_switch else numbers

    def _level(self, name: str, value: Any) -> str:
        """Spells a text field's value as the timings do. They name only an unusual output type."""
        level = self.domain.level(name, value)
        if name not in _OUTPUT_TYPES or level in self.domain.levels[name]:
            return level
        dtype = blas_dtype(level)
        if dtype in self.domain.levels[name]:
            return dtype
        return "" if dtype == self.key.get("dtype") and name in self.domain.optional else level

    def _other_computations(
        self, fields: Mapping[str, np.ndarray], unused: Mapping[str, Sequence[Any]]
    ) -> dict[int, str]:
        """Maps the position of each problem of an unseen computation to the reason."""
        reasons: dict[int, str] = {}
        if not self._only_known:
            return reasons

        def note(name: str, values: Any, rows: Any, known: str) -> None:
            for row in np.flatnonzero(rows).tolist():
                shown = value_text(values[row])[:40] or "empty"
                reasons.setdefault(row, f"its {name} is {shown}, but the model {known}")

        for name, levels in self.domain.levels.items():
            seen = {*levels, ""} if name in self.domain.optional else set(levels)
            unseen = [text not in seen for text in fields[name].tolist()]
            note(name, fields[name], unseen, f"knows only {some_of(levels) or 'none'}")
        for name, rows in self.domain.unseen_switches(scalars_if_single(fields)).items():
            if rows is not np.False_:
                note(name, fields[name], rows, f"was trained on no such {name}")
        for name, values in unused.items():
            texts = [_text(value) for value in values]
            other = {text for text in set(texts) if changes_computation(name, text, self.key)}
            if self.is_blas and name in BINDING_FIELDS and name not in _OUTPUT_TYPES:
                other = set(texts) - {""}
            note(name, texts, [text in other for text in texts], f"was trained on no such {name}")
        return reasons

    def _check_key(self, part: str, values: Sequence[Any], faults: dict[int, str]) -> None:
        expected = self.key[part]
        texts = [_text(value) for value in values]
        wrong = {text for text in set(texts) if text and _contradicts(part, text, expected)}
        for row, text in enumerate(texts):
            if text in wrong:
                faults.setdefault(row, f"its {part} is {text[:40]}, but this model's is {expected}")


def _contradicts(part: str, word: str, expected: str) -> bool:
    word = word.lower()
    if part == "dtype":
        # rocBLAS writes f16_r. Of a mixed pair such as fp8_bf8, the first is A's.
        return canonical_dtype(word.removesuffix("_r")) not in (
            expected,
            expected.partition("_")[0],
        )
    if part == "layout":
        # NHWC is NHWGC with one group, and a convolution's other two layouts follow from it.
        return word.partition("_")[0].replace("g", "") != expected.partition("_")[0].replace(
            "g", ""
        )
    # These columns often mean something else, so only a word that we know can contradict.
    if part == "variant":
        return expected in DIRECTIONS and canonical_direction(word) in set(DIRECTIONS) - {expected}
    is_other = OPS.get(word, OPS.get(expected)) is not OPS.get(expected) or _OTHER_OP.fullmatch(
        word
    )
    return expected in OPS and bool(is_other)


def _as_column(values: Any) -> Any:
    if isinstance(values, str) or not hasattr(values, "__len__"):
        raise PipelineError(f"a column of problems is a list of values, not {values!r}")
    return values.to_numpy() if hasattr(values, "to_numpy") else values


def _text(value: Any) -> str:
    return (
        "" if is_missing(value) else str(value.value if isinstance(value, Enum) else value).strip()
    )


def _on_axis(value: Any, back: int) -> Any:
    """Takes one axis of `2`, `2x1` or `(2, 1)`, counted from the last. Other text stays as is."""
    sides = re.split(r"\s*[x×,]\s*|\s+", _text(value).strip("()[], "))
    if len(sides) > 3 or not all(side.isdigit() for side in sides):
        return value
    return sides[0] if len(sides) == 1 else sides[-1 - back] if back < len(sides) else ""


def _numbers(
    name: str, cells: Sequence[Any], usual: Any, integers_only: bool, faults: dict[int, str]
) -> np.ndarray:
    """Reads a column of numbers. A bad cell goes into `faults`, and reads as 1."""
    if len(cells) == 1 and type(only := next(iter(cells))) is int and abs(only) < MAX_EXTENT:
        return np.array([only], np.float64)  # the usual question, which needs none of the checks
    try:
        values = np.array(cells, np.float64).reshape(len(cells))
    except (TypeError, ValueError, OverflowError):
        values = np.array([_number(_text(value)) for value in cells], np.float64)
    invalid = np.isinf(values)
    gaps = np.isnan(values) & ~invalid
    values = np.where(gaps, usual or 0, values)
    invalid = invalid | (gaps & (usual is None))
    if integers_only:
        invalid |= (values != np.floor(values)) | (np.abs(values) >= MAX_EXTENT)
    for row in np.flatnonzero(invalid).tolist():
        cell = _text(cells[row])[:40]
        kind = "a whole number below 2^40" if integers_only else "a number"
        faults.setdefault(
            row, f"{name} must be {kind}, not {cell!r}" if cell else f"{name} is empty"
        )
    return np.where(invalid, 1, values)


@lru_cache(maxsize=4096)
def _number(text: str) -> float:
    """Reads a cell that numpy could not. What is no number reads as infinite."""
    try:
        return _WORDS[text.lower()] if text.lower() in _WORDS else parse_number(text)
    except ValueError:
        return np.inf
