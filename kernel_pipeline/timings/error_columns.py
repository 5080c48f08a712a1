"""Reads a column of numerical errors, such as `max_rel`, and finds the wrong results in it.

A sidecar or a library may give the limit. Otherwise it follows from what the column measures, the
data type, and the errors of the other kernels. Where none is clear, the file is refused.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from kernel_pipeline.runtime import column_names
from kernel_pipeline.runtime.column_names import ErrorForm
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.timings import cells
from kernel_pipeline.timings.faults import (
    ANY_FAULT,
    FAILED,
    NO_ERROR,
    NO_TIMING,
    UNCHECKED,
    WRONG_RESULT,
    reasons_in,
)
from kernel_pipeline.timings.frames import group_codes
from kernel_pipeline.timings.raw import FILE_ERROR, ErrorColumn, RawTable, ReadRequest
from kernel_pipeline.timings.sidecar import sidecar_advice

_SHARE_LIMIT = 0.05
_RELATIVE_LIMIT = 0.05
# Rounding to 8 or 4 bits alone gives larger errors.
_NARROW_LIMITS = (
    (re.compile(r"(?i)(fp|float|bf|int|(?<![a-z])[fi])8(?![0-9])|e4m3|e5m2|a8w8|w8a"), 0.25),
    (re.compile(r"(?i)(fp|float|int|(?<![a-z])[fi])[46](?![0-9])|e2m1|a[0-9]+w4|w4a"), 0.5),
)
_NO_DIGIT_RIGHT = 0.9
"""An output of zeros has a relative error of 1."""
_NEGLIGIBLE = 0.2
"""Below this share of the relative limit, an error is rounding, however exact the others are."""
_BESIDE_EXACT = 0.25
"""The largest absolute error that is rounding where most kernels have none."""
# Multiples of the usual error. Another order of summation stays below the first.
_UNUSUAL = 15
_FAR_OUT = 50
_FEW = 0.01
_FP16_ULP = 2.0**-10


class _Judgement(NamedTuple):
    wrong: np.ndarray
    doubtful: np.ndarray
    """Too large to pass, but not set apart from the usual errors."""
    reason: str
    limit: float
    """A limit to offer in a refusal."""


@dataclass(frozen=True)
class _FiniteErrors:
    """One column's finite errors, with NaN in the other rows."""

    values: np.ndarray
    problem: np.ndarray
    relative_limit: np.ndarray

    def usual(self, among: np.ndarray | bool = True, quantile: float = 0.5) -> np.ndarray:
        """Returns for each row a quantile of its problem's errors; NaN where there are none."""
        groups = pd.Series(np.where(among, self.values, np.nan)).groupby(self.problem)
        return groups.quantile(quantile, interpolation="lower").to_numpy()[self.problem]


def read_errors(table: RawTable, name: str, limit: str | None) -> None:
    """Reads a column of errors for `mark_large_errors`. A word in the column is a failure."""
    column = table.rows[name]
    codes, text = cells.distinct_text(column)
    words = text.str.strip().str.lower()
    in_percent = words.str.endswith("%").to_numpy(bool)
    words = words.str.removesuffix("%").str.rstrip()
    values, is_word = cells.numbers(words, table.decimal)
    is_nan = words.str.fullmatch(r"[+-]?nan(\(ind\))?").to_numpy(bool)
    is_word &= ~is_nan & ~(words.isin(NO_ERROR) | words.str.contains(UNCHECKED)).to_numpy(bool)
    messages = column.where(is_word[codes])
    if is_word.any():
        failure = r"[^\W\d_]{2}" if name == FILE_ERROR else ANY_FAULT
        table.faults.adopt(reasons_in(messages, failure))
        table.mark_bad_cells(is_word[codes], name, column, "a number")
    form = column_names.error_form(name)
    if form == "error" and set(values[values < 0]) == {-1}:  # a placeholder for no check
        values = np.where(values < 0, np.nan, values)

    measure = column_names.error_measure(name, maybe=True) or "unknown"
    suffix = "%" * bool(in_percent.any())
    is_named_percent = bool(re.search(r"%|pct|percent", name.lower()))
    if form == "similarity" and (values > 50).any() and not (values > 100.5).any():
        is_named_percent = True
    scale = 0.01 if suffix or is_named_percent else 1.0
    if scale != 1 and measure != "relative":
        measure = "share"
    elif limit is None and "ulp" in name.lower():
        scale = _FP16_ULP
    values = values * np.where(in_percent, 0.01, 1 if suffix and not is_named_percent else scale)
    bound = np.nan
    if limit is not None:
        if suffix and not limit.endswith("%"):
            raise PipelineError(
                f"column {name} holds percentages, so write wrong_result.limit as one, such as 5%"
            )
        bound = cells.numbers(pd.Series([limit.removesuffix("%")], dtype="str")).values[0]
        if np.isnan(bound):
            raise PipelineError(f"wrong_result.limit: {limit!r} is not a number")
        bound *= 0.01 if limit.endswith("%") else scale
        if form == "similarity" and bound < 0.5:  # nobody asks so little, so `accuracy` is an error
            form = "error"
        bound = float(_as_errors(np.array(bound), form))
    errors = _as_errors(values, form)[codes]
    is_blank = (words == "").to_numpy(bool)[codes]
    table.error_columns.append(
        ErrorColumn(
            name, measure, errors, is_nan[codes], is_blank, form, scale, suffix, limit, bound
        )
    )


