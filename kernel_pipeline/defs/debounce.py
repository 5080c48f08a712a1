"""Decides when the files in the inbox have stopped growing."""

from dataclasses import dataclass

from kernel_pipeline.common.settings import IngestSettings

Seen = dict[str, tuple[str, float]]
"""By file: its mark, and when that mark was first seen."""


@dataclass(frozen=True)
class Settling:
    seen: Seen
    ready: list[str]


def settle(waiting: dict[str, str], before: Seen, now: float, settings: IngestSettings) -> Settling:
    """Files that are still are held back while others grow, so that all go in one batch."""
    seen = {
        name: before[name] if name in before and before[name][0] == mark else (mark, now)
        for name, mark in waiting.items()
    }
    # Two looks are needed in any case: one says nothing of growth.
    still = {
        name: now - since
        for name, (_, since) in seen.items()
        if now > since and now - since >= settings.settle_seconds
    }
    out_of_patience = max(still.values(), default=0) >= settings.batch_wait_seconds
    return Settling(seen, sorted(still) if len(still) == len(seen) or out_of_patience else [])
