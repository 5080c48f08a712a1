"""The search: which kernels to build next, and on which problems to time them.

Each round visits a few problems, and does this:

1. Fit the surrogate to every timing so far, the workspace's among them.
2. Gather candidates: the kernels that are built, a draw from the space, and the neighbours of the
   fastest. So the space is never listed.
3. Admit the few unbuilt ones with the most expected improvement, summed over the problems.
4. On each problem, time the built or admitted kernels that may win. Under a budget, time only the
   likeliest, in groups that are large enough to train on.

It builds, times and writes nothing itself.
"""

from collections.abc import Sequence
from math import ceil, inf
from typing import NamedTuple

import numpy as np

from kernel_pipeline.common.cores import one_blas_thread
from kernel_pipeline.common.settings import TrainingSettings
from kernel_pipeline.measure.runner import Kernel, Task
from kernel_pipeline.measure.spaces import parameter_codes
from kernel_pipeline.pipeline.sweeps.journal import Results
from kernel_pipeline.pipeline.sweeps.known import Observations
from kernel_pipeline.runtime.constraints import Constraints
from kernel_pipeline.runtime.errors import WrongCall
from kernel_pipeline.runtime.features import Features, Pairs
from kernel_pipeline.runtime.kernels import KernelTable
from kernel_pipeline.runtime.model import Assessment
from kernel_pipeline.timings.frames import columns_of
from kernel_pipeline.training.acquisition import (
    POWER,
    Forecast,
    Surrogate,
    choose_builds,
    expected_improvement,
)
from kernel_pipeline.training.features import features_for
from kernel_pipeline.training.warm_start import RelatedVersion

_LEAST_BATCH = 4
_FIRST_BATCH = 8
_LEAST_ROUNDS = 10  # more cores do not make a batch so large that fewer remain
# A batch is at least a share of the builds so far, which bounds the cost of choosing.
_LEAST_GROWTH, _MOST_GROWTH = 1 / 16, 1 / 2
_CHOOSING_SHARE = 0.2  # of a round's time
_MAX_VISITED = 32
_DRAWN = 3500
_MAX_BUILT_CANDIDATES = 1500
_MAX_LEADERS = 24
_MAX_LEARNED = 6000  # pairs
_LEAST_GROUP = 6  # kernels on one problem; fewer cannot be scored
_CLOSING_VISITS = 2
_MOST_BUILT_A_VISIT = 12
# The rest are in units of the score.
_DOUBT = 0.02
_DOUBT_OF_UNTRIED = 0.05  # it fades as a kernel is timed on more problems
_SHUFFLE = 0.03  # under a budget, it gives an underrated kernel its chance
_CURIOSITY = 0.1  # under a budget, the head start of a kernel that was never tried
# The same in a problem's first group, from no trust in a related model to full trust. A model
# learns most from many different kernels, and proposes only those that were timed.
_FIRST_CURIOSITY = (0.6, 0.2)
_MAY_WIN = (2.5, 1.5)  # deviations behind the best: of a new kernel, and of one that was timed
_EVEN_WEIGHT = 0.1  # this share of the effort goes to all problems alike


class Limits(NamedTuple):
    builds: int | None = None
    pairs: int | None = None
    is_timed: bool = False
    """Whether the caller stops the search at a deadline."""


class _Visit(NamedTuple):
    """The forecast for some problems (rows) and candidates (columns)."""

    problems: np.ndarray
    candidates: list[Kernel]
    positions: np.ndarray
    """Each candidate's position in the observations, or a higher number if it has none."""
    forecast: Forecast
    best: np.ndarray
    tries: np.ndarray
    """On how many problems each candidate was timed, or is about to be."""
    trust: float = 0
    """The weight that a related model has earned."""


