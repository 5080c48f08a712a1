"""Chooses which (problem, kernel) pairs to measure next, where they teach a selector most.

A pick is decided among the few kernels that could win. So once there is a model, each problem gets
its likeliest winners timed, shuffled a little so that an underrated kernel gets its chance.
"""

from collections.abc import Iterator

import numpy as np

from kernel_pipeline.common.settings import TrainingSettings
from kernel_pipeline.data.frames import chunks
from kernel_pipeline.data.training_set import TrainingSet
from kernel_pipeline.runtime.constraints import Constraints
from kernel_pipeline.runtime.model import Assessment
from kernel_pipeline.runtime.rules import EXPECTED_TO_FAIL, UNTRIED_AND_LARGE
from kernel_pipeline.training.fit import Trainer

_ROUND_SHARES = (0.25, 0.15, 0.15, 0.15, 0.15, 0.15)
_SHUFFLE = 0.1  # in log time
_LEAST_GROUP = 6  # kernels on one problem; fewer cannot be scored
_CAN_LEARN_FROM = 3  # problems


def round_ends(budget: int) -> Iterator[int]:
    """Gives the number of pairs that are measured by the end of each round."""
    rounds = _ROUND_SHARES if budget >= 10 * _LEAST_GROUP else (1.0,)
    return (round(budget * share) for share in np.cumsum(rounds))


def next_pairs(
    data: TrainingSet,
    problems: np.ndarray,
    kernels: np.ndarray,
    count: int,
    settings: TrainingSettings,
) -> tuple[np.ndarray, np.ndarray]:
    """Chooses up to `count` untried pairs among these positions, by problem."""
    p, k = (axis.ravel() for axis in np.meshgrid(problems, kernels, indexing="ij"))
    untried = data.find_pairs(p, k) < 0 if len(data.pairs) else np.ones(len(p), bool)
    p = p[untried]
    k = k[untried]
    if not len(p) or count < 1:
        return p[:0], k[:0]
    random = np.random.default_rng([settings.seed, len(data.pairs)])
    cost = _cost(Trainer(data, settings), p, k, random)
    p, k, cost = (part[np.isfinite(cost)] for part in (p, k, cost))
    order = np.lexsort((cost, p))
    p = p[order]
    k = k[order]

    # Each problem is filled to a scorable group before the next is begun; then all grow evenly.
    tried = np.bincount(data.problem, minlength=len(data.problems))
    depth = tried[p] + np.arange(len(p)) - np.searchsorted(p, p)
    group = max(_LEAST_GROUP, settings.min_candidates)
    lot = random.random(len(data.problems))[p] - (tried[p] > 0)
    chosen = np.sort(np.lexsort((depth, lot, np.maximum(depth - group + 1, 0)))[:count])
    return p[chosen], k[chosen]


def _cost(
    trainer: Trainer, p: np.ndarray, k: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Gives each pair's turn: lower is sooner. Infinite where a rule says that it cannot run."""
    data = trainer.data
    luck = random.gumbel(size=len(p))
    if (data.timed_count > 1).sum() < _CAN_LEARN_FROM:
        rules = Constraints().by_rule(trainer.pairs(p, k))
        return np.where(Assessment(luck, rules).excluded, np.inf, luck)
    model = trainer.fit()["model"]
    cost = np.empty(len(p))
    for rows in chunks(np.arange(len(p))):
        log_ms, objections = model.assess(trainer.pairs(p[rows], k[rows]))
        # Only a measurement can decide these two.
        doubted = objections.pop(EXPECTED_TO_FAIL)
        objections.pop(UNTRIED_AND_LARGE, None)
        cost[rows] = np.where(Assessment(log_ms, objections).excluded, np.inf, log_ms + doubted)
    novelty = 1 / np.sqrt(1 + np.bincount(data.kernel, minlength=len(data.kernels)))
    return cost - _SHUFFLE * luck - novelty[k]
