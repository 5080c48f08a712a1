"""Reads the columns in which a file says that a run failed, or how its output was checked."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from kernel_pipeline.data.faults import FAILED, KINDS, NOT_MEASURED, WRONG_RESULT, kinds
from kernel_pipeline.data.frames import whole_numbers
from kernel_pipeline.data.source import WrongResult
from kernel_pipeline.ingest import cells
from kernel_pipeline.ingest.raw import RawTable
from kernel_pipeline.runtime import column_names
from kernel_pipeline.runtime.column_names import plain
from kernel_pipeline.runtime.errors import PipelineError

AITER_LIMIT = "5%"
"""Its tuners' own, on the share of wrong elements."""
_PASSED = frozenset({"passed", "pass", "correct", "verified"})
_GOOD = _PASSED | {"ok", "success"}
_NO_ERROR = cells.MISSING | _GOOD | {"no", "false"}
_BAD_STATUS = (
    r"fail|error|time.?out|timed|crash|abort|skip|unsupported|not.?supported|invalid|discard"
    r"|^n/a$|oom"
)
_WRONG = r"mismatch|wrong|incorrect|verification failed|^not.?(?:pass|ok|correct)|^bad$"
_UNCHECKED = r"^(?:not?.?|un)(?:verified|check(?:ed)?|validated|tested)|^skip|^off$|^disabled$"
# An output that is not all zeros may still be wrong.
_ONLY_ZEROS = r"non_zero=0$|all zeros$"
_NO_RESULT = (
    r"^(?:start(?:ed|ing)|running|pending|queued|tbd|todo|not.?(?:run|measured)|deduplicated"
    r"|filtered)$"
)
_OUR_KINDS = tuple(f"{kind}:" for kind in KINDS)
# By a column's name: the answer that tells of a fault, and which fault.
_VERDICTS = (
    (column_names.IS_RIGHT, False, WRONG_RESULT),
    (column_names.IS_WRONG, True, WRONG_RESULT),
    (column_names.HAS_RUN, False, FAILED),
    (column_names.HAS_FAILED, True, FAILED),
)
# These may as well be fields, as `pass` is with fwd and bwd, so their cells must tell.
_MAYBE_VERDICTS = ("pass", "check", "verify", "result", "outcome", "state", "match", "accuracy")
# In these, `ok` may only say that the run ended.
_OF_THE_RUN = ("result", "outcome", "state")


def mark_reported_failures(table: RawTable) -> None:
    rows = table.rows
    valid = failed = np.zeros(len(rows), bool)
    if "is_valid" in rows:
        valid, failed = table.flags("is_valid")
        del rows["is_valid"]
    reasons = _reasons(rows.pop("error"), only_if=None).mask(valid) if "error" in rows else None
    if "verified" in rows:
        yes, no = table.flags("verified")
        if reasons is not None:  # they may say what was wrong
            table.faults.adopt(reasons.where(no & (kinds(reasons) == WRONG_RESULT)))
        table.faults.mark(no, WRONG_RESULT, "verified=False")
        table.note_check(yes)
    if reasons is not None:
        table.faults.adopt(reasons)
    if "status" in rows:
        codes, text = cells.distinct_text(rows["status"])
        table.passed |= text.str.lower().isin(_PASSED).to_numpy()[codes]
        table.has_check |= text.str.lower().str.contains(_UNCHECKED).to_numpy(bool)[codes]
        only_if = f"{_BAD_STATUS}|{_WRONG}|{_NO_RESULT}"
        table.faults.adopt(_reasons(rows["status"], only_if).mask(valid))
    table.faults.mark(failed, FAILED, "marked failed in the file")

    if "non_zero" in rows:
        counts = table.numbers("non_zero")
        table.faults.mark(counts == 0, WRONG_RESULT, "non_zero=0")
        rows["non_zero"] = whole_numbers(counts)


def complains_of_outputs(table: RawTable) -> bool:
    """Tells whether the table has a wrong result that only a comparison of outputs can find."""
    reasons = pd.Series(table.faults.column().remove_unused_categories().categories)
    return bool((reasons.str.startswith(WRONG_RESULT) & ~reasons.str.contains(_ONLY_ZEROS)).any())


def verified_column(table: RawTable, *, file_complains: bool) -> pd.arrays.BooleanArray | None:
    """Gives True where a valid row's output was checked, False where it was wrong, else NA.

    Many tools print only complaints. A file that holds one has checked its other rows too, unless
    it says otherwise of them. A file with no sign of a check gets no column.
    """
    is_right = table.faults.clean & (table.passed | (file_complains & ~table.has_check))
    if not (is_right.any() or file_complains or "verified" in table.rows):
        return None
    return pd.arrays.BooleanArray(is_right, ~is_right & ~table.faults.of_kind(WRONG_RESULT))


