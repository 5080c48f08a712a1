"""The interfaces of a family and of its requirements, and helpers for their grammars."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from ..cache import cached_property
from ..columns import Columns
from ..model_key import KEY_PARTS, ModelKey
from ..ops import Fields, GemmView, Op
from ..rules import Parameters, Rule
from ..values import Value, typed

NUMBER = "[0-9]{1,9}"


@dataclass(frozen=True)
class ParsedName:
    """What a kernel's name holds."""

    identity: str
    """A key that all spellings of one kernel share."""
    key: dict[str, str] = field(default_factory=dict)
    """The parts of the model key that the name holds."""
    parameters: dict[str, Value] = field(default_factory=dict)
    guessed: bool = False
    """Whether the key is a guess. So are the parameters then, unless there is a `series`."""
    series: str = ""
    """A prebuilt kernel's library, and the problem type that its name holds."""


class KernelFamily:
    """The name grammar and the rules of one family. The base class knows neither."""

    rule_parameters: ClassVar[frozenset[str]] = frozenset()
    """The kernel parameters that `rules` reads."""
    requirements: ClassVar["Requirements | None"] = None

    def parse(self, name: str) -> ParsedName | None:
        """Reads a name that follows the family's grammar."""
        return None

    def parse_for(self, name: str, key: ModelKey, arch: str) -> ParsedName | None:
        """Reads a name whose meaning depends on the model that it is for."""
        return None

    def aliases(self, parameters: Collection[str]) -> Collection[str]:
        """Names those of these parameters that only repeat another."""
        return ()

    def rules(self, key: ModelKey, problem: Fields, kernel: Parameters) -> dict[Rule, Any]:
        """Returns, for each of the family's rules, a mask of the pairs that it bars."""
        return {}

    def tiled_view(self, key: ModelKey, op: Op, problem: Fields) -> GemmView | None:
        """Returns the problem as a GEMM, with the axes as the family's tiles see them."""
        return op.as_gemm(problem, key.variant)


class PrebuiltFamily(KernelFamily, ABC):
    """A library's kernels, which we do not build. Their names hold no part of the model key.

    Run-time settings follow the library's name for a kernel after a bar, as in `name|splitK=2`.
    """

    name: ClassVar[str]
    signature: ClassVar[re.Pattern[str]]
    """A pattern that only this library's names match."""
    usual: ClassVar[dict[str, Value]] = {"split_k_factor": 1}
    """The run-time settings of a name that has none."""

    def read(self, name: str) -> ParsedName:
        """Reads as much as it can of a name that is known to be the library's."""
        base, settings = split_settings(name)
        parameters = settings | self.parameters(base, settings)
        return ParsedName(self.identity(name), {}, parameters, series=self.series(base))

    @abstractmethod
    def parameters(self, name: str, settings: dict[str, Value]) -> dict[str, Value]:
        """Reads the library's part of a name, with the run-time settings that follow it."""

    def identity(self, name: str) -> str:
        return name

    def series(self, name: str) -> str:
        return self.name


class Requirements(ABC):
    """What one library's kernels need of a problem, as numbers that are read from their names.

    They apply to any name of the library's, whatever family its table was filed under. No model
    stores these numbers or learns from them, so a new rule reaches every stored model.
    """

    prefix: ClassVar[str]
    """The prefix that sets these numbers apart from a kernel's parameters."""
    neutral: ClassVar[Mapping[str, float]]
    """Each number, at the value that bars nothing."""

    @abstractmethod
    def claims(self, name: str) -> bool:
        """Returns whether the name is one of the library's."""

    @abstractmethod
    def read(self, name: str, key: ModelKey) -> dict[str, float]:
        """Returns the numbers that the name holds."""

    @abstractmethod
    def rules(self, key: ModelKey, op: Op, problem: Fields, needs: Parameters) -> dict[Rule, Any]:
        """Returns each rule's mask of barred pairs. `needs` lacks the numbers that no name held."""

    @cached_property
    def parameter_names(self) -> dict[str, str]:
        """Maps each number's prefixed name to its plain name."""
        return {self.prefix + name: name for name in self.neutral}

    def columns(
        self, names: Sequence[str], parameters: Columns, key: ModelKey
    ) -> dict[str, np.ndarray]:
        """Returns the numbers of these kernels, to go beside their `parameters`."""
        columns: dict[str, np.ndarray] = {}
        for place, name in enumerate(names):
            if not self.claims(name):
                continue
            for need, value in self.read(name, key).items():
                if self.prefix + need not in columns:
                    columns[self.prefix + need] = np.full(len(names), self.neutral[need], float)
                columns[self.prefix + need][place] = value
        return columns


def triple_pattern(prefix: str) -> str:
    """Returns a pattern for 128x64x32, whose groups are PREFIX_m, PREFIX_n and PREFIX_k."""
    return "x".join(rf"(?P<{prefix}_{axis}>[0-9]{{1,9}})" for axis in "mnk")


def split_groups(match: re.Match[str]) -> tuple[dict[str, str], dict[str, Value]]:
    """Splits the named groups that matched into key parts and typed parameters."""
    groups = {name: text for name, text in match.groupdict().items() if text}
    key = {name: groups.pop(name) for name in KEY_PARTS if name in groups}
    return key, {name: typed(text) for name, text in groups.items()}


def split_settings(name: str) -> tuple[str, dict[str, Value]]:
    """Splits a kernel's name into the library's part and the run-time settings."""
    first, *rest = name.split("|")
    pairs = (piece.split("=", 1) for piece in rest if "=" in piece)
    base = "|".join([first, *(piece for piece in rest if "=" not in piece)])
    return base, {key: typed(text) for key, text in pairs}


def named_sizes(names: Iterable[str], text: str) -> dict[str, Value]:
    """Names the numbers of a text such as 128x64x32, as far as both go."""
    return dict(zip(names, map(int, re.findall(NUMBER, text)), strict=False))


def as_count(value: Value | None) -> int:
    """Returns a setting that is a positive integer, or else 0."""
    return value if isinstance(value, int) and value > 0 else 0


def differs(problem: Fields, value: int, *names: str) -> Any:
    """Marks the problems in which any of these fields has another value."""
    return reduce(np.logical_or, (problem[name] != value for name in names))


def not_pointwise(conv: Fields) -> Any:
    """Marks the convolutions with padding, or a filter larger than 1×1."""
    return differs(conv, 1, *"ZYX") | differs(conv, 0, "pad_d", "pad_h", "pad_w")


def not_plain_gemm(conv: Fields) -> Any:
    """Marks the convolutions that are not pointwise, or have a stride."""
    return not_pointwise(conv) | differs(conv, 1, "stride_d", "stride_h", "stride_w")
