"""The one training recipe."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import xgboost

from kernel_pipeline.common.settings import TrainingSettings
from kernel_pipeline.data.frames import columns_of
from kernel_pipeline.data.training_set import CUT_SLOWDOWN, TrainingSet
from kernel_pipeline.runtime.constraints import Constraints
from kernel_pipeline.runtime.features import Features, KernelBlock, ProblemBlock
from kernel_pipeline.runtime.model import Policy, Terms
from kernel_pipeline.runtime.predictors.ensemble import Blend, Ranker
from kernel_pipeline.runtime.predictors.mlp import Network
from kernel_pipeline.runtime.predictors.trees import Forest
from kernel_pipeline.training.mlp import Shape, fit_networks
from kernel_pipeline.training.restrictions import learn_restrictions

_BLEND = Blend()
_MAX_ANCHORS = 48
_MIN_STEPS = 400
_OFTEN = 50
_ENOUGH_FAILURES = 5
# Times the slowest kernel kept. A wide margin keeps noise in the fit from lifting a cut kernel.
_CUT_LABEL = 1.5
_LEAST_FILLED = 16  # kernels a problem
_MANY_PROBLEMS, _FEW_KERNELS = 2500, 24
_SLOW_ROWS_KEPT = 0.2
_CHUNK_ROWS = 100_000


@dataclass(frozen=True)
class Trainer:
    """Fits on any part of one training set."""

    data: TrainingSet
    settings: TrainingSettings

    @cached_property
    def features(self) -> Features:
        return Features.of(self.data)

    @cached_property
    def problems(self) -> ProblemBlock:
        return self.features.problems(columns_of(self.data.problems))

    @cached_property
    def kernels(self) -> KernelBlock:
        return self.features.kernels(self.data.kernels)

    def fit(self, keep: np.ndarray | None = None) -> Policy:
        """`keep` is a mask of the pairs to learn from."""
        data = self.data if keep is None else self.data.with_pairs(keep)
        barriers = Constraints.learn(
            self.features, self.problems, self.kernels, data.problem, data.kernel, data.works
        )
        restrictions = learn_restrictions(
            self.problems.fields,
            self.features.op,
            data.problem[data.works],
            data.kernel[data.works],
        )
        never_worked = _never_worked(data)
        data = self._capped(self._with_cut_pairs(data))
        matrix, prior = self._matrix(data.problem, data.kernel)
        efficiency = data.efficiency("label_ms")
        # Where few kernels were timed, the best seen is not the oracle, and the trees' target
        # would be too high. The networks compare only what was timed, so they take every row.
        scorable = data.scorable(self.settings.min_candidates)[data.problem]
        with ThreadPoolExecutor(1) as beside:
            trees = beside.submit(self._trees, matrix, efficiency, scorable & data.works)
            failures = beside.submit(self._failures, data, matrix)
            networks = self._networks(data, matrix, prior)
        counted = scorable if scorable.any() else np.ones(len(scorable), bool)
        tries = np.bincount(data.kernel[counted], minlength=len(data.kernels))
        total = np.bincount(data.kernel[counted], efficiency[counted], len(data.kernels))
        wins = np.bincount(data.kernel, efficiency**50, len(data.kernels))
        anchors = np.argsort(-wins, kind="stable")[: min(_MAX_ANCHORS, (wins > 0).sum())]
        terms = Terms(
            barriers=barriers,
            # One more try that counts 0 keeps a single lucky timing from the top.
            mean_efficiency=(total / (tries + 1) * (1 + 1 / tries.max())).tolist(),
            lists_all_that_apply=data.about.lists_all_that_apply,
            restrictions=restrictions,
            never_worked=never_worked,
        )
        return Policy(
            Ranker(
                self.features,
                networks,
                trees.result(),
                failures.result(),
                anchors,
                self._reliable(data),
                np.unique(data.kernel[data.works]),
                _BLEND,
            ),
            terms,
        )

    def _reliable(self, data: TrainingSet) -> np.ndarray:
        tries = np.bincount(data.kernel, minlength=len(data.kernels))
        spotless = tries == np.bincount(data.kernel, data.works, len(tries))
        return np.flatnonzero(
            spotless & (tries >= _OFTEN) & ~data.absent_means("unsupported").any()
        )

    def _with_cut_pairs(self, data: TrainingSet) -> TrainingSet:
        """Adds the pairs that were left out for being slow, so that the model avoids them."""
        if data.is_winners_only and not data.scorable(self.settings.min_candidates).any():
            data = replace(data, origins=data.origins.assign(absent="slow"))
        cut = np.flatnonzero(data.absent_means("slow") & (data.timed_count > 0))
        if not len(cut):
            return data
        kernels = np.unique(data.kernel[data.works])
        width = min(len(kernels), max(_LEAST_FILLED, self.settings.max_pairs // len(cut)))
        # Each problem takes the next stretch of one shuffled list, so all kernels get their turn.
        k = np.resize(
            np.random.default_rng(self.settings.seed).permutation(kernels), len(cut) * width
        )
        p = np.repeat(cut, width)
        ms = data.implied_ms(p, k) * (_CUT_LABEL / CUT_SLOWDOWN)
        added = pd.DataFrame({"problem": p, "kernel": k, "latency_ms": ms, "label_ms": ms})
        added = added[(data.find_pairs(p, k) < 0) & np.isfinite(ms)]
        pairs = pd.concat(
            [data.pairs[list(added)].assign(was_cut=False), added.assign(was_cut=True)]
        )
        return replace(data, pairs=pairs.sort_values(["problem", "kernel"], ignore_index=True))

    def _capped(self, data: TrainingSet) -> TrainingSet:
        """Problems lie in the order of their hashes, so the first ones are a fair sample."""
        if len(data.pairs) <= self.settings.max_pairs:
            return data
        last = data.problem[max(self.settings.max_pairs, int(data.works.argmax()))]
        return data.with_pairs(data.problem <= last)

    def _matrix(self, p: np.ndarray, k: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chunks = (slice(start, start + _CHUNK_ROWS) for start in range(0, len(p), _CHUNK_ROWS))
        parts = [self.features.pairs(self.problems, self.kernels, p[c], k[c]) for c in chunks]
        return np.vstack([part[0] for part in parts]), np.concatenate([part[1] for part in parts])

    def _networks(self, data: TrainingSet, matrix: np.ndarray, prior: np.ndarray) -> list[Network]:
        rows, most = data.works, self.settings.network_steps
        log_ms = np.log(data.pairs["label_ms"].to_numpy()[rows])
        steps = min(most, max(_MIN_STEPS, len(log_ms) // 2))
        was_cut = data.pairs["was_cut"].to_numpy()[rows] if "was_cut" in data.pairs else None
        # With so few real timings, more networks average out more of each one's guesses.
        count = self.settings.networks * (1 if was_cut is None else 2)
        seeds = [self.settings.seed * 1000 + number for number in range(count)]
        # Among a few kernels, and with this many problems, a lighter network leaves little to lose.
        if (
            np.count_nonzero(data.timed_count) >= _MANY_PROBLEMS
            and len(data.kernels) <= _FEW_KERNELS
        ):
            steps, seeds = steps // 2 + 1, seeds[:1]
        return fit_networks(
            matrix[rows],
            data.problem[rows],
            log_ms,
            log_ms - prior[rows],
            steps,
            seeds,
            Shape(),
            was_cut,
        )

    def _trees(self, matrix: np.ndarray, efficiency: np.ndarray, rows: np.ndarray) -> Forest | None:
        s = self.settings
        if rows.sum() > 20_000:  # a sample of the slow kernels shows as well as all where they lie
            lucky = np.random.default_rng(s.seed).random(len(rows)) < _SLOW_ROWS_KEPT
            rows = rows & ((efficiency > 0.5) | lucky)
        options = {"max_depth": s.max_depth, "eta": s.learning_rate, "subsample": s.row_share}
        options |= {"colsample_bytree": max(s.column_share, min(1.0, 12 / matrix.shape[1]))}
        options |= {"min_child_weight": 5 if rows.sum() > 1000 else 1}
        return (
            self._boost(matrix[rows], efficiency[rows] ** _BLEND.power, s.trees, options)
            if rows.any()
            else None
        )

    def _failures(self, data: TrainingSet, matrix: np.ndarray) -> Forest | None:
        # A problem on which nothing ran tells of the run, not of the kernels.
        complete = data.absent_means("unsupported")
        telling = ((data.timed_count > 0) | complete)[data.problem]
        matrix, failed = matrix[telling], ~data.works[telling]
        listed = np.unique(data.problem[complete[data.problem]])
        if len(listed := listed[: self.settings.max_pairs // len(data.kernels) + 1]):
            p, k = (axis.ravel() for axis in np.meshgrid(listed, np.arange(len(data.kernels))))
            absent = (data.find_pairs(p, k) < 0) & np.isinf(data.implied_ms(p, k))
            if absent.any():
                # Problems beyond the cap would show only their successes.
                kept = ~(complete[data.problem] & (data.problem > listed[-1]))[telling]
                matrix = np.vstack([matrix[kept], self._matrix(p[absent], k[absent])[0]])
                failed = np.append(failed[kept], np.ones(absent.sum(), bool))
        if not failed.any():
            return None
        options = {
            "objective": "binary:logistic",
            "max_depth": 6,
            "eta": 0.4,
            "min_child_weight": 0.2,
            "base_score": 0.1,
        }
        return self._boost(matrix, failed, 30, options)

    def _boost(self, matrix: np.ndarray, target: np.ndarray, rounds: int, options: dict) -> Forest:
        shared = {"nthread": 1, "max_bin": 128}
        rows = xgboost.QuantileDMatrix(matrix, target, nthread=1, max_bin=128)
        booster = xgboost.train(options | shared | {"seed": self.settings.seed}, rows, rounds)
        return Forest.parse(bytes(booster.save_raw("json")))


def _never_worked(data: TrainingSet) -> list[int]:
    telling = data.timed_count[data.problem] > 0
    tries = np.bincount(data.kernel[telling], minlength=len(data.kernels))
    successes = np.bincount(data.kernel, data.works, len(data.kernels))
    return np.flatnonzero((tries >= _ENOUGH_FAILURES) & (successes == 0)).tolist()
