"""Fits the ensemble: networks for the log time, and XGBoost for efficiency and for failures."""

from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from kernel_pipeline.common.settings import TrainingSettings
from kernel_pipeline.runtime.features import Pairs
from kernel_pipeline.runtime.predictors import Ensemble
from kernel_pipeline.runtime.predictors.ensemble import Blend, Forest
from kernel_pipeline.runtime.predictors.mlp import Network
from kernel_pipeline.timings.training_set import CUT_SLOWDOWN, TrainingSet
from kernel_pipeline.training.boosting import boost
from kernel_pipeline.training.mlp import SMALL_TABLE, NetworkShape, Schedule, fit_networks

_BLEND = Blend(power=4, contender=0.1, tree_share=0.35, far_behind=0.08, least_discounted=0.1)
_UNTILED_BLEND = replace(_BLEND, tree_share=0.5, far_behind=0.3)
_MAX_ANCHORS = 48
_SMALL_STEPS = 200
_ROWS_PER_STEP = 8
_OFTEN = 50
_THIN_TABLE = 10_000  # timings, of kernels that were not timed often
_THIN_STEPS = 400
_THIN_DECAY = 1.2
_DECAY_IN_ALL = 480  # a longer fit spreads it over its steps
_MANY_PROBLEMS = 2500
_MORE_LEVELS = 3  # of a tree, which so many problems can fill
_FEW_KERNELS = 24
_SLOW_ROWS_KEPT = 0.2
_LEAST_GAIN = 0.003  # smaller splits follow noise, and would be half of all
_FAILURE_OPTIONS = {
    "objective": "binary:logistic",
    "max_depth": 6,
    "eta": 0.4,
    "min_child_weight": 0.2,
    "base_score": 0.1,
    "max_bin": 128,
}
# A library's own tests of what applies have many clauses, which so many rows can show.
_MANY_ROWS = 30_000
_INTRICATE_OPTIONS = _FAILURE_OPTIONS | {
    "max_depth": 10,
    "min_child_weight": 1,
    "colsample_bytree": 0.4,
    "max_bin": 64,
}
_BY_KERNEL_OPTIONS = {
    "objective": "binary:logistic",
    "max_depth": 6,
    "eta": 0.25,
    "lambda": 5,
    "min_child_weight": 0.5,
    "colsample_bytree": 0.5,
    "base_score": 0.5,
    "max_bin": 64,
}
_BY_KERNEL_ROUNDS = 40
_CAUTION = 2  # more costs efficiency, and spares few failures
# Times the slowest kernel kept. A wide margin keeps noise in the fit from lifting a cut kernel.
_CUT_LABEL = 1.5
_LEAST_FILLED = 16  # kernels a problem
_CHUNK_ROWS = 100_000


@dataclass(frozen=True)
class TrainingSample:
    """The pairs that a predictor is fitted to."""

    data: TrainingSet
    pairs: Pairs
    """The features' view of each row of `data`."""
    settings: TrainingSettings

    @classmethod
    def of(cls, data: TrainingSet, pairs: Pairs, settings: TrainingSettings) -> "TrainingSample":
        """Adds the pairs that were cut for being slow, and keeps no more than `max_pairs`."""
        data = _capped(_with_cut_pairs(data, settings), settings)
        return cls(data, pairs.others(data.problem, data.kernel), settings)

    @property
    def is_tiled(self) -> bool:
        """Whether pairs have features. If not, a model must learn how problem and kernel meet."""
        return bool(self.pairs.features.names.pair)

    @cached_property
    def efficiency(self) -> np.ndarray:
        return self.data.efficiency("label_ms")

    @cached_property
    def scorable(self) -> np.ndarray:
        """Marks the rows of problems on which enough was timed for the best to be the oracle."""
        return self.data.scorable(self.settings.min_candidates)[self.data.problem]

    @cached_property
    def mean_efficiency(self) -> np.ndarray:
        """Each kernel's mean efficiency, over the scorable problems if there are any."""
        counted = self.scorable if self.scorable.any() else np.ones(len(self.scorable), bool)
        kernel = self.data.kernel[counted]
        tries = np.bincount(kernel, minlength=len(self.data.kernels))
        total = np.bincount(kernel, self.efficiency[counted], len(tries))
        # One more try that counts 0 keeps a single lucky timing from the top.
        return total / (tries + 1) * (1 + 1 / tries.max())


