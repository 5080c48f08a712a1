"""Rules that follow from a library's name for a kernel, whatever family its table was given."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from ..cache import cached_property
from ..encoding import Columns
from ..model_key import ModelKey
from ..ops.base import Fields, Op
from ..rules import Parameters, Rule


class Requirements(ABC):
    """What one library's kernels need of a problem, as numbers that are read from their names.

    No model stores these numbers or learns from them, so a new rule reaches every stored model.
    """

    prefix: ClassVar[str]
    """Sets its numbers apart from a kernel's own parameters."""
    neutral: ClassVar[Mapping[str, float]]
    """Each number, at the value that bars nothing."""

    @abstractmethod
    def claims(self, name: str) -> bool:
        """Tells whether the name is one of the library's."""

    @abstractmethod
    def read(self, name: str, key: ModelKey) -> dict[str, float]:
        """Gives the numbers that the name tells."""

    @abstractmethod
    def rules(self, key: ModelKey, op: Op, problem: Fields, needs: Parameters) -> dict[Rule, Any]:
        """Gives each rule's mask of barred pairs. `needs` lacks the numbers that no name told."""

    @cached_property
    def parameter_names(self) -> dict[str, str]:
        """Maps each number's name among a kernel's parameters to its own."""
        return {self.prefix + name: name for name in self.neutral}

    def columns(
        self, names: Sequence[str], parameters: Columns, key: ModelKey
    ) -> dict[str, np.ndarray]:
        """Gives the numbers of these kernels, to go beside their `parameters`."""
        found: dict[str, np.ndarray] = {}
        for place, name in enumerate(names):
            for need, value in self.read(name, key).items() if self.claims(name) else ():
                if self.prefix + need not in found:
                    found[self.prefix + need] = np.full(len(names), self.neutral[need], float)
                found[self.prefix + need][place] = value
        return found


def differs(problem: Fields, value: int, *names: str) -> Any:
    """Marks the problems in which any of these fields has another value."""
    return reduce(np.logical_or, (problem[name] != value for name in names))


def not_pointwise(conv: Fields) -> Any:
    """Marks the convolutions with padding, or a filter larger than 1×1."""
    return differs(conv, 1, *"ZYX") | differs(conv, 0, "pad_d", "pad_h", "pad_w")


def not_plain_gemm(conv: Fields) -> Any:
    """Marks the convolutions that are not pointwise, or have a stride."""
    return not_pointwise(conv) | differs(conv, 1, "stride_d", "stride_h", "stride_w")
