"""Why a row is not valid. A reason reads `kind: detail`, and the first one found stands."""

from collections.abc import Callable

import numpy as np
import pandas as pd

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
        ours = np.array([*(self._code(text) for text in texts), -1], np.int32)[codes]
        self._codes = np.where(self.clean, ours, self._codes)

    def of_kind(self, *kinds: str) -> np.ndarray:
        matches = [reason.partition(":")[0] in kinds for reason in self._reasons]
        return np.array([*matches, False])[self._codes]

    def column(self) -> pd.Categorical:
        return pd.Categorical.from_codes(self._codes, pd.Index(list(self._reasons), dtype="str"))

    def _code(self, reason: str) -> int:
        return self._reasons.setdefault(reason, len(self._reasons))


def kinds(errors: pd.Series) -> pd.Series:
    """Gives the kind of each reason; missing for valid rows."""
    codes, reasons = pd.factorize(errors)
    names = np.array([*(reason.partition(":")[0] for reason in reasons), None], object)
    return pd.Series(names[codes], index=errors.index, dtype=object)


def as_reason(kind: str, message: str) -> str:
    """Words a measured failure as a row's reason: one line that starts with its cause."""
    line = " ".join(message.split())
    return line if kind == WRONG_RESULT else f"{FAILED}: {line}"
