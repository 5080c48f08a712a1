"""Runs the trees of an XGBoost model with numpy.

XGBoost's own call costs half a millisecond before its first row, and a second to import.
"""

import json
from dataclasses import dataclass, field

import numpy as np

_ROWS_IN_CACHE = 64


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees, end to end."""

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
        """Gives what XGBoost would, for each row of features."""
        return self.predict_outputs(matrix)[:, 0]

    def predict_outputs(self, matrix: np.ndarray) -> np.ndarray:
        """Gives a column for each output."""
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
