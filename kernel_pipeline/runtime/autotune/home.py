"""Where a decorated kernel's models come from, and where its timings go."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from ..errors import PipelineError
from ..model_file import SUFFIX
from ..selector import Selector
from ..values import Value
from .card import Card
from .source import Origin


@dataclass(frozen=True)
class Use:
    """A kernel on one device and dtype. Each has a model of its own."""

    op_type: str
    dtype: str | None
    card: Card


@dataclass(frozen=True)
class Tuned:
    """What was timed on one problem."""

    use: Use
    toolchain: str
    problem: dict[str, Value]
    by_place: dict[str, Value]
    """The same problem, as a cache of Triton's with no names has it."""
    latency_ms: dict[str, float]
    """By kernel name. Infinite for a failure."""
    absent: str | None
    """What it means that a configuration was not timed, as a sidecar says it."""


class Home:
    """The models that the caller gave. With no workspace, timings go nowhere."""

    def __init__(self, model: Any) -> None:
        self.given = list(model) if isinstance(model, list | tuple) else [model]

    def models(self, model: Any, use: Use) -> Iterator[Selector]:
        """Yields what one of the given stands for, likeliest first. Raises if it cannot be read."""
        if isinstance(model, ModuleType):
            yield model.selector
        elif hasattr(model, "rank"):  # it may be of an exported package's own class
            yield model
        elif is_file(model):
            yield Selector.from_file(model)
        else:
            yield from self.stored(model, use)

    def stored(self, words: str | None, use: Use) -> Iterator[Selector]:
        raise PipelineError(f"there is no model file {words}")

    def device_names(self, card: Card) -> list[str]:
        """Names the parts that the card is known to be."""
        return []

    def own_use(self, use: Use, origin: Origin, *, is_named: bool) -> Use:
        """Renames the use if another kernel has its name. `is_named`: the caller chose the name."""
        return use

    @property
    def keeps_timings(self) -> bool:
        return False

    def keep(self, tuned: Tuned) -> None:
        """Stores timings, if there is a place for them."""


def is_file(model: object) -> bool:
    """Tells a path from the words of a model key."""
    is_text = isinstance(model, str) and (model.endswith(SUFFIX) or os.sep in model)
    return is_text or isinstance(model, os.PathLike)
