"""A trained model: all that decides a pick."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .columns import Columns
from .constraints import Constraints, Suspects, barred_pairs
from .features import Features, Pairs
from .kernels import KernelTable
from .model_key import ModelKey
from .names.hipblaslt import is_hipblaslt
from .ops import Op
from .predictors.base import Predictor
from .problems import Domain
from .questions import ProblemReader
from .rules import EXPECTED_TO_FAIL, FAILED_BEFORE, NOT_LISTED, WRONG_RESULTS, Rule
from .spellings import KEY_SPELLINGS
from .values import is_missing

_PROBED_KERNELS = 3
Problem = dict[str, float | str | None]

_LEAST_LEAD = 1e-5  # in log time. It keeps a winner ahead of a kernel that ties with it.


def reader_for(domain: Domain, op: Op, key: ModelKey) -> ProblemReader:
    """Returns a reader of a model key's problems, which refuses computations beyond the domain."""
    parts = {part: getattr(key, part) for part in KEY_SPELLINGS}
    return ProblemReader(
        domain, op, parts, only_known=True, is_blas=is_hipblaslt(key), family=key.family
    )


def _no_rows() -> np.ndarray:
    return np.empty(0, np.int64)


class Assessment(NamedTuple):
    log_ms: np.ndarray
    """Predicted log times, with `penalty`. Kernels are ranked by them, and ties go by name."""
    objections: dict[Rule, np.ndarray]
    """A mask of the barred pairs for each rule."""
    penalty: np.ndarray | float = 0

    @property
    def excluded(self) -> np.ndarray:
        return np.logical_or.reduce([np.zeros(len(self.log_ms), bool), *self.objections.values()])


@dataclass(frozen=True)
class MeasuredPairs:
    """Pairs whose measurement overrules the rules and the predictor, sorted by problem id."""

    problem_id: np.ndarray = field(default_factory=_no_rows)
    kernel: np.ndarray = field(default_factory=_no_rows)
    works: np.ndarray = field(default_factory=_no_rows)
    absent: np.ndarray = field(default_factory=_no_rows)
    """Whether the pair counts as failing only because a complete table lacks it."""

    @classmethod
    def sorted(cls, problem_id: np.ndarray, *columns: np.ndarray) -> "MeasuredPairs":
        """Makes the table from columns in any order of rows."""
        order = np.argsort(problem_id, kind="stable")
        return cls(problem_id[order], *(column[order] for column in columns))

    def of(self, problem_id: int) -> dict[int, Rule | None]:
        """Returns, by kernel, why it cannot run this problem, or None if it was measured to."""
        start = self.problem_id.searchsorted(problem_id, "left")
        end = self.problem_id.searchsorted(problem_id, "right")
        return {int(self.kernel[row]): self._reason(row) for row in range(start, end)}

    def _reason(self, row: int) -> Rule | None:
        if self.works[row]:
            return None
        return NOT_LISTED if self.absent[row] else FAILED_BEFORE


class Winner(NamedTuple):
    """A candidate that was measured to beat the model's pick."""

    column: int
    """Position among the candidates."""
    log_ms: float
    pick_log_ms: float
    """Log time of the model's pick: an estimate if it was not timed."""


@dataclass(frozen=True)
class MeasuredTimes:
    """The timings of the training problems. On those, a clear winner outranks the prediction."""

    problem_id: np.ndarray = field(default_factory=_no_rows)
    """Every training problem, sorted. Empty if the model file stores no timings."""
    starts: np.ndarray = field(default_factory=_no_rows)
    """Where each problem's rows of `kernel` and `ms` begin, and where the last one's end."""
    noise: np.ndarray = field(default_factory=_no_rows)
    """Each problem's noise, in log time: a smaller lead may be chance.

    It is 0 where the fastest kernel was confirmed by a re-timing. No prediction outranks that one.
    """
    rest_is_slower: np.ndarray = field(default_factory=_no_rows)
    """Whether, on each problem, a kernel with no timing counts as slower than the winner."""
    later_kernels: np.ndarray = field(default_factory=_no_rows)
    """Kernels newer than the drops behind `rest_is_slower`, to which it does not apply."""
    kernel: np.ndarray = field(default_factory=_no_rows)
    ms: np.ndarray = field(default_factory=_no_rows)

    def find(self, problem_ids: np.ndarray) -> np.ndarray:
        """Finds each problem's position, or -1."""
        if not len(self.problem_id):
            return np.full(len(problem_ids), -1)
        places = self.problem_id.searchsorted(problem_ids)
        places[self.problem_id.take(places, mode="clip") != problem_ids] = -1
        return places

    def winners(
        self,
        problem_ids: np.ndarray,
        kernels: np.ndarray,
        predicted: np.ndarray,
        picks: np.ndarray | None = None,
    ) -> dict[int, Winner]:
        """Finds, by row, the candidates that were measured to beat the pick beyond noise.

        `predicted` has a row of log times for each problem, infinite where a candidate cannot run,
        and `kernels` the position of each column. `picks` are columns: by default the least.
        """
        winners = {}
        for row, place in enumerate(self.find(problem_ids).tolist()):
            if place < 0 or not len(kernels):
                continue
            pick = int(predicted[row].argmin() if picks is None else picks[row])
            if winner := self._winner(place, kernels, predicted[row], pick):
                winners[row] = winner
        return winners

    def _winner(
        self, problem: int, kernels: np.ndarray, predicted: np.ndarray, pick: int
    ) -> Winner | None:
        rows = slice(self.starts[problem], self.starts[problem + 1])
        by_kernel = np.full(max(kernels.max(), self.kernel[rows].max(initial=0)) + 1, np.inf)
        by_kernel[self.kernel[rows]] = np.log(self.ms[rows], dtype=np.float64)
        measured = np.where(np.isfinite(predicted), by_kernel[kernels], np.inf)
        timed = np.isfinite(measured)
        if not timed.any():
            return None
        is_first = timed & (kernels == self.kernel[rows.start])
        is_confirmed = not self.noise[problem] and is_first.any()
        best = int(is_first.argmax() if is_confirmed else measured.argmin())
        to_beat = measured[best] + max(self.noise[problem], _LEAST_LEAD)
        picked = measured[pick]
        outranks = is_confirmed and pick != best
        if not timed[pick]:
            # The timed kernels show how far the predictions are off on this problem.
            error = np.median(np.append(measured[timed] - predicted[timed], 0))
            picked = predicted[pick] + error
            outranks |= self.rest_is_slower[problem] and kernels[pick] not in self.later_kernels
        if outranks or picked > to_beat:
            return Winner(best, measured[best], max(picked, to_beat))
        return None


