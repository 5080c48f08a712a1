"""Reads the columns in which a file says that a run failed, or how its output was checked."""

import re
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from kernel_pipeline.runtime import column_names
from kernel_pipeline.runtime.column_names import KNOWN, VerdictKind, letters, plain
from kernel_pipeline.timings import cells
from kernel_pipeline.timings.column_roles import split_by_column
from kernel_pipeline.timings.columns import locate
from kernel_pipeline.timings.error_columns import holds_errors, read_errors
from kernel_pipeline.timings.faults import (
    ANY_FAULT,
    ENDED,
    FAILED,
    GOOD,
    PASS_OR_FAIL,
    PASSED,
    UNCHECKED,
    WRONG_RESULT,
    kinds,
    reasons_in,
)
from kernel_pipeline.timings.frames import group_codes, is_text, whole_numbers
from kernel_pipeline.timings.raw import FILE_ERROR, RawTable
from kernel_pipeline.timings.sidecar import Sidecar, WrongResult
from kernel_pipeline.timings.training_set import NEARLY_ALL

AITER_LIMIT = "5%"
"""That of its GEMM tuners, on the share of wrong elements."""
# An output that is not all zeros may still be wrong.
_ONLY_ZEROS = r"non_zero=0$|all zeros$"
# The answer that means a fault, and which fault.
_VERDICTS: dict[VerdictKind, tuple[bool, str]] = {
    "right": (False, WRONG_RESULT),
    "wrong": (True, WRONG_RESULT),
    "ran": (False, FAILED),
    "failed": (True, FAILED),
}
# These may as well be fields, as `pass` is with fwd and bwd, so their cells must decide.
_MAYBE_VERDICTS = ("pass", "check", "verify", "result", "outcome", "state", "match", "accuracy")
# PASS under such a name says nothing of the output.
_OF_A_STEP = re.compile(r"(?i)compil|build|launch|exec|(?<![a-z])run|exit|perf|timing")


def read_checks(
    table: RawTable, rules: Mapping[str, list[WrongResult]], free: list[str]
) -> list[str]:
    """Reads all that a table says of failures and wrong results, and lists the columns that did.

    `rules` are for the columns that a sidecar or a library names. `free` columns have no role yet.
    """
    rows = table.rows
    if "error" in rows and FILE_ERROR not in rows and holds_errors(table, "error"):
        rows[FILE_ERROR] = rows.pop("error")
        free = [*free, FILE_ERROR]
    for name, column_rules in rules.items():
        for rule in column_rules:
            _mark_words(table, name, rule)
            if rule.limit is not None:
                read_errors(table, name, rule.limit)
    free = [name for name in free if name in rows and name not in rules and name != "error"]
    errors = [name for name in free if holds_errors(table, name)]
    verdicts = _mark_verdicts(table, [name for name in free if name not in errors])
    mark_reported_failures(table)
    for name in () if _has_all_verdicts(table) else errors:
        # Under `verified`, another limit may have been applied already.
        is_aiters = letters(name) == "errratio" and "verified" not in rows
        read_errors(table, name, AITER_LIMIT if is_aiters else None)
    return [*rules, *errors, *verdicts]


def read_doubtful_checks(table: RawTable, free: list[str]) -> None:
    """Reads the checks whose names a field could have too, such as `diff` or `equal`.

    A check differs among the kernels of one problem. A field has the kernels timed again.
    """
    rows = table.rows
    settled = {*table.kernel_columns, *(column.key for column in table.error_columns)}
    names = [
        name
        for name in free
        if name in rows and name not in settled
        if column_names.verdict(name, maybe=True) or column_names.error_measure(name, maybe=True)
    ]
    if not names:
        return
    # A note with a value of its own in most rows would hide which rows share a problem.
    fields = [
        n for n in table.problem_columns if n not in names and 2 * rows[n].nunique() <= len(rows)
    ]
    for name in (name for name in names if fields and _differs_by_kernel(rows, name, fields)):
        yes, no, is_other = cells.flags(rows[name])
        # Forward and backward have kernels of their own, so `pass` may split them evenly.
        may_be_field = plain(name) in _MAYBE_VERDICTS and no.sum() >= yes.sum()
        verdict = column_names.verdict(name, maybe=True)
        if column_names.error_measure(name, maybe=True) and _holds_figures(table, name):
            if not _has_all_verdicts(table):
                read_errors(table, name, None)
        elif verdict and not is_other.any() and not may_be_field:
            _mark_verdict(table, name, verdict)
        else:
            continue
        _take_out_of_problem(table, [name])


def _differs_by_kernel(rows: pd.DataFrame, name: str, fields: list[str]) -> bool:
    codes = (group_codes(rows, names) for names in (fields, [name], ["kernel_name"]))
    return not split_by_column(*codes).times_kernels_again


