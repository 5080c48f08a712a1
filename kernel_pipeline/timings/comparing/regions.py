"""Describes the problems to which a change is confined, by a condition on their fields.

Timings are noisy, so unlike a rule that bars a kernel, a condition need not be exact.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kernel_pipeline.runtime.columns import Columns
from kernel_pipeline.runtime.values import value_text

_LEAST_PROBLEMS = 3
_GOOD_FIT = 0.85
_WORTH_A_TERM = 0.03
_MOST_TERMS = 2
_CHANCE = 0.001
_DIVISORS = (2, 4, 8, 16, 32, 64, 128, 256)
_FEW_VALUES = 64


class _Term(NamedTuple):
    text: str
    holds: np.ndarray
    choices: int
    """How many such terms it is the best of."""


def region_of(fields: Columns, moved: np.ndarray) -> str | None:
    """Finds a condition that holds on nearly all problems that `moved`, and on few others."""
    if min(moved.sum(), (~moved).sum() + 1) < _LEAST_PROBLEMS:
        return None
    inside = np.ones(len(moved), bool)
    texts = []
    choices = 1.0
    for _ in range(_MOST_TERMS):
        terms = list(_terms(fields, moved, inside))
        best = max(terms, key=lambda term: _fit(term.holds & inside, moved), default=None)
        if not best or _fit(best.holds & inside, moved) < _fit(inside, moved) + _WORTH_A_TERM:
            break
        texts.append(best.text)
        inside &= best.holds
        choices *= sum(term.choices for term in terms)
    if not texts or _fit(inside, moved) < _GOOD_FIT:
        return None
    from scipy import stats  # a slow import, which most comparisons do without

    hits = (inside & moved).sum()
    chance = stats.hypergeom.sf(hits - 1, len(moved), moved.sum(), inside.sum())
    return " and ".join(texts) if chance * choices < _CHANCE else None


def _fit(holds: np.ndarray, moved: np.ndarray) -> float:
    """Returns the F1 score."""
    return 2 * np.count_nonzero(holds & moved) / (holds.sum() + moved.sum())


def _terms(fields: Columns, moved: np.ndarray, inside: np.ndarray) -> Iterator[_Term]:
    for name, values in fields.items():
        if (values == values[0]).all():
            continue
        if values.dtype == object:
            levels = np.unique(values[moved])
            for level in levels if len(levels) <= _FEW_VALUES else ():
                yield _Term(f"{name} == {level!r}", values == level, 1)
            for level in np.setdiff1d(values, levels)[:_FEW_VALUES]:
                yield _Term(f"{name} != {level!r}", values != level, 1)
            continue
        known = inside & np.isfinite(values)
        distinct, codes = np.unique(values[known], return_inverse=True)
        if len(distinct) < 2:
            continue
        counts = np.array([np.bincount(codes, moved[known]), np.bincount(codes)])
        upto = counts.cumsum(axis=1)
        tests = {
            "==": (np.equal, counts),
            "<=": (np.less_equal, upto),
            ">=": (np.greater_equal, upto[:, -1:] - upto + counts),
        }
        for sign, (test, (hits, sizes)) in tests.items():
            bound = distinct[np.argmax(hits / (sizes + moved.sum()))]
            yield _Term(f"{name} {sign} {value_text(bound)}", test(values, bound), len(distinct))
        for divisor in _DIVISORS if (distinct % 1 == 0).all() else ():
            yield _Term(f"{name} % {divisor} == 0", values % divisor == 0, 1)
            yield _Term(f"{name} % {divisor} > 0", values % divisor > 0, 1)
