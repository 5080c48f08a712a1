"""Networks for the log time, trees that re-rank the contenders, and trees for failures."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..features import Pairs
from .base import Prediction, Predictor
from .mlp import Network, predict_mean
from .trees import Forest

_CHUNK_ROWS = 2048


@dataclass(frozen=True)
class Blend:
    """How the networks and the trees are combined."""

    power: int
    """Trees learn efficiency to this power, so their effort goes to the kernels that can win."""
    contender: float
    """Below this, on the trees' scale, only the networks order the kernels."""
    tree_share: float
    far_behind: float
    """In log time. The trees are not asked about a kernel that is so far behind."""
    few_kernels: int
    """With no more anchors than this, they are asked all the same."""
    least_discounted: float
    """From this chance of failure on, a pair's time is raised by it."""


class Scores(NamedTuple):
    log_ms: np.ndarray
    failure: np.ndarray
    best_log_ms: np.ndarray
    """Of the pair's problem."""


@dataclass(frozen=True)
class Ensemble(Predictor):
    networks: list[Network]
    trees: Forest | None
    failures: Forest | None
    anchors: np.ndarray
    """Positions of the kernels that win most. The best of them stands for a problem's oracle."""
    reliable: np.ndarray
    """Positions of the kernels that were tried often and never failed."""
    timed: np.ndarray
    """Positions of the kernels that the networks learned from."""
    blend: Blend

    def predict(self, pairs: Pairs, *, all_run: bool = False) -> Prediction:
        log_ms, failure, _ = self.score(pairs)
        if all_run:
            return Prediction(log_ms, np.zeros(len(pairs)))
        risk = np.where(failure < self.blend.least_discounted, 0, np.minimum(failure, 0.5))
        return Prediction(log_ms - np.log1p(-risk), failure)

    def failure(self, pairs: Pairs) -> np.ndarray:
        if self.failures is None:
            return np.zeros(len(pairs))
        return self._failure(pairs.matrix()[0], pairs.k)

    def importance(self) -> np.ndarray | None:
        return None if self.trees is None else self.trees.gain

    def native_files(self) -> dict[str, bytes]:
        forests = {"trees.json": self.trees, "failures.json": self.failures}
        return {name: forest.source for name, forest in forests.items() if forest}

    def score(self, pairs: Pairs) -> Scores:
        """Scores each pair, with no discount for failures. No score depends on another pair."""
        if id(self) not in pairs.scores:
            parts = map(self._score, pairs.chunks(_CHUNK_ROWS))
            pairs.scores[id(self)] = Scores(*map(np.concatenate, zip(*parts, strict=True)))
        return pairs.scores[id(self)]

    def _score(self, pairs: Pairs) -> Scores:
        width = np.int64(len(pairs.kernels.table))
        asked, which = np.unique(pairs.p, return_inverse=True)
        with_anchors = (asked[:, None] * width + self.anchors).ravel()
        wanted = np.concatenate([pairs.p * width + pairs.k, with_anchors])
        distinct, place = np.unique(wanted, return_inverse=True)
        matrix, prior = pairs.others(*np.divmod(distinct, width)).matrix()
        log_ms = prior + predict_mean(self.networks, matrix)
        failure = self._failure(matrix, distinct % width)

        rows = place[: len(pairs)]
        at_anchors = place[len(pairs) :].reshape(len(asked), len(self.anchors))
        doubtful = failure[at_anchors] > 0.5
        doubtful &= ~doubtful.all(axis=1, keepdims=True)
        best = np.where(doubtful, np.inf, log_ms[at_anchors]).min(axis=1)[which]
        behind = self._blended(log_ms[rows] - best, matrix[rows], pairs.k)
        return Scores(best + behind, failure[rows], best)

    def _failure(self, matrix: np.ndarray, k: np.ndarray) -> np.ndarray:
        chance = np.zeros(len(k))
        if self.failures is not None and (asked := ~np.isin(k, self.reliable)).any():
            chance[asked] = self.failures.predict(matrix[asked])
        return chance

    def _blended(self, behind: np.ndarray, matrix: np.ndarray, k: np.ndarray) -> np.ndarray:
        """Corrects, by the trees, how far the networks put each pair behind the best."""
        blend = self.blend
        near = np.maximum(behind, -0.25)
        # Trees are the slow part, and could not lift a kernel that is far behind to the top.
        # For a kernel that was never timed, though, the networks alone are not to be trusted.
        sure = np.isin(k, self.timed) & (len(self.anchors) > blend.few_kernels)
        asked = near < np.where(sure, blend.far_behind, 1)
        if self.trees is None or not asked.any():
            return behind
        by_networks = np.exp(-blend.power * near[asked])
        by_trees = self.trees.predict(matrix[asked])
        # Among slow kernels the trees' error exceeds their signal, so the networks order those.
        by_trees = np.where(
            by_trees < blend.contender, np.minimum(by_networks, blend.contender), by_trees
        )
        blended = behind.copy()
        blended[asked] -= np.log(1 + blend.tree_share * (by_trees / by_networks - 1)) / blend.power
        return blended
