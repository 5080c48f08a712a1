"""Turns columns of text into numbers and flags, as people and spreadsheets write them."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.values import MISSING, value_text
from kernel_pipeline.timings.frames import is_text, whole_numbers

TRUE = frozenset({"true", "1", "1.0", "1,0", "yes", "y", "t", "wahr", "vrai"})
FALSE = frozenset({"false", "0", "0.0", "0,0", "no", "n", "f", "falsch", "faux"})
# 1,234 is a thousand and more in one country, and one and a bit in the next.
_EITHER_WAY = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_NUMBER = r"(?i)[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)"
_GROUPED = r"[+-]?[1-9][0-9]{{0,2}}({0}[0-9]{{3}})+({1}[0-9]*)?"
# A number that has this decimal mark, or several of the other as its thousands separators.
_SHOWS_DECIMAL = {
    ",": r"(?i)[+-]?([0-9. ]*,[0-9]+(e[+-]?[0-9]+)?|[1-9][0-9]{0,2}(\.[0-9]{3}){2,})",
    ".": r"(?i)[+-]?([0-9, ]*\.[0-9]+(e[+-]?[0-9]+)?|[1-9][0-9]{0,2}(,[0-9]{3}){2,})",
}
_FROM_FULL_WIDTH = str.maketrans("０１２３４５６７８９．，", "0123456789.,")
_EVIDENCE_ROWS = 20_000


class DistinctText(NamedTuple):
    codes: np.ndarray
    """Each cell's position in `texts`."""
    texts: pd.Series


class CellNumbers(NamedTuple):
    values: np.ndarray
    """NaN where a cell has no number."""
    bad: np.ndarray
    """The cells that hold something other than a number or a gap."""


class CellFlags(NamedTuple):
    yes: np.ndarray
    no: np.ndarray
    bad: np.ndarray
    """The cells that hold something other than yes, no or a gap."""


class InferredColumn(NamedTuple):
    column: pd.Series
    bad: np.ndarray
    """The stray cells that are no number, in a column of numbers."""


def distinct_text(column: pd.Series) -> DistinctText:
    """Factorizes a column as text. A gap is the empty text."""
    codes, values = pd.factorize(column)
    text = pd.concat([pd.Series(values.astype("str")), pd.Series([""])], ignore_index=True)
    return DistinctText(np.where(codes < 0, len(values), codes), text)


def map_text(column: pd.Series, change: Callable[[str], str]) -> pd.Series:
    """Applies `change` to each cell, calling it once for each distinct text."""
    codes, texts = distinct_text(column)
    return pd.Series(pd.array([change(text) for text in texts], "str").take(codes))


def mention(columns: list[pd.Series], pattern: re.Pattern[str]) -> np.ndarray:
    """Masks the rows in which some column's text matches."""
    matches = np.zeros(len(columns[0]), bool)
    for column in filter(is_text, columns):
        codes, texts = distinct_text(column)
        matches |= np.array([bool(pattern.search(text)) for text in texts])[codes]
    return matches


def column_of(values: list[Any]) -> pd.Series:
    """Returns JSON values as a typed column, or as text where they are of mixed types."""
    try:
        typed = pa.array(values)
        if pa.types.is_nested(typed.type) or pa.types.is_null(typed.type):
            raise TypeError
        return typed.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)
    except (pa.ArrowException, TypeError, OverflowError):
        return pd.Series([None if value is None else str(value) for value in values], dtype="str")


def decimal_mark(
    figures: list[pd.Series],
    sizes: list[pd.Series],
    place_of: Callable[[int], str],
    advice: str,
    *,
    unclear: str = ",",
) -> str:
    """Finds a table's decimal mark, a point or a comma, or refuses the table with `advice`.

    `sizes` hold whole numbers. Where no cell decides, `unclear` has the marks that a figure such
    as 1,234 leaves in doubt.
    """
    of_figures, of_sizes = _with_marks(figures), _with_marks(sizes)
    cells = pd.concat([of_figures, of_sizes])
    if cells.empty:
        return "."
    sure = cells[~cells.str.fullmatch(_EITHER_WAY)]
    commas, points = (sure.str.fullmatch(pattern).sum() for pattern in _SHOWS_DECIMAL.values())
    sizes_in_doubt = of_sizes[of_sizes.str.fullmatch(_EITHER_WAY)]
    if not commas and not points:  # a size has no fraction, so 4.096 is thousands
        commas = sizes_in_doubt.str.contains(r"\.(?!000)").sum()
        points = sizes_in_doubt.str.contains(",", regex=False).sum()
    if commas > points:
        return ","
    doubts = [
        column[column.str.fullmatch(r"[1-9][0-9]{0,2}\.000")]
        for column in (_evidence(size) for size in sizes if is_text(size))
        if not points or column.str.isdigit().any()  # 32.000 beside 512 is no 32
    ]
    if unclear and not points:
        doubts.append(of_figures[of_figures.str.fullmatch(_EITHER_WAY.replace(".,", unclear))])
    for doubtful in filter(len, doubts):
        cell = doubtful.iloc[0]
        raise PipelineError(
            f"{place_of(doubtful.index[0])}{cell!r} may have a decimal"
            f" {'comma' if ',' in cell else 'point'} or a thousands separator; {advice}"
        )
    return "."