def _as_errors(values: np.ndarray, form: ErrorForm) -> np.ndarray:
    if form == "decibels":
        with np.errstate(over="ignore"):
            return np.power(10.0, -values / 20)
    return np.abs(1 - values if form == "similarity" else values)


def holds_errors(table: RawTable, name: str) -> bool:
    """Whether a column holds numerical errors, rather than messages, flags or error codes."""
    measure = column_names.error_measure(name)
    if measure is None or table.rows[name].dtype.kind == "b":
        return False
    may_be_flags = column_names.verdict(name) == "wrong"
    if measure != "unknown" and not may_be_flags:
        return True
    text = cells.distinct_text(table.rows[name]).texts.str.strip()
    values = cells.numbers(text.str.removesuffix("%"), table.decimal).values
    known = values[~np.isnan(values)]
    if text.str.endswith("%").to_numpy(bool)[~np.isnan(values)].any():
        return True
    if may_be_flags:
        return not np.isin(known, (0, 1)).all()
    # Whole numbers are codes, except for an error of 1.0 beside exact results.
    is_one = text.str.fullmatch(r"1[.,]0+").any() and np.isin(known, (0, 1)).all()
    return bool(is_one or (known != np.round(known)).any() or np.isinf(known).any())


def mark_large_errors(table: RawTable, kernels: pd.DataFrame, request: ReadRequest) -> None:
    """Judges each column of errors. `kernels` has each row's kernel name and data type."""
    rows = table.rows
    traits = pd.concat([kernels, rows[table.problem_columns]], axis=1)
    problem = group_codes(traits, [name for name in traits if name != "kernel_name"])
    relative_limit = np.full(len(rows), _RELATIVE_LIMIT)
    for narrow, limit in _NARROW_LIMITS:
        is_narrow = cells.mention([column for _, column in traits.items()], narrow)
        relative_limit[is_narrow | bool(narrow.search(request.sidecar.compute_dtype or ""))] = limit
    # A limit that was given comes first, since it may answer for the other columns.
    for column in (column for column in table.error_columns if column.limit is not None):
        values, is_nan = _of_runs(table, column, problem)
        is_over = values > column.bound
        reason = f"{column.name} is {'above' if column.form == 'error' else 'below'} {column.limit}"
        table.faults.overrule(is_over | is_nan, WRONG_RESULT, reason)
        table.note_check(values <= column.bound)
    passed = table.passed.copy()
    for column in (column for column in table.error_columns if column.limit is None):
        values, is_nan = _of_runs(table, column, problem)
        _judge(
            table, column, _FiniteErrors(values, problem, relative_limit), is_nan, passed, request
        )


