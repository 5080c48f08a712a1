"""Why a row is not valid, and the words in which files say so.

A reason reads `kind: detail`, and a row's first reason stands.
"""

import re
from collections.abc import Callable, Collection

import numpy as np
import pandas as pd

from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.timings import cells

FAILED = "failed"
WRONG_RESULT = "wrong result"
NO_TIMING = "no timing"
TOO_FAST = "above peak"
UNREADABLE = "unreadable"
NOT_MEASURED = "not measured"
AMBIGUOUS = "ambiguous"
SILENT = (UNREADABLE, NOT_MEASURED, AMBIGUOUS)
"""Such a row says nothing about its kernel. The other kinds count as the kernel's failure."""
KINDS = (FAILED, WRONG_RESULT, NO_TIMING, TOO_FAST, *SILENT)
PASSED = frozenset({"passed", "pass", "correct", "verified"})
GOOD = PASSED | {"ok", "success"}
ENDED = GOOD | {"done", "completed", "complete", "finished", "succeeded", "successful", "valid"}
PASS_OR_FAIL = r"(?:pass(?:ed)?|fail(?:ed)?|ok|success|(?:in)?correct)(?: *[:(!].*)?"
NO_ERROR = cells.MISSING | GOOD | {"no", "false"}
_BAD_STATUS = (
    r"fail|error|time.?out|timed|crash|abort|skip|unsupported|not.?supported|invalid|discard"
    r"|^n/a$|oom"
)
_COMPARISON = (
    r"(?:accura|numeric|toleran|correctness|verif|allclose|(?:output|result|ref\w*).check)"
)
_AMISS = r"(?:fail|error|exceed|violat|outside|out.of|not.within|too.(?:l|h)|bad|poor|loss)"
_WRONG = (
    r"mismatch|wrong|incorrect|inaccura|^not.?(?:pass|ok|correct)|^bad$"
    rf"|{_COMPARISON}.*{_AMISS}|{_AMISS}.*(?:accura|numeric|toleran|correctness|verification)"
    r"|not.(?:all.?|almost.)?close(?:$|[^a-z])|(?:are|is).not.(?:almost.)?equal|not.equal.to.tol"
    r"|(?:output|result)s?.(?:differ|diverge|do(?:es)?.?n.t.match)"
    r"|(?:output|result|contains|has|found|produced|got).*[^a-z](?:nan|inf|non.?finite)s?(?:$|[^a-z])"
    r"|^(?:nan|inf|non.?finite)s?[^a-z].*(?:output|result|value|detected|found)"
)
UNCHECKED = r"^(?:not?.?|un)(?:verified|check(?:ed)?|validated|tested)|^skip|^off$|^disabled$"
_NO_RESULT = (
    r"^(?:start(?:ed|ing)|running|pending|queued|tbd|todo|not.?(?:run|measured)|deduplicated"
    r"|filtered)$"
    # A skip is a failure only where its reason is the kernel's own.
    r"|^(?:skip(?:ped)?|discarded|pruned|cancell?ed)(?![a-z])"
    r"(?!.*(?:support|applic|valid|fail|error|mismatch|wrong|incorrect|memory|oom|resource|divis))"
)
_OUR_KINDS = tuple(f"{kind}:" for kind in KINDS)
ANY_FAULT = f"{_BAD_STATUS}|{_WRONG}|{_NO_RESULT}"
COMPLAINT = re.compile(
    r"(?i)incorrect results?!|(verification|validation|check) failed"
    r"|^(error: *)?(mismatch|wrong result|incorrect result)\b"
)
"""A line of a tool's output that is no row, and reports a wrong result."""


class Faults:
    def __init__(self, rows: int) -> None:
        self._codes = np.full(rows, -1, np.int32)
        self._reasons: dict[str, int] = {}

    @property
    def clean(self) -> np.ndarray:
        return self._codes < 0

    def mark(self, rows: np.ndarray, kind: str, detail: str | Callable[[int], str]) -> None:
        """Marks the rows of a mask. A function gives the detail for each row's position."""
        fresh = np.flatnonzero(rows & self.clean)
        if isinstance(detail, str):
            self._codes[fresh] = self._code(f"{kind}: {detail}") if len(fresh) else -1
        else:
            self._codes[fresh] = [self._code(f"{kind}: {detail(row)}") for row in fresh.tolist()]

    def overrule(self, rows: np.ndarray, kind: str, detail: str) -> None:
        """Marks the rows of a mask, also those that are only known to have failed."""
        self._codes[rows & self.of_kind(FAILED, NO_TIMING)] = -1
        self.mark(rows, kind, detail)

    def adopt(self, reasons: pd.Series) -> None:
        """Takes reasons that are already written out, or missing for a good row."""
        codes, texts = pd.factorize(reasons)
        fault_codes = np.array([*(self._code(text) for text in texts), -1], np.int32)[codes]
        self._codes = np.where(self.clean, fault_codes, self._codes)

    def of_kind(self, *kinds: str) -> np.ndarray:
        matches = [reason.partition(":")[0] in kinds for reason in self._reasons]
        return np.array([*matches, False])[self._codes]

    def column(self) -> pd.Categorical:
        return pd.Categorical.from_codes(self._codes, pd.Index(list(self._reasons), dtype="str"))

    def _code(self, reason: str) -> int:
        return self._reasons.setdefault(reason, len(self._reasons))


def kinds(errors: pd.Series) -> pd.Series:
    """Returns the kind of each reason; missing for valid rows."""
    codes, reasons = pd.factorize(errors)
    names = np.array([*(reason.partition(":")[0] for reason in reasons), None], object)
    return pd.Series(names[codes], index=errors.index, dtype=object)


def as_reason(kind: str, message: str) -> str:
    """Words a measured failure as a row's reason: one line that starts with its cause."""
    line = " ".join(message.split())
    return line if kind == WRONG_RESULT else f"{FAILED}: {line}"


def reasons_in(column: pd.Series, only_if: str | None) -> pd.Series:
    """Turns a column of messages into reasons, with gaps where a cell reports no failure."""
    codes, text = cells.distinct_text(column)
    words = text.str.lower()
    numbers, is_word = cells.numbers(text)
    is_message = ~words.isin(NO_ERROR) & (is_word | (np.abs(numbers) > 0))  # or an error code
    failed = words.str.contains(only_if) if only_if else is_message
    conditions = [words.str.contains(_NO_RESULT), words.str.contains(_WRONG)]
    kind = pd.Series(np.select(conditions, [NOT_MEASURED, WRONG_RESULT], FAILED), dtype="str")
    reasons = text.where(text.str.startswith(_OUR_KINDS), kind + ": " + text).where(failed)
    return pd.Series(pd.Categorical(reasons).take(codes))


def refuse_loose_complaints(lines: Collection[int], advice: str) -> None:
    """Refuses a file whose `lines` report a wrong result without naming its kernel and problem.

    Any kernel that seems valid may then be the wrong one.
    """
    if lines:
        raise PipelineError(
            f"{counted(len(lines), 'complaint')} of a wrong result cannot be matched to a kernel"
            f" and a problem (line {some_of(sorted(lines))}), so no timing here can be trusted:"
            f" {advice}"
        )
