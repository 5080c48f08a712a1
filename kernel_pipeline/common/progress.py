"""How long work tells of its progress and its warnings."""

from collections.abc import Callable
from dataclasses import dataclass

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Observer:
    """Where long work tells of itself."""

    warn: Warn = lambda _: None
    progress: Callable[[str, int, int], None] = lambda *_: None
