"""A trained model: all that decides a pick."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .blas_calls import is_blas
from .constraints import Constraints
from .domain import Domain
from .features import Features, Pairs
from .kernels import KernelTable
from .predictors.base import Predictor
from .probe import Probe
from .questions import ProblemReader
from .rules import EXPECTED_TO_FAIL, FAILED_BEFORE, NOT_LISTED, WRONG_RESULTS, Rule
from .spellings import KEY_SPELLINGS
from .suspects import Suspects, barred_pairs
from .timings import Timings, no_rows


class Assessment(NamedTuple):
    log_ms: np.ndarray
    """Kernels are ranked by this, and ties go by name."""
    objections: dict[Rule, np.ndarray]
    """For each reason why a pair cannot run, a mask."""

    @property
    def excluded(self) -> np.ndarray:
        return np.logical_or.reduce([np.zeros(len(self.log_ms), bool), *self.objections.values()])


@dataclass(frozen=True)
class MeasuredPairs:
    """Pairs whose measurement overrules the rules and the predictor, sorted by problem id."""

    problem_id: np.ndarray = field(default_factory=no_rows)
    kernel: np.ndarray = field(default_factory=no_rows)
    works: np.ndarray = field(default_factory=no_rows)
    absent: np.ndarray = field(default_factory=no_rows)
    """It is known not to work only because a complete table lacks it."""

    @classmethod
    def sorted(cls, problem_id: np.ndarray, *columns: np.ndarray) -> "MeasuredPairs":
        """Makes the table from columns in any order of rows."""
        order = np.argsort(problem_id, kind="stable")
        return cls(problem_id[order], *(column[order] for column in columns))

    def of(self, problem_id: int) -> dict[int, Rule | None]:
        """Gives, by kernel, why it cannot run this problem, or None if it was measured to."""
        start = self.problem_id.searchsorted(problem_id, "left")
        end = self.problem_id.searchsorted(problem_id, "right")
        return {int(self.kernel[row]): self._reason(row) for row in range(start, end)}

    def _reason(self, row: int) -> Rule | None:
        if self.works[row]:
            return None
        return NOT_LISTED if self.absent[row] else FAILED_BEFORE


@dataclass(frozen=True)
class Model:
    features: Features
    kernels: KernelTable
    predictor: Predictor
    constraints: Constraints
    domain: Domain
    kernel_patterns: list[str]
    counts_flops: bool
    proven: list[int]
    """Positions of the kernels that were measured to work on some problem."""
    probe: Probe
    measured: MeasuredPairs = field(default_factory=MeasuredPairs)
    timings: Timings = field(default_factory=Timings)
    suspects: Suspects = field(default_factory=Suspects)

    def reader(self) -> ProblemReader:
        """Makes the reader of its problems."""
        key = {part: getattr(self.features.key, part) for part in KEY_SPELLINGS}
        blas = is_blas(self.features.key)
        return ProblemReader(self.domain, self.features.op, key, only_known=True, is_blas=blas)

    def assess(self, pairs: Pairs, *, listed: bool = False) -> Assessment:
        """Scores each pair, and says why any cannot run. `listed`: the caller named the kernels."""
        # Such a library has its own test of what applies, and its list outranks our guess.
        vouched = listed and self.constraints.lists_all_that_apply
        log_ms, failure = self.predictor.predict(pairs, all_run=vouched)
        # Rounding removes the last bits, which BLAS does not promise to repeat.
        return Assessment(log_ms.round(7), self._objections(pairs, failure, vouched=vouched))

    def excluded(self, pairs: Pairs) -> np.ndarray:
        """Marks what `assess` excludes with no caller's list, for a fraction of its cost."""
        objections = self._objections(pairs, self.predictor.failure(pairs), vouched=False)
        return np.logical_or.reduce(list(objections.values()))

    def _objections(
        self, pairs: Pairs, failure: np.ndarray, *, vouched: bool
    ) -> dict[Rule, np.ndarray]:
        found = self.constraints.by_rule(pairs)
        if not vouched:
            found |= self.constraints.by_restriction(pairs)
        found[EXPECTED_TO_FAIL] = failure > 0.5
        if self.constraints.never_worked:
            found[EXPECTED_TO_FAIL] |= np.isin(pairs.k, self.constraints.never_worked)
        found[WRONG_RESULTS] = self._is_suspect(pairs)
        return found

    def _is_suspect(self, pairs: Pairs) -> np.ndarray:
        if not self.suspects:
            return np.zeros(len(pairs), bool)
        derived = pairs.kernels.derived
        if self.suspects not in derived:
            derived[self.suspects] = self.suspects.groups(pairs.kernels.table)
        return barred_pairs(derived[self.suspects], pairs.problems.fields, pairs.p, pairs.k)