def _evidence(column: pd.Series) -> pd.Series:
    return column.iloc[:_EVIDENCE_ROWS].astype("str").fillna("")


def _with_marks(columns: list[pd.Series]) -> pd.Series:
    """Gathers the cells that have a point or a comma."""
    texts = (_evidence(column) for column in columns if is_text(column))
    return pd.concat([pd.Series([], dtype="str"), *(t[t.str.contains("[.,]")] for t in texts)])


def numbers(column: pd.Series, decimal: str = ".") -> CellNumbers:
    if not is_text(column):
        return CellNumbers(
            column.to_numpy(np.float64, na_value=np.nan), np.zeros(len(column), bool)
        )
    if decimal == "." and isinstance(column.dtype, pd.StringDtype):
        try:
            values = pc.cast(pa.array(column), pa.float64()).to_numpy(zero_copy_only=False)
            return CellNumbers(values, np.zeros(len(column), bool))
        except pa.ArrowInvalid:
            pass
    codes, text = distinct_text(column)
    text = text.str.strip().str.removeprefix("'").str.replace("−", "-")
    if text.str.contains("[０-９]").any():
        text = text.str.translate(_FROM_FULL_WIDTH)
    missing = text.str.lower().isin(MISSING).to_numpy()
    thousands = "[ \u00a0\u202f'’_" + ("." if decimal == "," else ",") + "]"
    grouped = text.str.fullmatch(_GROUPED.format(thousands, re.escape(decimal)))
    text = text.mask(grouped, text.str.replace(thousands, "", regex=True))
    if decimal == ",":
        text = text.str.replace(",", ".")
    readable = text.str.fullmatch(_NUMBER).to_numpy(bool)
    values = np.full(len(text), np.nan)
    values[readable] = pc.cast(pa.array(text[readable]), pa.float64()).to_numpy(False)
    return CellNumbers(values[codes], (~readable & ~missing)[codes])


def plain_integers(column: pd.Series) -> np.ndarray | None:
    """Reads a column of small integers quickly, or returns None if it holds anything else."""
    if not isinstance(column.dtype, pd.StringDtype) or column.hasnans:
        return None
    try:
        return pc.cast(pa.array(column), pa.int32()).to_numpy()
    except pa.ArrowInvalid:
        return None


def flags(column: pd.Series) -> CellFlags:
    if column.dtype == bool:
        return CellFlags(column.to_numpy(), ~column.to_numpy(), np.zeros(len(column), bool))
    codes, text = distinct_text(column)
    words = text.str.strip().str.lower()
    yes, no, gap = (words.isin(spellings).to_numpy() for spellings in (TRUE, FALSE, MISSING))
    return CellFlags(yes[codes], no[codes], (~yes & ~no & ~gap)[codes])


def inferred(column: pd.Series, decimal: str, kernels: int) -> InferredColumn:
    """Reads a column of unknown meaning as flags, numbers or text, and masks its bad cells."""
    none = np.zeros(len(column), bool)
    if column.dtype.kind == "f" and np.isinf(column).any():  # as it would be read from a CSV
        column = column.map(value_text, na_action="ignore").astype("str")
    if not is_text(column):
        return InferredColumn(column, none)
    if (integers := plain_integers(column)) is not None:
        return InferredColumn(pd.Series(whole_numbers(integers.astype(np.float64))), none)
    codes, text = distinct_text(column)
    words = text.str.lower()
    if words.isin(["true", "false", ""]).all():
        booleans = pd.array(words.map({"true": True, "false": False}), "boolean")
        return InferredColumn(pd.Series(booleans[codes]), none)
    values, bad = numbers(column, decimal)
    bad |= np.isinf(values)  # no model can take it for a size
    values = np.where(bad, np.nan, values)
    # A typo is in a row or two. A real word, such as "full" among window sizes, fills problems.
    share = bad.sum() / max(1, (bad | ~np.isnan(values)).sum())
    if share > 0.3 or (share >= 0.02 and bad.sum() >= max(kernels, 4)):
        return InferredColumn(
            pd.Series(pd.array(text.mask(text == ""), "str")[codes], dtype="category"), none
        )
    return InferredColumn(pd.Series(whole_numbers(values)), bad)
