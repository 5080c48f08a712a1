"""The grammar of a library whose kernels we do not build, and know only by their timings.

What is chosen at run time follows the library's own name after a bar, as in `name|splitK=2`.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar

from ..values import Value, typed
from .base import ParsedName

NUMBER = "[0-9]{1,9}"
TILE = ("tile_m", "tile_n", "tile_k")


class Library(ABC):
    """Kernels whose names give their parameters, but no part of the model key."""

    name: ClassVar[str]
    marks: ClassVar[re.Pattern[str]]
    """Tells the library's names from all others."""
    usual: ClassVar[dict[str, Value]] = {"split_k_factor": 1}
    """The run-time choices of a name that gives none."""

    def read(self, name: str) -> ParsedName:
        """Reads as much as it can of a name that is known to be the library's."""
        own, settings = split_settings(name)
        parameters = settings | self.parameters(own, settings)
        return ParsedName(self.identity(name), {}, parameters, series=self.series(own))

    @abstractmethod
    def parameters(self, name: str, settings: dict[str, Value]) -> dict[str, Value]:
        """Reads the library's own part of a name, with the run-time choices that follow it."""

    def identity(self, name: str) -> str:
        return name

    def series(self, name: str) -> str:
        return self.name


def split_settings(name: str) -> tuple[str, dict[str, Value]]:
    """Splits a kernel's name into the library's own and the run-time choices."""
    first, *rest = name.split("|")
    pairs = (piece.split("=", 1) for piece in rest if "=" in piece)
    own = "|".join([first, *(piece for piece in rest if "=" not in piece)])
    return own, {key: typed(text) for key, text in pairs}


def sizes(names: Iterable[str], text: str) -> dict[str, Value]:
    """Names the numbers of a text such as 128x64x32, as far as both go."""
    return dict(zip(names, map(int, re.findall(NUMBER, text)), strict=False))


def whole(value: Value | None) -> int:
    """Gives a setting that should be a count, or 0."""
    return value if isinstance(value, int) and value > 0 else 0
