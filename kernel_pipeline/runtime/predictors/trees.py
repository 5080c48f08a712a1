"""Runs the trees of an XGBoost JSON model with numpy.

XGBoost's own call costs half a millisecond before its first row, and a second to import.
"""

from dataclasses import dataclass

import msgspec
import numpy as np

_ROWS_IN_CACHE = 64


class _Tree(msgspec.Struct):
    left_children: list[int]
    right_children: list[int]
    split_indices: list[int]
    split_conditions: list[float]
    """At a leaf, its value."""
    default_left: list[int]
    loss_changes: list[float]


@dataclass(frozen=True)
class Forest:
    source: bytes
    """What XGBoost saved, and can load."""
    roots: np.ndarray
    left: np.ndarray
    """A leaf is its own left child. The right child is the next node."""
    column: np.ndarray
    """Twice the feature, and one more where a missing value goes right."""
    threshold: np.ndarray
    value: np.ndarray
    gain: np.ndarray
    """By feature."""
    base: float
    is_logistic: bool
    depth: int

    @classmethod
    def parse(cls, source: bytes) -> "Forest":
        learner = msgspec.json.decode(source)["learner"]
        trees = msgspec.convert(learner["gradient_booster"]["model"]["trees"], list[_Tree])
        left, right, feature, number, goes_left, gain = (
            np.concatenate([getattr(tree, name) for tree in trees])
            for name in _Tree.__struct_fields__
        )
        sizes, is_leaf = [len(tree.left_children) for tree in trees], left < 0
        if (right != left + 1)[~is_leaf].any():
            raise ValueError("its trees are laid out in an unknown way")
        roots, nodes = np.cumsum([0, *sizes[:-1]]), np.arange(len(left))
        left = np.where(is_leaf, nodes, left + np.repeat(roots, sizes))
        depth, level = 0, roots
        while len(level := left[level[~is_leaf[level]]]) and depth < len(nodes):
            depth, level = depth + 1, np.concatenate([level, level + 1])
        settings, is_logistic = (
            learner["learner_model_param"],
            "logistic" in learner["objective"]["name"],
        )
        base = float(settings["base_score"].strip("[]"))
        return cls(
            source,
            roots,
            left,
            np.where(is_leaf, 0, 2 * feature + 1 - goes_left),
            np.where(is_leaf, np.nan, number).astype(np.float32),
            number,
            np.bincount(feature[~is_leaf], gain[~is_leaf], int(settings["num_feature"])),
            float(np.log(base / (1 - base))) if is_logistic else base,
            is_logistic,
            depth,
        )

    def predict(self, matrix: np.ndarray) -> np.ndarray:
        missing = np.isnan(matrix)
        both = np.stack([np.where(missing, -np.inf, matrix), np.where(missing, np.inf, matrix)], 2)
        total = np.empty(len(matrix))
        for start in range(0, len(matrix), _ROWS_IN_CACHE):
            part = both[start : start + _ROWS_IN_CACHE]
            cells, starts = part.ravel(), np.arange(len(part))[:, None] * part[0].size
            nodes = np.broadcast_to(self.roots, (len(part), len(self.roots)))
            for _ in range(self.depth):
                goes_right = cells.take(self.column.take(nodes) + starts) >= self.threshold.take(
                    nodes
                )
                nodes = self.left.take(nodes) + goes_right
            total[start : start + len(part)] = self.value.take(nodes).sum(axis=1) + self.base
        return 1 / (1 + np.exp(-total)) if self.is_logistic else total
