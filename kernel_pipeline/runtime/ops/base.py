"""What every op tells the rest of the pipeline. All of it works on whole columns."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

Fields = Mapping[str, Any]
"""Problem fields by name: float arrays of one length, or plain numbers."""


class GemmView(NamedTuple):
    """A problem as `batch` products of (m × k) by (k × n)."""

    batch: Any
    m: Any
    n: Any
    k: Any


def spelt(names: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    """Turns {"fields": "their other names"}, each a list of words, into `Op.spellings`."""
    return {
        word: tuple(fields.split()) for fields, words in names.items() for word in words.split()
    }


class Op:
    """The generic op, of which nothing is known but its problem columns."""

    required: ClassVar[tuple[str, ...]] = ()
    defaults: ClassVar[dict[str, int]] = {}
    later_switches: ClassVar[tuple[str, ...]] = ()
    """Columns that only newer writers have. At 0 they leave the problem what it was."""
    spellings: ClassVar[dict[str, tuple[str, ...]]] = {}
    """The fields that other usual names stand for, in a question."""

    @property
    def fields(self) -> tuple[str, ...]:
        return (*self.required, *self.defaults)

    def flops(self, problem: Fields) -> Any:
        """None where the op has no FLOP count."""
        return None

    def elements(self, problem: Fields, variant: str | None) -> tuple[Any, Any] | None:
        """Elements read, and elements written."""
        return None

    def as_gemm(self, problem: Fields, variant: str | None) -> GemmView | None:
        return None

    def contiguous(self, problem: Fields, variant: str | None, layout: str | None) -> list[Any]:
        """The extent that is contiguous in memory, for both inputs and the output."""
        return []

    def faults(self, problem: Fields) -> list[tuple[Any, str]]:
        """Masks of the problems that cannot exist, each with the reason."""
        filled = self.filled(problem)
        least = {name: min(self.defaults.get(name, 1), 1) for name in self.fields}
        return [
            (np.less(filled[name], floor), f"{name} must be at least {floor}")
            for name, floor in least.items()
        ]

    def filled(self, problem: Fields) -> Fields:
        return {**self.defaults, **problem}
