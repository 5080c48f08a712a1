"""What was measured on a model's own problems. There, a clear winner outranks the prediction."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


class Winner(NamedTuple):
    column: int
    """Among the candidates."""
    log_ms: float
    pick_log_ms: float
    """Of the pick that it beats. If that was not timed, it is an estimate."""


def no_rows() -> np.ndarray:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Timings:
    problem_id: np.ndarray = field(default_factory=no_rows)
    """Every training problem, sorted. It is empty in a model of an earlier release."""
    starts: np.ndarray = field(default_factory=no_rows)
    """Where each problem's rows of `kernel` and `ms` begin, and where the last one's end."""
    noise: np.ndarray = field(default_factory=no_rows)
    """For each problem, in log time: a smaller lead than this may be chance."""
    rest_is_slower: np.ndarray = field(default_factory=no_rows)
    """For each problem, whether a kernel with no timing counts as slower than the winner."""
    later_kernels: np.ndarray = field(default_factory=no_rows)
    """These came after the drops that say so, and are not among that rest."""
    kernel: np.ndarray = field(default_factory=no_rows)
    ms: np.ndarray = field(default_factory=no_rows)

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
        found = {}
        for row, place in enumerate(self.find(problem_ids).tolist()):
            if place < 0 or not len(kernels):
                continue
            pick = int(predicted[row].argmin() if picks is None else picks[row])
            if winner := self._winner(place, kernels, predicted[row], pick):
                found[row] = winner
        return found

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
        best = int(measured.argmin())
        to_beat = measured[best] + self.noise[problem]
        picked = measured[pick]
        if not timed[pick]:
            # The timed kernels show how far the predictions are off on this problem.
            error = np.median(np.append(measured[timed] - predicted[timed], 0))
            picked = predicted[pick] + error
            if self.rest_is_slower[problem] and kernels[pick] not in self.later_kernels:
                return Winner(best, measured[best], max(picked, to_beat))
        return Winner(best, measured[best], picked) if picked > to_beat else None