def mark_verdicts(table: RawTable, names: Collection[str]) -> list[str]:
    """Marks the rows that columns such as `correct` speak against, and lists those columns."""
    found = []
    for name in names:
        rule = next((rule for rule in _VERDICTS if rule[0].fullmatch(plain(name))), None)
        if rule is None and plain(name) not in _MAYBE_VERDICTS:
            continue
        column = table.rows[name]
        reasons = _reasons(column, f"{_BAD_STATUS}|{_WRONG}|{_NO_RESULT}")
        codes, text = cells.distinct_text(column)
        words = text.str.lower()
        is_verdict = words.isin([*_GOOD, "true", "false"]).to_numpy()[codes] | reasons.notna()
        if rule is None and is_verdict.mean() <= 0.5:
            continue
        _, answer, kind = rule or _VERDICTS[0]
        yes, no, is_word = cells.flags(column)
        table.faults.mark(yes if answer else no, kind, f"{name}={answer}")
        # Here n/a says that nothing was checked, and a bare FAIL that the check failed.
        if plain(name) != "disposition":
            table.faults.mark(
                words.isin(["fail", "failed"]).to_numpy()[codes], kind, f"{name} failed"
            )
        table.faults.adopt(reasons.mask(words.isin(["n/a", "skip", "skipped"]).to_numpy()[codes]))
        # Among passes, a word that we do not know may well be a failure.
        is_known = (words.isin(_GOOD) | words.str.contains(_UNCHECKED)).to_numpy()[codes]
        if words.isin(_GOOD).any():
            expected = "a known verdict: list it under wrong_result, or ignore the column"
            table.mark_bad_cells(is_word & ~is_known, name, column, expected)
        if plain(name) in _OF_THE_RUN:
            table.passed |= words.isin(_PASSED).to_numpy()[codes]
        elif kind == WRONG_RESULT:
            table.note_check((no if answer else yes) | words.isin(_GOOD).to_numpy()[codes])
        found.append(name)
    return found


def read_timings(table: RawTable, name: str) -> np.ndarray:
    """Reads a column of times or rates. A word such as `OOM` is its kernel's failure."""
    column = table.rows[name]
    values, bad = cells.numbers(column, table.decimal)
    if bad.any():
        # One letter, or one among digits, is a slip of the keys. So is a word before a figure.
        is_word = bad & ~column.astype("str").str.contains(r"[0-9][.,][0-9]+$").to_numpy(bool)
        table.faults.adopt(_reasons(column.where(is_word), only_if=r"^[^\W\d_]{2}"))
        table.mark_bad_cells(bad, name, column, "a number")
    return values


def mark_wrong_results(table: RawTable, name: str, rule: WrongResult) -> None:
    """Marks the rows whose cell is one of the rule's words, is over its limit, or is NaN."""
    text = table.rows[name].astype("str").fillna("")
    for word in rule.words or ():
        is_word = (text.str.lower() == word.lower()).to_numpy(bool)
        table.faults.mark(is_word, WRONG_RESULT, f"{name} is {word}")
    if (limit := rule.limit) is None:
        words = text.str.lower()
        is_complaint = words.isin([word.lower() for word in rule.words or ()])
        is_skipped = words.isin(cells.MISSING) | words.str.contains(_UNCHECKED)
        if not (is_complaint | (words == "")).all():  # else it holds only complaints
            table.note_check((~is_complaint & ~is_skipped).to_numpy(bool))
        return
    in_percent = text.str.endswith("%").to_numpy(bool)
    if in_percent.any() and not limit.endswith("%"):
        raise PipelineError(
            f"column {name} holds percentages, so write wrong_result.limit as one, such as 5%"
        )
    bound = cells.numbers(pd.Series([limit.removesuffix("%")], dtype="str"))[0][0]
    if np.isnan(bound):
        raise PipelineError(f"wrong_result.limit: {limit!r} is not a number")
    values, bad = cells.numbers(text.str.removesuffix("%"), table.decimal)
    table.mark_bad_cells(bad, name, text, "a number")
    over = np.abs(values) / np.where(in_percent, 100, 1) > bound / (100 if "%" in limit else 1)
    not_a_number = text.str.lower().str.removesuffix("%").isin(["nan", "-nan"]).to_numpy(bool)
    table.faults.mark(over | not_a_number, WRONG_RESULT, f"{name} is above {limit}")
    table.note_check(~np.isnan(values) & ~over)


def _reasons(column: pd.Series, only_if: str | None) -> pd.Series:
    """Turns a column of messages into reasons, with gaps where a cell tells of no failure."""
    codes, text = cells.distinct_text(column)
    words = text.str.lower()
    # A numeric error column measures accuracy, and only a sidecar can give its limit.
    is_message = ~words.isin(_NO_ERROR) & cells.numbers(text.str.removesuffix("%"))[1]
    failed = words.str.contains(only_if) if only_if else is_message
    said = [words.str.contains(_NO_RESULT), words.str.contains(_WRONG)]
    kind = pd.Series(np.select(said, [NOT_MEASURED, WRONG_RESULT], FAILED), dtype="str")
    reasons = text.where(text.str.startswith(_OUR_KINDS), kind + ": " + text).where(failed)
    return pd.Series(pd.Categorical(reasons).take(codes))