def _holds_figures(table: RawTable, name: str) -> bool:
    """Whether a column holds numbers, rather than words or flags."""
    values, is_word = cells.numbers(table.rows[name], table.decimal)
    words = cells.distinct_text(table.rows[name]).texts.str.lower()
    is_flag = words.isin(["0", "1", "true", "false", ""])
    return bool(np.isfinite(values).sum() > is_word.sum() and not is_flag.all())


def _has_all_verdicts(table: RawTable) -> bool:
    return "verified" in table.rows and not (table.faults.clean & ~table.passed).any()


def _take_out_of_problem(table: RawTable, names: Collection[str]) -> None:
    table.problem_columns = [name for name in table.problem_columns if name not in names]
    table.doubtful_columns = [name for name in table.doubtful_columns if name not in names]


def read_added_checks(table: RawTable, sidecar: Sidecar) -> None:
    """Reads the checks of a format with fixed columns, to which a user may have added some."""
    names = list(table.rows)
    rules: dict[str, list[WrongResult]] = {}
    for rule in sidecar.wrong_results:
        for name in filter(None, (locate(wanted, names) for wanted in rule.columns)):
            rules.setdefault(FILE_ERROR if name == "error" else name, []).append(rule)
    if FILE_ERROR in rules and "error" in names:
        table.rows[FILE_ERROR] = table.rows.pop("error")
    added = [name for name in table.rows if name not in KNOWN and holds_verdicts(table.rows[name])]
    checks = [name for name in names if is_check(name) or name in added]
    _take_out_of_problem(table, added)
    for name in filter(None, (locate(wanted, names) for wanted in sidecar.ignore or ())):
        if name in checks and name in table.rows:
            del table.rows[name]
    read_checks(table, rules, checks)


def is_check(name: str) -> bool:
    """Whether a column's name is that of a verdict or of an error."""
    return name == "verified" or bool(
        column_names.verdict(name) or column_names.error_measure(name)
    )


def holds_verdicts(column: pd.Series) -> bool:
    """Whether a column is one of words such as PASS and FAIL, whatever its name."""
    if not is_text(column) or cells.plain_integers(column) is not None:
        return False
    if isinstance(column.dtype, pd.CategoricalDtype):  # its few words may already rule it out
        words = column.cat.categories.astype("str").str.strip().str.lower()
        if not words.str.fullmatch(PASS_OR_FAIL).any():
            return False
    codes, text = cells.distinct_text(column)
    words = text.str.strip().str.lower()
    is_plain = words.str.fullmatch(PASS_OR_FAIL).to_numpy(bool)
    if not is_plain.any():
        return False
    is_verdict = is_plain | words.str.contains(f"{ANY_FAULT}|{UNCHECKED}").to_numpy(bool)
    is_filled = ~words.isin(cells.MISSING).to_numpy()[codes]
    has_both = words.str.match("pass|ok|success").any() and words.str.match("fail").any()
    return bool(is_verdict[codes][is_filled].mean() >= (0.5 if has_both else NEARLY_ALL))


def mark_reported_failures(table: RawTable) -> None:
    rows = table.rows
    valid = failed = np.zeros(len(rows), bool)
    if "is_valid" in rows:
        valid, failed, _ = table.flags("is_valid")
        del rows["is_valid"]
    reasons = reasons_in(rows.pop("error"), only_if=None).mask(valid) if "error" in rows else None
    if "verified" in rows:
        yes, no, _ = table.flags("verified")
        if reasons is not None:  # they may say what was wrong
            table.faults.adopt(reasons.where(no & (kinds(reasons) == WRONG_RESULT)))
        table.faults.mark(no, WRONG_RESULT, "verified=False")
        table.note_check(yes)
    if reasons is not None:
        table.faults.adopt(reasons)
    if "status" in rows:
        codes, words = _verdict_words(rows["status"])
        table.passed |= words.isin(PASSED).to_numpy()[codes]
        table.has_check |= words.str.contains(UNCHECKED).to_numpy(bool)[codes]
        table.faults.adopt(reasons_in(rows["status"], f"{ANY_FAULT}|^false$").mask(valid))
        _mark_unknown_words(table, "status", ~valid & ~failed)
    table.faults.mark(failed, FAILED, "marked failed in the file")

    if "non_zero" in rows:
        counts = table.numbers("non_zero")
        table.faults.mark(counts == 0, WRONG_RESULT, "non_zero=0")
        rows["non_zero"] = whole_numbers(counts)


def complains_of_outputs(table: RawTable) -> bool:
    """Whether the table has a wrong result that only a comparison of outputs can find."""
    reasons = pd.Series(table.faults.column().remove_unused_categories().categories)
    return bool((reasons.str.startswith(WRONG_RESULT) & ~reasons.str.contains(_ONLY_ZEROS)).any())


