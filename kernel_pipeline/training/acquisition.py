"""Chooses which (problem, kernel) pairs to measure next, where they teach a selector most.

A pick is decided among the few kernels that could win. So once there is a model, each problem gets
its likeliest winners timed, shuffled a little so that an underrated kernel gets its chance. A
related model stands in at first, and afterwards counts as far as the new timings bear it out.
"""

from collections.abc import Iterator

import numpy as np

from kernel_pipeline.common.settings import TrainingSettings
from kernel_pipeline.runtime.constraints import Constraints
from kernel_pipeline.runtime.model import Assessment
from kernel_pipeline.runtime.rules import EXPECTED_TO_FAIL, UNTRIED_AND_LARGE
from kernel_pipeline.timings.frames import chunks
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.fit import Trainer, can_judge, warm_started
from kernel_pipeline.training.warm_start import RelatedVersion

_ROUND_SHARES = (0.25, 0.15, 0.15, 0.15, 0.15, 0.15)
# Each is in log time: with no related model, and with one that has earned a share of a half.
_SHUFFLE = (0.1, 0.05)
_CURIOSITY = (1.0, 0.2)  # the head start of a kernel that was never tried
_FIRST_TRUST = 0.5
_LEAST_GROUP = 6  # kernels on one problem; fewer cannot be scored


def round_ends(budget: int) -> Iterator[int]:
    """Yields the number of pairs that are measured by the end of each round."""
    rounds = _ROUND_SHARES if budget >= 10 * _LEAST_GROUP else (1.0,)
    return (round(budget * share) for share in np.cumsum(rounds))


def next_pairs(
    data: TrainingSet,
    problems: np.ndarray,
    kernels: np.ndarray,
    count: int,
    settings: TrainingSettings,
    related: RelatedVersion | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Chooses up to `count` untried pairs among these positions, by problem."""
    p, k = (axis.ravel() for axis in np.meshgrid(problems, kernels, indexing="ij"))
    untried = data.find_pairs(p, k) < 0 if len(data.pairs) else np.ones(len(p), bool)
    p = p[untried]
    k = k[untried]
    if not len(p) or count < 1:
        return p[:0], k[:0]
    random = np.random.default_rng([settings.seed, len(data.pairs)])
    log_ms, trust = _expected(Trainer(data, settings), related, p, k)
    cost = log_ms - np.interp(trust, (0, 1), _SHUFFLE) * random.gumbel(size=len(p))
    p, k, cost = (part[np.isfinite(cost)] for part in (p, k, cost))

    # Each problem is filled to a scorable group before the next is begun; then all grow evenly.
    tried = data.tried_count[p]
    depth = tried + np.arange(len(p)) - np.searchsorted(p, p)
    group = max(_LEAST_GROUP, settings.min_candidates)
    lot = random.random(len(data.problems))[p] - (tried > 0)
    places = p[np.lexsort((depth, lot, np.maximum(depth - group + 1, 0)))[:count]]

    tries = np.bincount(data.kernel, minlength=len(data.kernels))
    curiosity = np.interp(trust, (0, 1), _CURIOSITY)
    chosen = []
    for problem, wanted in zip(*np.unique(places, return_counts=True), strict=True):
        rows = np.arange(*np.searchsorted(p, [problem, problem + 1]))
        turns = cost[rows] - curiosity / np.sqrt(1 + tries[k[rows]])
        chosen.append(np.sort(rows[np.argsort(turns, kind="stable")[:wanted]]))
        tries[k[chosen[-1]]] += 1
    rows = np.concatenate([np.empty(0, int), *chosen])
    return p[rows], k[rows]


def _expected(
    trainer: Trainer, related: RelatedVersion | None, p: np.ndarray, k: np.ndarray
) -> tuple[np.ndarray, float]:
    """Returns each pair's expected log time, and how far a related model has earned trust.

    The time is infinite where a rule says that the pair cannot run.
    """
    model = None
    if can_judge(trainer.data):
        trainer = warm_started(trainer, [related] if related else [])
        model = trainer.fit()["model"]
    expected = np.zeros(len(p))
    source = related.source() if related else None
    for rows in chunks(np.arange(len(p))):
        pairs = trainer.pairs(p[rows], k[rows])
        if model:
            log_ms, objections = model.assess(pairs)
            # Only a measurement can decide these two.
            log_ms = log_ms + objections.pop(EXPECTED_TO_FAIL)
            objections.pop(UNTRIED_AND_LARGE, None)
        else:
            log_ms, objections = expected[rows], Constraints().by_rule(pairs)
            if source:
                log_ms, failure, *_ = source.score(pairs)
                log_ms = log_ms + (failure > 0.5)
        expected[rows] = np.where(Assessment(log_ms, objections).excluded, np.inf, log_ms)
    if trainer.start:
        return expected, min(1, 2 * trainer.start.share)
    return expected, _FIRST_TRUST if related and not model else 0