def feature_matrix(pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """Returns `Pairs.matrix` of many pairs, with little memory beside the result."""
    parts = [chunk.matrix() for chunk in pairs.chunks(_CHUNK_ROWS)]
    return np.vstack([part[0] for part in parts]), np.concatenate([part[1] for part in parts])


def _with_cut_pairs(data: TrainingSet, settings: TrainingSettings) -> TrainingSet:
    if data.is_winners_only and not data.scorable(settings.min_candidates).any():
        data = replace(data, origins=data.origins.assign(absent="slow"))
    cut = np.flatnonzero(data.absent_means("slow") & (data.timed_count > 0))
    if not len(cut):
        return data
    kernels = np.unique(data.kernel[data.works])
    width = min(len(kernels), max(_LEAST_FILLED, settings.max_pairs // len(cut)))
    # Each problem takes the next stretch of one shuffled list, so all kernels get their turn.
    k = np.resize(np.random.default_rng(settings.seed).permutation(kernels), len(cut) * width)
    p = np.repeat(cut, width)
    ms = data.implied_ms(p, k) * (_CUT_LABEL / CUT_SLOWDOWN)
    added = pd.DataFrame({"problem": p, "kernel": k, "latency_ms": ms, "label_ms": ms})
    added = added[(data.find_pairs(p, k) < 0) & np.isfinite(ms)]
    pairs = pd.concat([data.pairs[list(added)].assign(was_cut=False), added.assign(was_cut=True)])
    return replace(data, pairs=pairs.sort_values(["problem", "kernel"], ignore_index=True))


def _capped(data: TrainingSet, settings: TrainingSettings) -> TrainingSet:
    if len(data.pairs) <= settings.max_pairs:
        return data
    # Problems lie in the order of their hashes, so the first ones are a fair sample.
    last = data.problem[max(settings.max_pairs, int(data.works.argmax()))]
    return data.with_pairs(data.problem <= last)


def fit_ensemble(sample: TrainingSample) -> Ensemble:
    """Fits the networks, and the trees beside them on another thread."""
    data = sample.data
    matrix, prior = feature_matrix(sample.pairs)
    wins = np.bincount(data.kernel, sample.efficiency**50, len(data.kernels))
    by_kernel = sample.pairs.features.reads_divisors
    with ThreadPoolExecutor(1) as beside:
        trees = beside.submit(fit_trees, sample, matrix)
        failures = beside.submit(_failures_by_kernel if by_kernel else _failures, sample, matrix)
        if len(matrix) <= SMALL_TABLE:
            wait([trees, failures])  # they would only take turns at the GIL
        networks = _networks(sample, matrix, prior)
    blend = _BLEND if sample.is_tiled else _UNTILED_BLEND
    # A few kernels are too few for the networks alone to judge a new one by.
    timed = np.unique(data.kernel)
    return Ensemble(
        networks=networks,
        trees=trees.result(),
        failures=None if by_kernel else failures.result(),
        failures_by_kernel=failures.result() if by_kernel else None,
        anchors=np.argsort(-wins, kind="stable")[: min(_MAX_ANCHORS, (wins > 0).sum())],
        reliable=_reliable(data),
        blend=replace(blend, caution=_CAUTION) if by_kernel else blend,
        timed=timed if len(timed) <= _FEW_KERNELS else None,
    )


def _reliable(data: TrainingSet) -> np.ndarray:
    tries = np.bincount(data.kernel, minlength=len(data.kernels))
    never_failed = tries == np.bincount(data.kernel, data.works, len(tries))
    return np.flatnonzero(
        never_failed & (tries >= _OFTEN) & ~data.absent_means("unsupported").any()
    )


def _is_easy(data: TrainingSet) -> bool:
    """Whether so many problems have so few rivals that a lighter fit loses nothing."""
    rivals = data.timed_count.max() if data.about.lists_all_that_apply else len(data.kernels)
    return bool(np.count_nonzero(data.timed_count) >= _MANY_PROBLEMS and rivals <= _FEW_KERNELS)


def _networks(sample: TrainingSample, matrix: np.ndarray, prior: np.ndarray) -> list[Network]:
    data = sample.data
    settings = sample.settings
    rows = data.works
    log_ms = np.log(data.pairs["label_ms"].to_numpy()[rows])
    was_cut = data.pairs["was_cut"].to_numpy()[rows] if "was_cut" in data.pairs else None
    # With so few real timings, more networks average out more of each one's guesses.
    count = 1 if _is_easy(data) else settings.networks * (1 if was_cut is None else 2)
    seeds = [settings.seed * 1000 + number for number in range(count)]
    # A smooth gate costs more, and extrapolates better where no analytic cost leads the way.
    shape = NetworkShape(gate="ramp" if sample.is_tiled else "sigmoid")
    target = log_ms - prior[rows]
    return fit_networks(
        matrix[rows], data.problem[rows], log_ms, target, _schedule(sample), seeds, shape, was_cut
    )


def _schedule(sample: TrainingSample) -> Schedule:
    """Chooses the optimizer. From few timings, AdamW with a strong decay guesses better."""
    data = sample.data
    timings = int(data.works.sum())
    most = sample.settings.network_steps
    are_solvers = data.about.lists_all_that_apply and not sample.is_tiled
    is_thin = timings < min(_OFTEN * len(np.unique(data.kernel)), _THIN_TABLE)
    if is_thin and not are_solvers:
        enough_for_a_handful = 100 + 3 * timings
        steps = min(most, enough_for_a_handful, _THIN_STEPS + timings // _ROWS_PER_STEP)
        return Schedule(steps, 256, decay=min(_THIN_DECAY, _DECAY_IN_ALL / steps), rate=0.03)
    # The truer the analytic cost, the closer a network is held to it.
    decay = 0.01 if not sample.is_tiled else 0.05 if sample.pairs.features.tiling else 0.2
    if timings > SMALL_TABLE:
        steps = min(most, timings // _ROWS_PER_STEP)
        return Schedule(steps // 2 + 1 if _is_easy(data) else steps, 512, decay, rotates=True)
    steps = min(most, _SMALL_STEPS)
    if are_solvers:
        return Schedule(steps, 256, decay, rotates=True)
    return Schedule(steps, 256, decay=0.7, rate=0.03)


def fit_trees(
    sample: TrainingSample, matrix: np.ndarray, power: int = _BLEND.power
) -> Forest | None:
    """Fits XGBoost to a power of the efficiency. None if no problem has an oracle."""
    settings = sample.settings
    # Where few kernels were timed, the best seen is not the oracle, and the trees' target
    # would be too high. The networks compare only what was timed, so they take every row.
    rows = sample.scorable & sample.data.works
    if rows.sum() > 20_000:  # a sample of the slow kernels shows as well as all where they lie
        sampled = np.random.default_rng(settings.seed).random(len(rows)) < _SLOW_ROWS_KEPT
        rows &= (sample.efficiency > 0.5) | sampled
    if not rows.any():
        return None
    is_easy = _is_easy(sample.data)
    stride = 2 if is_easy or len(matrix) <= SMALL_TABLE else 1
    options = {
        "max_depth": settings.max_depth + (_MORE_LEVELS if is_easy else 0),
        "eta": min(stride * settings.learning_rate, 1),
        "subsample": settings.row_share,
        "colsample_bytree": max(settings.column_share, min(1.0, 12 / matrix.shape[1])),
        "min_child_weight": 5 if rows.sum() > 1000 else 1,
        "gamma": _LEAST_GAIN,
        "max_bin": 64,
    }
    target = sample.efficiency[rows] ** power
    return _forest(sample, matrix[rows], target, -(-settings.trees // stride), options)


def _failures(sample: TrainingSample, matrix: np.ndarray) -> Forest | None:
    data = sample.data
    # A problem on which nothing ran is evidence about the run, not the kernels.
    complete = data.absent_means("unsupported")
    informative = ((data.timed_count > 0) | complete)[data.problem]
    matrix = matrix[informative]
    failed = ~data.works[informative]
    weights = np.ones(len(failed))
    listed = np.unique(data.problem[complete[data.problem]])
    if len(listed := listed[: sample.settings.max_pairs // len(data.kernels) + 1]):
        p, k = (axis.ravel() for axis in np.meshgrid(listed, np.arange(len(data.kernels))))
        absent = (data.find_pairs(p, k) < 0) & np.isinf(data.implied_ms(p, k))
        if absent.any():
            # Problems beyond the cap would show only their successes.
            under_cap = ~(complete[data.problem] & (data.problem > listed[-1]))[informative]
            # They may be ten times the rest, and a weighted sample teaches as much.
            share = min(1, max(_MANY_ROWS, 1.5 * under_cap.sum()) / absent.sum())
            absent &= np.random.default_rng(sample.settings.seed).random(len(absent)) < share
            unsupported, _ = feature_matrix(sample.pairs.others(p[absent], k[absent]))
            matrix = np.vstack([matrix[under_cap], unsupported])
            failed = np.append(failed[under_cap], np.ones(absent.sum(), bool))
            weights = np.append(weights[under_cap], np.full(absent.sum(), 1 / share))
    if not failed.any():
        return None
    if len(listed) and len(failed) > _MANY_ROWS:
        return _forest(sample, matrix, failed, 20, _INTRICATE_OPTIONS, weights=weights)
    return _forest(sample, matrix, failed, 30, _FAILURE_OPTIONS, weights=weights)


def _failures_by_kernel(sample: TrainingSample, _: np.ndarray) -> Forest:
    """Fits separate trees for each kernel, on the features of the problems."""
    data = sample.data
    problems = np.unique(data.problem)
    informative = ((data.timed_count > 0) | data.absent_means("unsupported"))[problems]
    problems = problems[informative][: sample.settings.max_pairs // len(data.kernels) + 1]
    p, k = np.meshgrid(problems, np.arange(len(data.kernels)), indexing="ij")
    rows = data.find_pairs(p, k)
    failed = (rows < 0) | ~data.works[rows]
    is_known = (rows >= 0) | np.isinf(data.implied_ms(p, k))

    def logistic_loss(margins: np.ndarray, _: object) -> tuple[np.ndarray, np.ndarray]:
        """Returns XGBoost's usual gradients, less those of the pairs that nobody tried."""
        chance = 1 / (1 + np.exp(-margins.reshape(failed.shape)))
        return (chance - failed) * is_known, chance * (1 - chance) * is_known

    matrix = sample.pairs.problems.matrix[problems]
    options = _BY_KERNEL_OPTIONS
    return _forest(sample, matrix, failed, _BY_KERNEL_ROUNDS, options, objective=logistic_loss)


def _forest(
    sample: TrainingSample,
    matrix: np.ndarray,
    target: np.ndarray,
    rounds: int,
    options: dict[str, Any],
    **more: Any,
) -> Forest:
    booster = boost(matrix, target, rounds, options | {"seed": sample.settings.seed}, **more)
    return Forest.from_xgboost(bytes(booster.save_raw("json")))
