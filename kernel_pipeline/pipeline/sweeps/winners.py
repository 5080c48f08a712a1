"""A search's winners. The fastest of many noisy timings is a lucky one, so it is timed again."""

from collections.abc import Iterator
from math import inf
from statistics import median_low

import numpy as np

from kernel_pipeline.measure.runner import Task
from kernel_pipeline.pipeline.sweeps.journal import Journal, Pair, PairResult
from kernel_pipeline.pipeline.sweeps.known import Observations
from kernel_pipeline.pipeline.sweeps.summary import SearchSummary, Winner
from kernel_pipeline.runtime.problems import describe
from kernel_pipeline.timings.sidecar import SearchCurve

FINALISTS = 4
_MAX_LATE_FINALISTS = 16
_CLOSE = 1.1  # times the best


def sudden_leaders(seen: Observations, journal: Journal) -> Iterator[Task]:
    """Yields two repeats of each problem's leader that is far ahead on a single timing.

    A lucky one would stand as the time to beat, and mislead all of the remaining search.
    """
    seen.update(journal.results)
    is_sure = np.ones(len(seen.ms), bool)
    is_sure[seen.known_count :] = [pair in journal.repeats for pair in journal.results]
    in_space = seen.in_space[seen.kernel]
    is_sudden = _CLOSE * seen.best_ms(in_space) < seen.best_ms(in_space & is_sure)
    for problem in np.flatnonzero(is_sudden).tolist():
        yield seen.problems[problem], 2 * [seen.kernels[seen.kernel[seen.ranked(problem)[0]]]]


class Standings:
    """The timings as the merge judges them: a re-timing replaces one, and voids it if it fails."""

    def __init__(self, seen: Observations, journal: Journal) -> None:
        seen.update(journal.results)
        self._seen = seen
        self._journal = journal
        self._ms = seen.ms.copy()
        self._is_retimed = np.zeros(len(seen.ms), bool)
        for pair, results in journal.retimings.items():
            timings = seen.timings_of(pair)
            times = [result.latency_ms for result in results]
            self._ms[timings] = inf if inf in times else median_low(times)
            self._is_retimed[timings] = True

    def finalists(self) -> Iterator[Task]:
        """Yields what must be timed again before each problem has a winner, weightiest first."""
        seen = self._seen
        for problem in sorted(seen.problems, key=(-seen.time_shares()).item):
            ranked = self._ranked(problem)
            retimed = np.flatnonzero(self._is_retimed[ranked])
            if retimed.size:  # only a kernel that now seems faster is still in doubt
                due = ranked[: min(retimed[0], _MAX_LATE_FINALISTS)]
            else:
                due = ranked[self._ms[ranked] <= _CLOSE * self._ms[ranked[:1]].min(initial=inf)]
                # The gain is measured against the earlier best in the same turns.
                due = np.union1d(due[:FINALISTS], ranked[ranked < seen.known_count][:1])
            if due.size:
                yield seen.problems[problem], [seen.kernels[place] for place in seen.kernel[due]]

    def summary(self) -> SearchSummary:
        seen = self._seen
        ranked = {problem: self._ranked(problem) for problem in seen.problems}
        solved = {problem: timings for problem, timings in ranked.items() if timings.size}
        tried = np.unique(seen.kernel)
        return SearchSummary(
            winners=[self._winner(problem, timings) for problem, timings in solved.items()],
            untimed=int(np.count_nonzero(~np.isin(list(ranked), seen.problem))),
            failing=[
                describe(spec.fields, spec.op)
                for problem, spec in seen.problems.items()
                if problem not in solved and problem in seen.problem
            ],
            builds=int(np.count_nonzero(tried >= seen.known_kernels)),
            tried=int(np.count_nonzero(seen.in_space[tried])),
            space=seen.space.size,
            curve=self._curve(solved) if solved else None,
        )

    def _ranked(self, problem: int) -> np.ndarray:
        timings = self._seen.ranked(problem)
        timings = timings[np.isfinite(self._ms[timings])]
        # A GPU's clock is coarse enough for ties. A model breaks them by name too.
        names = [self._seen.kernels[place].name for place in self._seen.kernel[timings]]
        return timings[np.lexsort((np.array(names), ~self._is_retimed[timings], self._ms[timings]))]

    def _winner(self, problem: int, ranked: np.ndarray) -> Winner:
        seen = self._seen
        # Where time ran out, a lucky first timing must not beat one that was confirmed.
        best = next(iter(ranked[self._is_retimed[ranked]]), ranked[0])
        spec, kernel = seen.problems[problem], seen.kernels[seen.kernel[best]]
        pair = Pair(spec.values, kernel.name)
        results = self._journal.retimings.get(pair) or [
            self._journal.results.get(pair, PairResult(inf))
        ]
        known = slice(seen.known_count)
        earlier = (seen.problem[known] == problem) & ~seen.is_retired[seen.kernel[known]]
        earlier &= np.isfinite(self._ms[known])
        if (in_same_turns := earlier & self._is_retimed[known]).any():
            earlier = in_same_turns  # the device's speed may have changed since the others
        before = float(self._ms[known][earlier].min(initial=inf))
        return Winner(
            problem=describe(spec.fields, spec.op),
            kernel=kernel.name,
            ms=float(self._ms[best]),
            before_ms=before if before < inf else None,
            is_retimed=bool(self._is_retimed[best]),
            is_checked=any(result.is_checked for result in results) or seen.was_checked(best),
        )

    def _curve(self, solved: dict[int, np.ndarray]) -> SearchCurve:
        """Returns the best time after each build that lowered it, once every problem has one."""
        seen = self._seen
        is_new = seen.kernel >= seen.known_kernels
        builds = np.zeros(len(is_new), int)
        _, first = np.unique(seen.kernel[is_new], return_index=True)
        builds[np.flatnonzero(is_new)[first]] = 1
        builds = builds.cumsum()
        best = np.full((len(solved), builds[-1] + 1), inf)
        for row, timings in enumerate(solved.values()):
            np.minimum.at(best[row], builds[timings], self._ms[timings])
        best = np.minimum.accumulate(best, axis=1)
        counts = np.flatnonzero(np.isfinite(best).all(axis=0))
        if seen.calls is not None and seen.calls[list(solved)].any():
            measure, ms = "the workload's total time", seen.calls[list(solved)] @ best[:, counts]
        else:
            measure = "the best time" if len(solved) == 1 else "the best times' geometric mean"
            ms = np.exp(np.log(best[:, counts]).mean(axis=0))
        keep = np.append(True, np.diff(ms) < 0)
        keep[-1] = True
        times = tuple(float(f"{value:.6g}") for value in ms[keep])
        return SearchCurve(measure=measure, builds=tuple(counts[keep].tolist()), ms=times)
