"""Decides, by held-out problems, which related model to start from, and how far."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.predictors import Transferred
from kernel_pipeline.timings.scoring import folds_of
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.cross_validation import in_parallel
from kernel_pipeline.training.fit import Trainer
from kernel_pipeline.training.related import BlindSources, Related, Start

_LEAST_PROBLEMS = 3
_MOST_ROWS = 20_000
_SHARES = np.linspace(0, 1, 11)
_LEAST_SHARE = 0.2
_NOISE = 0.05
_LEVEL_WEIGHT = 0.1


def can_judge(data: TrainingSet) -> bool:
    """Tells whether enough problems have rival timings to judge a model by."""
    return bool((data.timed_count > 1).sum() >= _LEAST_PROBLEMS)


def started(trainer: Trainer, related: Sequence[Related]) -> Trainer:
    """Gives a trainer that starts from the closest of these models, if that one helps."""
    data = trainer.data
    if not related or not can_judge(data):
        return trainer
    trainer = replace(trainer, chosen=trainer.features)
    if (start := _closest(trainer, related)) is None:
        return trainer
    share = _earned_share(replace(trainer, start=start))
    return replace(trainer, start=replace(start, share=share) if share >= _LEAST_SHARE else None)


def _closest(trainer: Trainer, related: Sequence[Related]) -> Start | None:
    timed = trainer.data.problems.index[trainer.data.timed_count > 0]
    usable = (each for each in related if each.can_read(trainer.data))
    for each in sorted(usable, key=lambda each: _error_as_it_is(trainer, each)):
        with suppress(PipelineError):  # without its timings, no figure could be fair
            theirs = each.read_data() if each.read_data else None
            return Start(each, BlindSources(each.source(), theirs, timed, trainer.settings), 1)
    return None


def _error_as_it_is(trainer: Trainer, related: Related) -> float:
    data = trainer.data
    rows = np.flatnonzero(data.works)[:_MOST_ROWS]
    predicted = related.source().score(trainer.pairs(data.problem[rows], data.kernel[rows]))
    error = predicted.log_ms - np.log(data.pairs["label_ms"].to_numpy()[rows])
    return float(np.abs(error - _levels(error, data.problem[rows])).mean())


def _earned_share(trainer: Trainer) -> float:
    """Finds the corrected source's share that best predicts the timings of held-out problems."""
    data = trainer.data
    folds = folds_of(data, trainer.settings.folds)[data.problem]
    log_ms = np.log(data.pairs["label_ms"].to_numpy())

    def errors(number: int) -> np.ndarray:
        rows = np.flatnonzero((folds == number) & data.works)[:_MOST_ROWS]
        if not ((folds != number) & data.works).any():
            return np.empty((3, 0))
        blend = trainer.fit(folds != number)["model"].predictor
        assert isinstance(blend, Transferred)
        pairs = trainer.pairs(data.problem[rows], data.kernel[rows])
        predicted = (blend.own.score(pairs).log_ms, blend.score(pairs).log_ms)
        return np.vstack([rows, predicted - log_ms[rows]])

    rows, alone, carried = np.hstack(list(in_parallel(data, errors, np.unique(folds[data.works]))))
    if not len(rows):
        return 0
    problem = data.problem[rows.astype(int)]

    def loss(share: float) -> float:
        error = alone + share * (carried - alone)
        level = _levels(error, problem)
        return np.mean(np.hypot(error - level, _NOISE) + _LEVEL_WEIGHT * np.hypot(level, _NOISE))

    return round(float(min(_SHARES, key=loss)), 1)


def _levels(error: np.ndarray, problem: np.ndarray) -> np.ndarray:
    """Gives each row its problem's mean error, which moves no pick."""
    return np.bincount(problem, error)[problem] / np.bincount(problem)[problem]
