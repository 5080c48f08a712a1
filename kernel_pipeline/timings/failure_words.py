"""The words in which files say that a run passed, failed or gave a wrong result."""

import numpy as np
import pandas as pd

from kernel_pipeline.timings import cells
from kernel_pipeline.timings.faults import FAILED, KINDS, NOT_MEASURED, WRONG_RESULT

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


def reasons_in(column: pd.Series, only_if: str | None) -> pd.Series:
    """Turns a column of messages into reasons, with gaps where a cell tells of no failure."""
    codes, text = cells.distinct_text(column)
    words = text.str.lower()
    numbers, is_word = cells.numbers(text)
    is_message = ~words.isin(NO_ERROR) & (is_word | (np.abs(numbers) > 0))  # or an error code
    failed = words.str.contains(only_if) if only_if else is_message
    said = [words.str.contains(_NO_RESULT), words.str.contains(_WRONG)]
    kind = pd.Series(np.select(said, [NOT_MEASURED, WRONG_RESULT], FAILED), dtype="str")
    reasons = text.where(text.str.startswith(_OUR_KINDS), kind + ": " + text).where(failed)
    return pd.Series(pd.Categorical(reasons).take(codes))
