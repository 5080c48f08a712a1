"""A fitted model: how fast each kernel will be on a problem, and whether it will run at all."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from kernel_pipeline.runtime.features import Features, KernelBlock, ProblemBlock
from kernel_pipeline.runtime.predictors.mlp import Network, predict_mean
from kernel_pipeline.runtime.predictors.trees import Forest

_CHUNK_ROWS = 2048
_POSITIONS = ("anchors", "reliable", "timed")


class Blend(BaseModel, frozen=True):
    """How networks and trees are combined. The defaults are those of models that store none."""

    power: int = 4
    """Trees learn efficiency to this power, so their effort goes to the kernels that can win."""
    contender: float = 0.1
    tree_share: float = 0.35
    far_behind: float = 0.2
    """In log time."""
    few_kernels: int = 12


class Scores(NamedTuple):
    log_ms: np.ndarray
    failure: np.ndarray
    """The chance that the kernel cannot run the problem."""
    best_log_ms: np.ndarray
    """Of the pair's problem."""


@dataclass(frozen=True)
class Ranker:
    features: Features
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

    def score(
        self, problems: ProblemBlock, kernels: KernelBlock, p: np.ndarray, k: np.ndarray
    ) -> Scores:
        """`p` is sorted, and `kernels` starts with the model's own. No pair's score depends on
        another.
        """
        if len(p) > _CHUNK_ROWS:
            parts = [
                self.score(problems, kernels, p[at : at + _CHUNK_ROWS], k[at : at + _CHUNK_ROWS])
                for at in range(0, len(p), _CHUNK_ROWS)
            ]
            return Scores(*map(np.concatenate, zip(*parts, strict=True)))
        width, (asked, which) = np.int64(len(kernels.names)), np.unique(p, return_inverse=True)
        with_anchors = (asked[:, None] * width + self.anchors).ravel()
        pairs, place = np.unique(np.concatenate([p * width + k, with_anchors]), return_inverse=True)
        matrix, prior = self.features.pairs(problems, kernels, *np.divmod(pairs, width))
        log_ms, failure = (
            prior + predict_mean(self.networks, matrix),
            self._failure(matrix, pairs % width),
        )

        rows, at_anchors = place[: len(p)], place[len(p) :].reshape(len(asked), len(self.anchors))
        doubtful = failure[at_anchors] > 0.5
        doubtful &= ~doubtful.all(axis=1, keepdims=True)
        best = np.where(doubtful, np.inf, log_ms[at_anchors]).min(axis=1)[which]
        return Scores(best + self._blend(log_ms[rows] - best, matrix[rows], k), failure[rows], best)

    def failure(
        self, problems: ProblemBlock, kernels: KernelBlock, p: np.ndarray, k: np.ndarray
    ) -> np.ndarray:
        if self.failures is None:
            return np.zeros(len(p))
        return self._failure(self.features.pairs(problems, kernels, p, k)[0], k)

    def _failure(self, matrix: np.ndarray, k: np.ndarray) -> np.ndarray:
        chance = np.zeros(len(k))
        if self.failures is not None and (asked := ~np.isin(k, self.reliable)).any():
            chance[asked] = self.failures.predict(matrix[asked])
        return chance

    def _blend(self, behind: np.ndarray, matrix: np.ndarray, k: np.ndarray) -> np.ndarray:
        """How far each pair's log time is behind the best, by networks and trees together."""
        near, blend = np.maximum(behind, -0.25), self.blend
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

    def save(self, folder: Path) -> None:
        (folder / "features.json").write_text(self.features.model_dump_json(indent=1), "utf-8")
        (folder / "blend.json").write_text(self.blend.model_dump_json(indent=1), "utf-8")
        for name in _POSITIONS:
            np.save(folder / f"{name}.npy", getattr(self, name))
        for number, network in enumerate(self.networks):
            np.savez(folder / f"network_{number}.npz", allow_pickle=False, **network.arrays)
        for name, forest in (("trees", self.trees), ("failures", self.failures)):
            if forest is not None:
                (folder / f"{name}.json").write_bytes(forest.source)

    @classmethod
    def load(cls, folder: Path) -> "Ranker":
        def forest(name: str) -> Forest | None:
            path = folder / f"{name}.json"
            return Forest.parse(path.read_bytes()) if path.exists() else None

        def network(path: Path) -> Network:
            with np.load(path, allow_pickle=False) as arrays:
                return Network(dict(arrays))

        blend = folder / "blend.json"
        return cls(
            Features.model_validate_json((folder / "features.json").read_bytes()),
            [network(path) for path in sorted(folder.glob("network_*.npz"))],
            forest("trees"),
            forest("failures"),
            **{name: np.load(folder / f"{name}.npy", allow_pickle=False) for name in _POSITIONS},
            blend=Blend.model_validate_json(blend.read_bytes()) if blend.exists() else Blend(),
        )
