"""Compares two versions' picks, given as their efficiencies on the same problems."""

import numpy as np

from kernel_pipeline.common.settings import PromotionSettings
from kernel_pipeline.common.text import counted
from kernel_pipeline.training.metrics import standard_error


def is_worse(new: np.ndarray, old: np.ndarray, limits: PromotionSettings) -> bool:
    """Tells whether the new picks lose more than noise explains or the cap, or fail more."""
    gain = new - old
    noise = max(limits.least_loss, limits.standard_errors * standard_error(gain))
    # Large losses widen the standard error themselves, so it needs a cap, and failures a count.
    broken = ((new == 0) & (old > 0)).sum()
    mended = ((new > 0) & (old == 0)).sum()
    fails_more = broken - mended > 2 * np.sqrt(broken + mended)
    return bool(-gain.mean() > min(noise, most_loss(len(gain), limits)) or fails_more)


def most_loss(problems: float, limits: PromotionSettings) -> float:
    """Caps the tolerated loss. Among very few problems, one poor pick must not decide."""
    return max(limits.most_loss, 0.5 / problems)


def paired(new: np.ndarray, old: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keeps the problems on which both have a result."""
    both = np.isfinite(new + old)
    return new[both], old[both]


def in_words(outcome: str, number: int, new: np.ndarray, old: np.ndarray) -> str:
    failures = [int((each == 0).sum()) for each in (new, old)]
    ours, theirs = failures
    failed = f"; {counted(ours, 'pick', 'fails')} against {theirs}" if ours or theirs else ""
    return (
        f"{outcome} than version {number}: {new.mean():.1%} against {old.mean():.1%} on"
        f" {counted(len(new), 'problem')}, by today's timings{failed}"
    )
