"""A fitted model: how fast each kernel will be on a problem, and whether it will run at all."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xgboost

from kernel_pipeline.model.features import Features, KernelBlock, ProblemBlock
from kernel_pipeline.model.network import Network

POWER = 4
"""Trees learn efficiency to this power, so that their effort goes to the kernels that can win."""
_CONTENDER = 0.1
_TREE_SHARE = 0.35
_CHUNK_ROWS = 8192


class Scores(NamedTuple):
    log_ms: np.ndarray
    failure: np.ndarray
    """The chance that the kernel cannot run the problem."""
    best_log_ms: np.ndarray
    """Of the pair's problem."""


class Raw(NamedTuple):
    """What each part of the model says of some pairs."""

    log_ms: np.ndarray
    merit: np.ndarray
    failure: np.ndarray


@dataclass(frozen=True)
class Ranker:
    features: Features
    networks: list[Network]
    trees: xgboost.Booster | None
    failures: xgboost.Booster | None
    anchors: np.ndarray
    """Positions of the kernels that win most. The best of them stands for a problem's oracle."""

    def score(
        self, problems: ProblemBlock, kernels: KernelBlock, p: np.ndarray, k: np.ndarray
    ) -> Scores:
        """`kernels` starts with the model's own. A pair's score depends on no other pair."""
        width, asked = len(kernels.names), np.unique(p)
        with_anchors = (asked[:, None] * width + self.anchors).ravel()
        pairs, place = np.unique(
            np.concatenate([p * np.int64(width) + k, with_anchors]), return_inverse=True
        )
        raw = self._raw(problems, kernels, *np.divmod(pairs, width))
        at_anchors = place[len(p) :].reshape(len(asked), len(self.anchors))
        times, doubtful = raw.log_ms[at_anchors], raw.failure[at_anchors] > 0.5
        best = np.where(doubtful & ~doubtful.all(axis=1, keepdims=True), np.inf, times).min(axis=1)
        best = best[np.searchsorted(asked, p)]
        log_ms, merit, failure = (part[place[: len(p)]] for part in raw)
        if self.trees is not None:
            by_network = np.exp(-POWER * np.clip(log_ms - best, -0.25, 10))
            beyond = log_ms - best - np.clip(log_ms - best, -0.25, 10)
            # Among slow kernels the trees' error exceeds their signal, so the network orders them.
            merit = np.where(merit < _CONTENDER, np.minimum(by_network, _CONTENDER), merit)
            blend = _TREE_SHARE * merit + (1 - _TREE_SHARE) * by_network
            log_ms = best - np.log(blend) / POWER + beyond
        return Scores(log_ms, failure, best)

    def failure(
        self, problems: ProblemBlock, kernels: KernelBlock, p: np.ndarray, k: np.ndarray
    ) -> np.ndarray:
        if self.failures is None:
            return np.zeros(len(p))
        return self.failures.inplace_predict(self.features.pairs(problems, kernels, p, k)[0])

    def _raw(
        self, problems: ProblemBlock, kernels: KernelBlock, p: np.ndarray, k: np.ndarray
    ) -> Raw:
        raw = Raw(*np.zeros((3, len(p))))
        for start in range(0, len(p), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            matrix, prior = self.features.pairs(problems, kernels, p[rows], k[rows])
            raw.log_ms[rows] = prior + sum(n.predict(matrix) for n in self.networks) / len(
                self.networks
            )
            for booster, result in ((self.trees, raw.merit), (self.failures, raw.failure)):
                if booster is not None:
                    result[rows] = booster.inplace_predict(matrix, validate_features=False)
        return raw

    def save(self, folder: Path) -> None:
        (folder / "features.json").write_text(self.features.model_dump_json(indent=1), "utf-8")
        np.save(folder / "anchors.npy", self.anchors)
        for number, network in enumerate(self.networks):
            np.savez(folder / f"network_{number}.npz", allow_pickle=False, **network.arrays)
        for name, booster in (("trees", self.trees), ("failures", self.failures)):
            if booster is not None:
                (folder / f"{name}.ubj").write_bytes(booster.save_raw("ubj"))

    @classmethod
    def load(cls, folder: Path) -> "Ranker":
        def booster(name: str) -> xgboost.Booster | None:
            path = folder / f"{name}.ubj"
            if not path.exists():
                return None
            # One thread: starting more costs more than ranking one problem does.
            return xgboost.Booster({"nthread": 1}, model_file=bytearray(path.read_bytes()))

        def network(path: Path) -> Network:
            with np.load(path, allow_pickle=False) as arrays:
                return Network(dict(arrays))

        return cls(
            Features.model_validate_json((folder / "features.json").read_bytes()),
            [network(path) for path in sorted(folder.glob("network_*.npz"))],
            booster("trees"),
            booster("failures"),
            np.load(folder / "anchors.npy", allow_pickle=False),
        )
