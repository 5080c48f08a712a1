"""Reads the columns in which a file itself says that a run failed or gave wrong numbers."""

import numpy as np
import pandas as pd

from kernel_pipeline.data.faults import FAILED, KINDS, WRONG_RESULT
from kernel_pipeline.data.frames import whole_numbers
from kernel_pipeline.ingest import cells
from kernel_pipeline.ingest.raw import RawTable
from kernel_pipeline.runtime.errors import PipelineError

_NO_ERROR = cells.MISSING | {"ok", "no", "false", "success", "passed", "pass"}
_BAD_STATUS = r"fail|error|time.?out|timed|crash|abort|skip|unsupported|invalid|discard|^n/a$|oom"
_WRONG = r"mismatch|wrong|incorrect|verification failed"
_OUR_KINDS = tuple(f"{kind}:" for kind in KINDS)


def mark_reported_failures(table: RawTable) -> None:
    rows = table.rows
    if "verified" in rows:
        yes, no = table.flags("verified")
        table.faults.mark(no, WRONG_RESULT, "verified=False")
        rows["verified"] = pd.arrays.BooleanArray(yes, ~yes & ~no)

    valid = failed = np.zeros(len(rows), bool)
    if "is_valid" in rows:
        valid, failed = table.flags("is_valid")
        del rows["is_valid"]
    if "error" in rows:
        table.faults.adopt(_reasons(rows.pop("error"), only_if=None).mask(valid))
    if "status" in rows:
        table.faults.adopt(_reasons(rows["status"], only_if=f"{_BAD_STATUS}|{_WRONG}").mask(valid))
    table.faults.mark(failed, FAILED, "marked failed in the file")

    if "non_zero" in rows:
        counts = table.numbers("non_zero")
        table.faults.mark(counts == 0, WRONG_RESULT, "non_zero=0")
        rows["non_zero"] = whole_numbers(counts)


def mark_over_limit(table: RawTable, name: str, limit: str) -> None:
    """Marks as wrong the rows whose error is over the sidecar's limit, or is NaN."""
    text = table.rows[name].astype("str").fillna("")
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


def _reasons(column: pd.Series, only_if: str | None) -> pd.Series:
    """Turns a column of messages into reasons, with gaps where a cell tells of no failure."""
    codes, text = cells.distinct_text(column)
    words = text.str.lower()
    # A numeric error column measures accuracy, and only a sidecar can give its limit.
    is_message = ~words.isin(_NO_ERROR) & cells.numbers(text.str.removesuffix("%"))[1]
    failed = words.str.contains(only_if) if only_if else is_message
    kind = pd.Series(np.where(words.str.contains(_WRONG), WRONG_RESULT, FAILED), dtype="str")
    reasons = text.where(text.str.startswith(_OUR_KINDS), kind + ": " + text).where(failed)
    return pd.Series(pd.Categorical(reasons).take(codes))