@dataclass(frozen=True)
class FeatureProbe:
    """A sample of a model's features, by which a later release checks that it computes the same."""

    problem: Problem
    values: np.ndarray
    """The features, and last the prior, of that problem with the model's first few kernels."""

    @classmethod
    def of(cls, features: Features, fields: Columns, kernels: KernelTable) -> "FeatureProbe":
        """Samples the first of these problems."""
        first = {name: values[:1].tolist()[0] for name, values in fields.items()}
        problem = {name: None if is_missing(value) else value for name, value in first.items()}
        return cls(problem, _probe_values(features, problem, kernels))

    def mismatch(self, features: Features, kernels: KernelTable) -> str | None:
        """Describes how this release's features differ from those that the model learned from."""
        try:
            today = _probe_values(features, self.problem, kernels)
        except KeyError as name:
            return f"this release lacks its feature {name}, so upgrade kernel-pipeline"
        differs = ~np.isclose(today, self.values, 1e-4, 1e-4) & np.isfinite(self.values)
        if not differs.any():
            return None
        feature = [*features.names.all(), "prior"][differs.any(axis=0).argmax()]
        return f"this release computes {feature} otherwise than the one that trained it"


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
    probe: FeatureProbe
    measured: MeasuredPairs = field(default_factory=MeasuredPairs)
    timings: MeasuredTimes = field(default_factory=MeasuredTimes)
    suspects: Suspects = field(default_factory=Suspects)

    def reader(self) -> ProblemReader:
        """Returns a reader of this model's problems."""
        return reader_for(self.domain, self.features.op, self.features.key)

    def assess(self, pairs: Pairs, *, listed: bool = False) -> Assessment:
        """Scores each pair, and finds why any cannot run. `listed`: the caller chose them."""
        # Such a library has its own test of what applies, and its list outranks our guess.
        vouched = listed and self.constraints.lists_all_that_apply
        log_ms, failure, penalty = self.predictor.predict(pairs, all_run=vouched)
        objections = self._objections(pairs, failure, vouched=vouched)
        # Rounding removes the last bits, which BLAS does not promise to repeat.
        return Assessment(log_ms.round(7), objections, penalty)

    def excluded(self, pairs: Pairs) -> np.ndarray:
        """Marks what `assess` excludes with no caller's list, for a fraction of its cost."""
        objections = self._objections(pairs, self.predictor.failure(pairs), vouched=False)
        return np.logical_or.reduce(list(objections.values()))

    def _objections(
        self, pairs: Pairs, failure: np.ndarray, *, vouched: bool
    ) -> dict[Rule, np.ndarray]:
        objections = self.constraints.by_rule(pairs)
        if not vouched:
            objections |= self.constraints.by_restriction(pairs)
        objections[EXPECTED_TO_FAIL] = failure > 0.5
        if self.constraints.never_worked:
            objections[EXPECTED_TO_FAIL] |= np.isin(pairs.k, self.constraints.never_worked)
        objections[WRONG_RESULTS] = self._is_suspect(pairs)
        return objections

    def _is_suspect(self, pairs: Pairs) -> np.ndarray:
        if not self.suspects:
            return np.zeros(len(pairs), bool)
        derived = pairs.kernels.derived
        if self.suspects not in derived:
            derived[self.suspects] = self.suspects.groups(pairs.kernels.table)
        return barred_pairs(derived[self.suspects], pairs.problems.fields, pairs.p, pairs.k)


def _probe_values(features: Features, problem: Problem, kernels: KernelTable) -> np.ndarray:
    fields = {
        name: np.array([value], object if name in features.text_columns else float)
        for name, value in problem.items()
    }
    block = features.kernels(kernels.head(_PROBED_KERNELS))
    k = np.arange(len(block.table))
    pairs = Pairs(features, features.problems(fields), block, np.zeros_like(k), k)
    return np.column_stack(pairs.matrix())