class Search:
    def __init__(
        self,
        seen: Observations,
        limits: Limits,
        settings: TrainingSettings,
        related: RelatedVersion | None = None,
        cores: int = 1,
    ) -> None:
        if related and not related.can_read(seen.data):
            raise WrongCall(f"these problems lack the fields that {related.key} needs")
        self.seen = seen
        self.space = seen.space
        self.limits = limits
        self._group = max(_LEAST_GROUP, settings.min_candidates)
        self._related = related.source() if related else None
        self._cores = cores
        self._growth = _LEAST_GROWTH
        self._random = np.random.default_rng([settings.seed, len(seen.ms)])
        self._features: Features | None = None
        self._timings_behind_features = 0
        count = len(seen.data.problems)
        self.visits = np.zeros(count, int)
        self._closing_visits = np.zeros(count, int)
        self._is_open = np.isin(np.arange(count), list(seen.problems))
        self._lot = self._random.random(count)

    def leave_out(self, task: Task) -> None:
        """Gives up a problem that cannot be set up."""
        self._is_open[self.seen.withdraw(task)] = False

    def pace(self, choosing_share: float) -> None:
        """Against the clock, sizes the batches so that no core waits for the next choice."""
        if self.limits.is_timed:
            growth = self._growth * choosing_share / _CHOOSING_SHARE
            self._growth = min(max(growth, _LEAST_GROWTH), _MOST_GROWTH)

    def in_order(self, tasks: Sequence[Task]) -> list[Task]:
        """Puts the weightiest problems first, in case time runs out."""
        weights = self._weights()
        return sorted(tasks, key=lambda task: -weights[self.seen.row_of(task[0].values)])

    def next_round(self, results: Results) -> list[Task]:
        """Chooses more pairs. Those of earlier rounds need not have their results yet.

        Returns none once the limits are reached, or nothing is left that may win.
        """
        self.seen.update(results)
        while self._is_open.any() and len(self.seen.asked) < (self.limits.pairs or inf):
            with one_blas_thread():
                if tasks := self._round():
                    return tasks
        return []

    def _round(self) -> list[Task]:
        builds, pairs = self._allowance()
        weights = self._weights()
        problems, wanted = self._problems_to_visit(pairs, weights)
        visit = self._visit(problems, with_new=builds > 0)
        is_built = self.seen.is_built(visit.positions)
        admitted = choose_builds(
            visit.forecast,
            visit.best,
            weights[problems],
            parameter_codes(visit.candidates),
            np.flatnonzero(np.isin(visit.positions, self.seen.pending_kernels())),
            ~is_built,
            builds,
        )
        is_new = np.isin(np.arange(len(is_built)), admitted)
        if wanted is None:
            chosen = self._all_that_may_win(visit, is_built, is_new)
        else:
            chosen = self._likeliest(visit, is_built | is_new, wanted)
        self.visits[problems] += 1
        is_spent = ~chosen.any(axis=1)
        if not admitted:
            self._closing_visits[problems] += 1
            self._is_open[problems[is_spent]] = False
            if wanted is None:
                self._is_open &= self._closing_visits < _CLOSING_VISITS
        elif wanted is not None:
            self._is_open[problems[is_spent & ~visit.forecast.works.any(axis=1)]] = False
        return [
            self.seen.ask(problem, [visit.candidates[n] for n in np.flatnonzero(row)])
            for problem, row in zip(problems.tolist(), chosen, strict=True)
            if row.any()
        ]

    def _allowance(self) -> tuple[int, int | None]:
        """Returns the most builds for this round, and under a budget the pairs."""
        limits = self.limits
        built = len(self.seen.new_kernels)
        longest = min(limits.builds or inf, limits.pairs or inf) / _LEAST_ROUNDS
        least = _FIRST_BATCH if built < 2 * _FIRST_BATCH else _LEAST_BATCH
        batch = ceil(max(_LEAST_BATCH, min(max(least, self._cores), longest), built * self._growth))
        builds_left = limits.builds - built if limits.builds else inf
        if limits.pairs is None:
            return int(min(batch, max(builds_left, 0))), None
        asked = len(self.seen.asked)
        builds = pairs = max(batch * min(len(self.seen.problems), 3), asked // 8)
        if limits.builds:
            builds = int(min(batch, max(builds_left, 0)))
            if builds:
                share = ceil((limits.pairs - asked) * builds / builds_left)
                pairs = max(share, builds)
        return builds, min(pairs, limits.pairs - asked)

    def _weights(self) -> np.ndarray:
        """Weighs each problem by its share of the workload's time, if there is a workload."""
        shares = self.seen.time_shares()
        return (1 - _EVEN_WEIGHT) * shares + _EVEN_WEIGHT / len(self.seen.problems)

    def _problems_to_visit(
        self, pairs: int | None, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns the problems that are most overdue, and under a budget each one's pairs."""
        rows = np.flatnonzero(self._is_open)
        if pairs is None:
            turn = self.visits[rows] / weights[rows]
            return np.sort(
                rows[np.lexsort((self._lot[rows], -weights[rows], turn))[:_MAX_VISITED]]
            ), None
        # Each problem is filled to a scorable group before the next is begun; then all grow.
        group = self._group
        tried = self.seen.tried_counts()
        row = np.repeat(rows, min(pairs, group + ceil(pairs / min(len(rows), _MAX_VISITED))))
        depth = tried[row] + np.arange(len(row)) - np.searchsorted(row, row)
        turn = np.maximum(depth - group + 1, 0) / weights[row]
        places = row[np.lexsort((depth, self._lot[row], -weights[row], tried[row] == 0, turn))][
            :pairs
        ]
        problems, first, wanted = np.unique(places, return_index=True, return_counts=True)
        soonest = np.sort(np.argsort(first)[:_MAX_VISITED])
        return problems[soonest], wanted[soonest]

    def _visit(self, problems: np.ndarray, *, with_new: bool) -> _Visit:
        seen = self.seen
        candidates = self._candidates(problems, with_new=with_new)
        kernels, positions = seen.with_candidates(candidates)
        features = self._features_for(kernels)
        table = KernelTable([], {}).extended({kernel.name: kernel.parameters for kernel in kernels})
        blocks = features.problems(columns_of(seen.data.problems)), features.kernels(table)
        score = seen.efficiency() ** POWER
        rows = self._rows_to_learn(score)
        learned = Pairs(features, *blocks, seen.problem[rows], seen.kernel[rows])
        seed = int(self._random.integers(2**31))
        surrogate = Surrogate.fit(learned, score[rows], self._related, seed)

        shape = (len(problems), len(candidates))
        pairs = learned.others(np.repeat(problems, shape[1]), np.tile(positions, shape[0]))
        if not len(pairs):
            nothing = np.zeros(shape)
            return _Visit(
                problems,
                [],
                positions,
                Forecast(nothing, nothing, nothing),
                np.ones(shape[0]),
                positions,
            )
        mean, deviation, works = (part.reshape(shape) for part in surrogate.forecast(pairs))
        is_barred = Assessment(pairs.p, Constraints().by_rule(pairs)).excluded.reshape(shape)
        # A failure that is only expected must not close a problem: only a timing can decide it.
        works = np.where(
            is_barred | seen.were_tried(problems, positions), 0, np.maximum(works, 0.01)
        )
        if surrogate.is_blind:
            mean = mean + _SHUFFLE * self._random.standard_normal(shape[1])
        tries = seen.tries(len(kernels))[positions]
        deviation = deviation + _DOUBT + _DOUBT_OF_UNTRIED / np.sqrt(1 + tries)
        best = seen.best_in_space()[problems] ** POWER
        best = np.where(best > 0, best, np.where(works > 0, mean, 0).max(axis=1))
        forecast = Forecast(mean, deviation, works)
        trust = surrogate.trust if self._related else 0
        return _Visit(problems, candidates, positions, forecast, best, tries, trust)

    def _candidates(self, problems: np.ndarray, *, with_new: bool) -> list[Kernel]:
        seen, random = self.seen, self._random
        candidates = seen.built_kernels(_MAX_BUILT_CANDIDATES)
        if with_new:
            leaders = seen.leaders(random.permutation(problems), _MAX_LEADERS)
            drawn = self.space.draw(_DRAWN, random)
            if len(drawn) < self.space.size:
                drawn += self.space.neighbours(leaders, random)
            # Someone chose the listed kernels, so they are a better start than chance.
            if not leaders and (
                listed := [k for k in self.space.listed[:_DRAWN] if seen.is_unknown(k)]
            ):
                drawn = listed if self.space.grids else drawn
            candidates += filter(seen.is_unknown, drawn)
        return list({kernel.identity: kernel for kernel in candidates}.values())

    def _features_for(self, kernels: Sequence[Kernel]) -> Features:
        """Chooses the features anew as the timings double, since they may then show a tiling."""
        timings = len(self.seen.ms)
        if self._features is None or timings > 2 * self._timings_behind_features:
            self._features = features_for(self.seen.training_set(kernels))
            self._timings_behind_features = timings
        return self._features

    def _rows_to_learn(self, score: np.ndarray) -> np.ndarray:
        """Samples the timings. The fast kernels of the search's own problems are likeliest kept."""
        is_own = np.isin(self.seen.problem, list(self.seen.problems))
        interest = (0.2 + np.nan_to_num(score)) * np.where(is_own, 4, 1)
        return np.sort(np.argsort(self._random.exponential(1 / interest))[:_MAX_LEARNED])

    def _all_that_may_win(
        self, visit: _Visit, is_built: np.ndarray, is_new: np.ndarray
    ) -> np.ndarray:
        mean, deviation, works = visit.forecast
        behind = (visit.best[:, None] - mean) / deviation
        gain = expected_improvement(visit.forecast, visit.best[:, None])
        chosen = is_new & (works > 0) & (behind < _MAY_WIN[0])
        # A kernel that is worth its build is timed at least where it promises most.
        for column in np.flatnonzero(is_new):
            chosen[np.where(works[:, column] > 0, gain[:, column], -1).argmax(), column] = True
        eligible = is_built & (works > 0) & (behind < _MAY_WIN[1])
        ranks = np.where(eligible, -gain, 1).argsort(axis=1).argsort(axis=1)
        return chosen | (eligible & (ranks < _MOST_BUILT_A_VISIT))

    def _likeliest(self, visit: _Visit, is_available: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        mean, deviation, works = visit.forecast
        noise = _SHUFFLE * self._random.gumbel(size=mean.shape)
        chosen = np.zeros(mean.shape, bool)
        tries = visit.tries.copy()
        is_first = self.seen.tried_counts()[visit.problems] < self._group
        curiosity = np.where(is_first, np.interp(visit.trust, (0, 1), _FIRST_CURIOSITY), _CURIOSITY)
        for row, count in enumerate(wanted):
            hope = mean[row] + deviation[row] + noise[row] + curiosity[row] / np.sqrt(1 + tries)
            columns = np.flatnonzero(is_available & (works[row] > 0))
            columns = columns[np.argsort(-(hope * works[row])[columns], kind="stable")[:count]]
            chosen[row, columns] = True
            tries[columns] += 1
        return chosen