def verified_column(table: RawTable, *, file_complains: bool) -> pd.arrays.BooleanArray | None:
    """Returns True where a valid row's output was checked, False where it was wrong, else NA.

    Many tools print only complaints. A file that holds one has checked its other rows too, unless
    it says otherwise of them. A file with no sign of a check gets no column.
    """
    is_right = table.faults.clean & (table.passed | (file_complains & ~table.has_check))
    if not (is_right.any() or file_complains or "verified" in table.rows):
        return None
    return pd.arrays.BooleanArray(is_right, ~is_right & ~table.faults.of_kind(WRONG_RESULT))


def _mark_verdicts(table: RawTable, names: Collection[str]) -> list[str]:
    """Marks the rows that columns such as `correct` speak against, and lists those columns."""
    verdict_columns = []
    for name in names:
        verdict = column_names.verdict(name)
        column = table.rows[name]
        if verdict is None and plain(name) in _MAYBE_VERDICTS:
            codes, words = _verdict_words(column)
            is_verdict = words.isin([*GOOD, "true", "false"]) | words.str.contains(ANY_FAULT)
            verdict = "right" if is_verdict.to_numpy(bool)[codes].mean() > 0.5 else None
        if verdict is None and holds_verdicts(column):
            verdict = "ran" if _OF_A_STEP.search(name) else "right"
        if verdict:
            _mark_verdict(table, name, verdict)
            verdict_columns.append(name)
    return verdict_columns


def _mark_verdict(table: RawTable, name: str, verdict: VerdictKind) -> None:
    column = table.rows[name]
    answer, kind = _VERDICTS[verdict]
    codes, words = _verdict_words(column)
    yes, no, _ = cells.flags(column)
    table.faults.mark(yes if answer else no, kind, f"{name}={answer}")
    # Here n/a says that nothing was checked, and a bare FAIL that the check failed.
    if plain(name) != "disposition":
        table.faults.mark(words.isin(["fail", "failed"]).to_numpy()[codes], kind, f"{name} failed")
    is_skipped = words.isin(["n/a", "skip", "skipped"]).to_numpy()[codes]
    table.faults.adopt(reasons_in(column, ANY_FAULT).mask(is_skipped))
    _mark_unknown_words(table, name, ~yes & ~no)
    if kind != WRONG_RESULT:
        return
    if column_names.verdict(name, maybe=True):
        table.note_check((no if answer else yes) | words.isin(GOOD).to_numpy()[codes])
    else:  # under a name such as `result`, `ok` may only say that the run ended
        table.passed |= words.isin(PASSED).to_numpy()[codes]


def _verdict_words(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Returns each cell's code, and the distinct words without details: `PASS (1e-3)` is `pass`."""
    codes, text = cells.distinct_text(column)
    words = text.str.strip().str.lower()
    bare = words.str.replace(r" *[:(!].*", "", regex=True)
    return codes, words.mask(words.str.fullmatch(PASS_OR_FAIL), bare)


def _mark_unknown_words(table: RawTable, name: str, among: np.ndarray) -> None:
    """Marks the rows with an unknown word among passes, since that may well be a failure."""
    rows = table.rows
    codes, words = _verdict_words(rows[name])
    if not words.isin(ENDED).any():
        return
    is_known = words.isin(ENDED | cells.TRUE | cells.MISSING - {"nan"})
    is_known |= words.str.contains(UNCHECKED)
    # A row with no time is its kernel's failure, whatever the word.
    timing = next((rows[metric] for metric in ("latency_ms", "tflops") if metric in rows), None)
    if timing is not None:
        among = among & (cells.numbers(timing, table.decimal).values > 0)
    expected = "a known verdict: list it under wrong_result, or ignore the column"
    table.mark_bad_cells(among & ~is_known.to_numpy(bool)[codes], name, rows[name], expected)


def read_timings(table: RawTable, name: str) -> np.ndarray:
    """Reads a column of times or rates. A word such as `OOM` is its kernel's failure."""
    column = table.rows[name]
    values, bad = cells.numbers(column, table.decimal)
    if bad.any():
        # One letter, or one among digits, is a slip of the keys. So is a word before a figure.
        is_word = bad & ~column.astype("str").str.contains(r"[0-9][.,][0-9]+$").to_numpy(bool)
        table.faults.adopt(reasons_in(column.where(is_word), only_if=r"^[^\W\d_]{2}"))
        table.mark_bad_cells(bad, name, column, "a number")
    return values


def _mark_words(table: RawTable, name: str, rule: WrongResult) -> None:
    words = table.rows[name].astype("str").fillna("").str.lower()
    for word in rule.words or ():
        is_word = (words == word.lower()).to_numpy(bool)
        table.faults.mark(is_word, WRONG_RESULT, f"{name.removeprefix('file_')} is {word}")
    is_complaint = words.isin([word.lower() for word in rule.words or ()])
    if rule.limit is None and not (is_complaint | (words == "")).all():
        is_skipped = words.isin(cells.MISSING) | words.str.contains(UNCHECKED)
        table.note_check((~is_complaint & ~is_skipped).to_numpy(bool))