def _of_runs(
    table: RawTable, column: ErrorColumn, problem: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the finite errors of the kernels that ran, and a mask of the NaN and infinite."""
    rows = table.rows
    timing = rows["latency_ms" if "latency_ms" in rows else "tflops"].to_numpy(np.float64)
    is_timed = np.isfinite(timing) & (timing > 0) & table.faults.clean
    is_finite = np.isfinite(column.values)
    is_nan = column.is_nan | np.isinf(column.values)
    # A gap stands for both a NaN output and no check. The problem's other rows decide.
    if "verified" not in rows:
        is_checked = 2 * np.bincount(problem, is_timed & is_finite) >= np.bincount(
            problem, is_timed
        )
        is_nan = is_nan | (column.is_blank & is_checked[problem])
    # For a kernel that did not run, tuners write an error of 100%, or NaN.
    has_no_time = ~(np.isfinite(timing) & (timing > 0))
    has_run = ~(has_no_time & ((column.values == 1) | ~is_finite))
    has_run &= table.faults.clean | table.faults.of_kind(FAILED, NO_TIMING, WRONG_RESULT)
    return np.where(has_run & is_finite, column.values, np.nan), is_nan & has_run


def _judge(
    table: RawTable,
    column: ErrorColumn,
    errors: _FiniteErrors,
    is_nan: np.ndarray,
    passed: np.ndarray,
    request: ReadRequest,
) -> None:
    is_finite = np.isfinite(errors.values)
    is_open = (is_finite | is_nan) & ~table.faults.of_kind(WRONG_RESULT)
    if "verified" in table.rows:  # whoever wrote that column knew the limit
        is_open &= table.faults.clean & ~passed
    if not is_open.any():
        table.note_check(is_open)
        return
    judgement = _JUDGES[column.measure](errors)
    doubtful = judgement.doubtful
    if not (is_finite & ~judgement.wrong & ~doubtful).any():
        doubtful = is_finite | is_nan  # the reference may be at fault
    is_clear = doubtful.sum() <= _FEW * is_finite.sum()
    doubtful = doubtful & is_open & ~passed
    if not is_clear and doubtful.any():
        raise PipelineError(_why_unclear(table, column, errors, doubtful, judgement.limit, request))
    if is_clear:
        wrong = (judgement.wrong & is_open) | doubtful
        reason = judgement.reason if column.form == "error" else "is too low"
        table.faults.overrule(wrong, WRONG_RESULT, f"{column.name} {reason}")
    table.faults.overrule(is_nan & is_open, WRONG_RESULT, f"{column.name} is not finite")
    table.note_check(is_finite & is_clear)


def _by_share(errors: _FiniteErrors) -> _Judgement:
    wrong = errors.values > _SHARE_LIMIT
    return _Judgement(wrong, np.zeros_like(wrong), f"is above {_SHARE_LIMIT:.0%}", _SHARE_LIMIT)


def _by_count(errors: _FiniteErrors) -> _Judgement:
    """One element out of tolerance is wrong, unless nearly every kernel has some."""
    some = errors.values > 0
    is_usual = some.sum() > (errors.values == 0).sum()
    return _Judgement(some & ~is_usual, some & is_usual, "is above 0", 0)


def _by_relative_error(errors: _FiniteErrors) -> _Judgement:
    values, limit = errors.values, errors.relative_limit
    is_within = values <= limit
    usual = errors.usual(is_within)
    if is_within.any():
        usual = np.where(np.isnan(usual), np.median(values[is_within]), usual)
    wrong = (values > limit) & ((values >= _UNUSUAL * usual) | (values >= _NO_DIGIT_RIGHT))
    wrong |= (values > _NEGLIGIBLE * limit) & (usual > 0) & (values >= _FAR_OUT * usual)
    return _Judgement(wrong, (values > limit) & ~wrong, "is too large", limit.max())


def _by_absolute_error(errors: _FiniteErrors) -> _Judgement:
    """Compares within a problem, since an absolute error grows with the sizes."""
    values = errors.values
    is_finite = np.isfinite(values)
    overall = np.median(values[is_finite]) if is_finite.any() else 0.0
    usual = errors.usual()
    is_alone = np.bincount(errors.problem, is_finite)[errors.problem] == 1
    is_large = values > _NEGLIGIBLE * errors.relative_limit
    wrong = is_large & (usual > 0) & (values >= _FAR_OUT * usual)
    doubtful = np.select(
        [is_alone, usual == 0],
        [values > max(_UNUSUAL * _FAR_OUT * overall, _BESIDE_EXACT), values > _BESIDE_EXACT],
        # Where most kernels are far above a few, either those few are more exact or the rest wrong.
        (values >= _UNUSUAL * usual)
        | (np.minimum(values, usual) >= 2 * _FAR_OUT * errors.usual(values > 0, 0)),
    )
    doubtful &= is_large & ~wrong
    limit = values[doubtful].min() / 2 if doubtful.any() else _RELATIVE_LIMIT
    return _Judgement(wrong, doubtful, "is far above the other kernels'", limit)


def _by_either_error(errors: _FiniteErrors) -> _Judgement:
    """Judges errors that may be absolute or relative, and doubts where the two would differ."""
    judgement = _by_absolute_error(errors)
    is_finite = np.isfinite(errors.values)
    if 2 * (errors.values > errors.relative_limit).sum() > is_finite.sum():
        return judgement._replace(doubtful=is_finite, limit=errors.relative_limit.max())
    wrong = judgement.wrong | ((errors.usual() == 0) & (errors.values >= _NO_DIGIT_RIGHT))
    return judgement._replace(wrong=wrong, doubtful=judgement.doubtful & ~wrong)


_JUDGES = {
    "share": _by_share,
    "count": _by_count,
    "relative": _by_relative_error,
    "absolute": _by_absolute_error,
    "unknown": _by_either_error,
}


def _why_unclear(
    table: RawTable,
    column: ErrorColumn,
    errors: _FiniteErrors,
    doubtful: np.ndarray,
    limit: float,
    request: ReadRequest,
) -> str:
    row = int(doubtful.argmax())
    cell = table.rows[column.key].iloc[row]
    finite = errors.values[np.isfinite(errors.values)]
    span = (
        f" from {column.spell(finite.min())} to {column.spell(finite.max())}" if len(finite) else ""
    )
    return sidecar_advice(
        f"column {column.name} holds errors{span}, and it is not clear which are wrong results,"
        f" such as {cell} in {table.where(row)}. If it does not check outputs, list it under"
        " `ignore`. Otherwise give your own limit",
        request.name,
        {"wrong_result": {"column": column.name, "limit": column.spell(float(f"{limit:.1g}"))}},
    )
