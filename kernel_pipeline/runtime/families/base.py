"""The interface of a family, and the parts that its grammar is made of."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ..model_key import KEY_PARTS, ModelKey
from ..ops.base import Fields, GemmView, Op
from ..rules import Parameters, Rule
from ..values import Value, typed


@dataclass(frozen=True)
class ParsedName:
    """What a kernel's name says."""

    identity: str
    """The same for every spelling of one kernel."""
    key: dict[str, str] = field(default_factory=dict)
    """The parts of the model key that the name holds."""
    parameters: dict[str, Value] = field(default_factory=dict)
    guessed: bool = False
    """The key is a guess. So are the parameters, unless there is a `series`."""
    series: str = ""
    """For a library's kernel: the library, and what the name says of the problems it solves."""


class Family:
    """Kernels that one builder makes. This base is a family of which nothing is known."""

    rule_parameters: ClassVar[frozenset[str]] = frozenset()
    """The kernel parameters that `rules` reads."""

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
        """Gives, for each of the family's own rules, a mask of the pairs that it bars."""
        return {}

    def tiled_view(self, key: ModelKey, op: Op, problem: Fields) -> GemmView | None:
        """Gives the problem as a GEMM, with the axes as the family's tiles see them."""
        return op.as_gemm(problem, key.variant)


def triple_pattern(prefix: str) -> str:
    """Gives a pattern for 128x64x32, whose groups are PREFIX_m, PREFIX_n and PREFIX_k."""
    return "x".join(rf"(?P<{prefix}_{axis}>[0-9]{{1,9}})" for axis in "mnk")


def split_groups(match: re.Match[str]) -> tuple[dict[str, str], dict[str, Value]]:
    """Splits the named groups that matched into key parts and typed parameters."""
    groups = {name: text for name, text in match.groupdict().items() if text}
    key = {name: groups.pop(name) for name in KEY_PARTS if name in groups}
    return key, {name: typed(text) for name, text in groups.items()}
