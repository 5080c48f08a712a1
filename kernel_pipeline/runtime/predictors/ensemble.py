"""Networks for the log time, trees that re-rank the contenders, and trees for failures."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..columns import distinct
from ..features import Joint, Pairs
from .base import Prediction, Predictor
from .mlp import Network, Networks

_CHUNK_ROWS = 4096
_UNKNOWN_KERNEL_FAILURE = 0.5  # the most that still leaves it a candidate
_ROWS_IN_CACHE = 64


@dataclass(frozen=True)
class Forest:
    """The trees of an XGBoost model, end to end, run with numpy.

    XGBoost's call costs half a millisecond before its first row, and a second to import.
    """

    roots: np.ndarray
    left: np.ndarray
    """A leaf is its own left child. The right child is the next node."""
    column: np.ndarray
    """Twice the feature, and one more where a missing value goes right."""
    threshold: np.ndarray
    value: np.ndarray
    gain: np.ndarray
    """Each feature's total gain."""
    base: float
    is_logistic: bool
    depth: int
    outputs: int = 1
    """The trees take turns among the outputs."""
    source: bytes = field(default=b"", repr=False)
    """What XGBoost saved. No pick needs it, so a model file leaves it out."""

    @classmethod
    def from_xgboost(cls, source: bytes) -> "Forest":
        """Flattens a model that XGBoost saved as JSON."""
        learner = json.loads(source)["learner"]
        trees = learner["gradient_booster"]["model"]["trees"]

        def joined(name: str) -> np.ndarray:
            return np.concatenate([tree[name] for tree in trees])

        left = joined("left_children")
        is_leaf = left < 0
        if (joined("right_children") != left + 1)[~is_leaf].any():
            raise ValueError("its trees are laid out in an unknown way")
        sizes = [len(tree["left_children"]) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        left = np.where(is_leaf, np.arange(len(left)), left + np.repeat(roots, sizes))
        depth = 0
        level = roots
        while len(level := left[level[~is_leaf[level]]]) and depth < len(left):
            depth += 1
            level = np.concatenate([level, level + 1])
        feature = joined("split_indices")
        number = joined("split_conditions").astype(np.float64)  # at a leaf, its value
        settings = learner["learner_model_param"]
        is_logistic = "logistic" in learner["objective"]["name"]
        base = float(settings["base_score"].strip("[]").split(",")[0])  # we give all outputs one
        gain = joined("loss_changes")[~is_leaf]
        return cls(
            roots=roots,
            left=left,
            column=np.where(is_leaf, 0, 2 * feature + 1 - joined("default_left")),
            threshold=np.where(is_leaf, np.nan, number).astype(np.float32),
            value=np.where(is_leaf, number, 0),
            gain=np.bincount(feature[~is_leaf], gain, int(settings["num_feature"])),
            base=float(np.log(base / (1 - base))) if is_logistic else base,
            is_logistic=is_logistic,
            depth=depth,
            outputs=int(settings.get("num_target", 1)),
            source=source,
        )

    def predict(self, matrix: np.ndarray) -> np.ndarray:
        """Returns what XGBoost would, for each row of features."""
        return self.predict_outputs(matrix)[:, 0]

    def predict_outputs(self, matrix: np.ndarray) -> np.ndarray:
        """Returns a column for each output."""
        both = np.empty((*matrix.shape, 2), matrix.dtype)
        np.fmax(matrix, -np.inf, out=both[..., 0])
        np.fmin(matrix, np.inf, out=both[..., 1])
        total = np.empty((len(matrix), self.outputs))
        for start in range(0, len(matrix), _ROWS_IN_CACHE):
            part = both[start : start + _ROWS_IN_CACHE]
            cells = part.ravel()
            # Flat arrays, since each call on so few nodes costs more than its work.
            starts = np.arange(0, part.size, part[0].size).repeat(len(self.roots))
            nodes = self.roots[None].repeat(len(part), axis=0).ravel()
            for _ in range(self.depth):
                goes_right = cells[self.column[nodes] + starts] >= self.threshold[nodes]
                nodes = self.left[nodes]
                nodes += goes_right.astype(nodes.dtype)  # quicker than the sum's own cast
            leaves = self.value[nodes].reshape(len(part), -1, self.outputs)
            total[start : start + len(part)] = leaves.sum(axis=1) + self.base
        return 1 / (1 + np.exp(-total)) if self.is_logistic else total


@dataclass(frozen=True)
class Blend:
    """How the networks and the trees are combined."""

    power: int
    """Trees learn efficiency to this power, so their effort goes to the kernels that can win."""
    contender: float
    """Below this, on the trees' scale, only the networks order the kernels."""
    tree_share: float
    far_behind: float
    """A lag in log time. The trees skip a kernel that is so far behind."""
    least_discounted: float = 1
    """The least chance of failure that raises a pair's time."""
    few_kernels: int = 0
    """Only older models set it. See `Ensemble.timed`."""
    caution: float = 0
    """Log time added per unit of the chance of failure. It replaces `least_discounted`."""


class PairScores(NamedTuple):
    log_ms: np.ndarray
    failure: np.ndarray
    best_log_ms: np.ndarray
    """The best log time on the pair's problem."""
    lead_failure: np.ndarray
    """The chance of failure of the problem's first anchor, with `caution` counted."""


class _Anchored(NamedTuple):
    """Some pairs, with the anchors of their problems added."""

    pairs: Pairs
    rows: np.ndarray
    """Positions of the original pairs in `pairs`."""
    anchor_rows: np.ndarray
    """Positions of the anchors in `pairs`, with a row for each problem."""


class _Prepared(NamedTuple):
    """What is computed once for a block of kernels."""

    networks: Networks
    may_fail: np.ndarray
    far_behind: np.ndarray
    every_kernel: bytes
    """The positions of them all, as the usual question has them."""


@dataclass(frozen=True, eq=False)
class Ensemble(Predictor):
    networks: list[Network]
    trees: Forest | None
    failures: Forest | None
    anchors: np.ndarray
    """Positions of the kernels that win most. The best of them stands for a problem's oracle."""
    reliable: np.ndarray
    """Positions of the kernels that were tried often and never failed."""
    blend: Blend
    timed: np.ndarray | None = None
    """If set, `far_behind` holds only for these kernels, and only among over `few_kernels`."""
    failures_by_kernel: Forest | None = None
    """Replaces `failures`. It reads the problem alone, and has an output for each kernel."""

    def predict(self, pairs: Pairs, *, all_run: bool = False) -> Prediction:
        return self.discounted(self.score(pairs), all_run=all_run)

    def discounted(self, scores: PairScores, *, all_run: bool) -> Prediction:
        """Raises the time of each pair that may fail."""
        log_ms, failure, _, lead_failure = scores
        if all_run or not np.count_nonzero(failure):
            return Prediction(log_ms, *np.zeros((2, len(log_ms))))
        if self.blend.caution:
            # Counted from the likely pick, so that it can be set beside measured times.
            penalty = self.blend.caution * (failure - lead_failure)
        else:
            risk = np.where(failure < self.blend.least_discounted, 0, np.minimum(failure, 0.5))
            penalty = -np.log1p(-risk)
        return Prediction(log_ms + penalty, failure, penalty)

    def failure(self, pairs: Pairs) -> np.ndarray:
        if self.failures is None:
            return self._failure_by_kernel(pairs)
        return self._failure(pairs, pairs.joint())

    def importance(self) -> np.ndarray | None:
        return None if self.trees is None else self.trees.gain

    def native_files(self) -> dict[str, bytes]:
        forests = {
            "trees.json": self.trees,
            "failures.json": self.failures or self.failures_by_kernel,
        }
        return {name: forest.source for name, forest in forests.items() if forest}

    def score(self, pairs: Pairs) -> PairScores:
        """PairScores each pair, with no discount for failures. No score depends on another pair."""
        if id(self) not in pairs.scores:
            size = len(pairs) if pairs.problems.count == 1 else _CHUNK_ROWS
            first, *more = map(self._score, pairs.chunks(size))
            joined = map(np.concatenate, zip(first, *more, strict=True))
            pairs.scores[id(self)] = PairScores(*joined) if more else first
        return pairs.scores[id(self)]

    def _score(self, pairs: Pairs) -> PairScores:
        problems, problem_of_pair = distinct(pairs.p, pairs.problems.count)
        anchored, rows, at_anchors = self._with_anchors(pairs, problems)
        joint = anchored.joint()
        log_ms = self._prepared(pairs).networks.predict(anchored, joint)
        failure = self._failure(anchored, joint)

        of_anchors = log_ms[at_anchors]
        risks = failure[at_anchors]
        doubtful = risks > 0.5
        if np.count_nonzero(doubtful):
            of_anchors[doubtful & ~doubtful.all(axis=1, keepdims=True)] = np.inf
        best = of_anchors.min(axis=1)[problem_of_pair]
        behind = self._blended(log_ms[rows] - best, pairs, joint._replace(row=joint.row[rows]))
        lead = (of_anchors + self.blend.caution * risks).argmin(axis=1)
        return PairScores(
            best + behind, failure[rows], best, risks[problem_of_pair, lead[problem_of_pair]]
        )

    def _with_anchors(self, pairs: Pairs, problems: np.ndarray) -> _Anchored:
        if pairs.problems.count == 1 and pairs.k.tobytes() == self._prepared(pairs).every_kernel:
            return _Anchored(pairs, pairs.k, self.anchors[None])
        anchored, place = pairs.distinct(
            np.concatenate([pairs.p, problems.repeat(len(self.anchors))]),
            np.concatenate([pairs.k, self.anchors[None].repeat(len(problems), axis=0).ravel()]),
        )
        at_anchors = place[len(pairs) :].reshape(len(problems), len(self.anchors))
        return _Anchored(anchored, place[: len(pairs)], at_anchors)

    def _prepared(self, pairs: Pairs) -> _Prepared:
        if self not in pairs.kernels.derived:
            k = np.arange(len(pairs.kernels.table))
            far_behind = np.full(len(k), self.blend.far_behind)
            if self.timed is not None:
                sure = np.isin(k, self.timed) & (len(self.anchors) > self.blend.few_kernels)
                far_behind[~sure] = 1
            networks = Networks(self.networks, pairs.features.names, pairs.kernels)
            may_fail = ~np.isin(k, self.reliable)
            pairs.kernels.derived[self] = _Prepared(networks, may_fail, far_behind, k.tobytes())
        return pairs.kernels.derived[self]

    def _failure(self, pairs: Pairs, joint: Joint) -> np.ndarray:
        if self.failures is None:
            return self._failure_by_kernel(pairs)
        chance = np.zeros(len(pairs))
        rows = self._prepared(pairs).may_fail[pairs.k].nonzero()[0]
        if len(rows):
            chance[rows] = self.failures.predict(pairs.rows(joint, rows))
        return chance

    def _failure_by_kernel(self, pairs: Pairs) -> np.ndarray:
        forest = self.failures_by_kernel
        if forest is None:
            return np.zeros(len(pairs))
        problems, problem_of_pair = distinct(pairs.p, pairs.problems.count)
        chances = forest.predict_outputs(pairs.problems.matrix[problems])
        is_measured = pairs.k < forest.outputs
        return np.where(
            is_measured, chances[problem_of_pair, pairs.k * is_measured], _UNKNOWN_KERNEL_FAILURE
        )

    def _blended(self, behind: np.ndarray, pairs: Pairs, joint: Joint) -> np.ndarray:
        """Corrects, by the trees, how far the networks put each pair behind the best."""
        blend = self.blend
        # Trees are the slow part, and could not lift a kernel that is far behind to the top.
        close = (behind < self._prepared(pairs).far_behind[pairs.k]).nonzero()[0]
        if self.trees is None or not len(close):
            return behind
        by_networks = np.exp(-blend.power * np.maximum(behind[close], -0.25))
        by_trees = self.trees.predict(pairs.rows(joint, close))
        # Among slow kernels the trees' error exceeds their signal, so the networks order those.
        by_trees = np.where(
            by_trees < blend.contender, np.minimum(by_networks, blend.contender), by_trees
        )
        behind[close] -= np.log(1 + blend.tree_share * (by_trees / by_networks - 1)) / blend.power
        return behind
