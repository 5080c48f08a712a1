"""Parses kernel names: by the user's pattern, by a family's grammar, or by a guess.

Each library has a module here, named as its folder in `libraries/`, with its grammar and its
rules. To add a family, add a `KernelFamily` there and a row to `FAMILIES`.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import lru_cache

from ..values import Value
from .aiter import Aiter
from .base import KernelFamily, ParsedName, PrebuiltFamily, split_groups
from .builtin import Builtin, parse_custom
from .ck import ComposableKernel
from .ck.profiler import CkProfiler
from .cutlass import Cutlass
from .hipblaslt import HipBlasLt, Tensile
from .miopen import Miopen
from .pytorch import Inductor
from .rocmlir import RocMlir

MAX_NAME_LENGTH = 2000
Matcher = Callable[[str, str], "re.Match[str] | None"]
"""Takes a pattern and a name, as `re.match` does."""
# What follows a bar is the settings that tell apart kernels of one name.
_BARE_INDEX = re.compile(
    r"(?i)((kernel|solution|sol|config|instance|algo|index|idx|id)[ _:=-]?)?#?-?[0-9]+(\.0)?(\|.*)?"
)
# By the `family` of a model key. A name is tried against each grammar in this order.
FAMILIES: dict[str, KernelFamily] = {
    "ck": ComposableKernel(),
    **dict.fromkeys(("triton", "cpu"), Builtin()),
    "rocmlir": RocMlir(),
    "aiter": Aiter(),
    "ckprofiler": CkProfiler(),
    "cutlass": Cutlass(),
    "hipblaslt": HipBlasLt(),
    "tensile": Tensile(),
    "miopen": Miopen(),
    "inductor": Inductor(),
}
PREBUILT_FAMILIES = {
    name: family for name, family in FAMILIES.items() if isinstance(family, PrebuiltFamily)
}
REQUIREMENTS = [family.requirements for family in FAMILIES.values() if family.requirements]
REQUIREMENT_PARAMETERS = frozenset(
    name for requirements in REQUIREMENTS for name in requirements.parameter_names
)
_UNKNOWN = KernelFamily()


@lru_cache(maxsize=65536)
def parse_name(name: str) -> ParsedName:
    """Reads a name by the first grammar that it follows, or else by a guess."""
    name = name[:MAX_NAME_LENGTH]
    readings = (family.parse(name) for family in FAMILIES.values())
    return parse_custom(name) or next(filter(None, readings), None) or _guess(name)


@lru_cache(maxsize=65536)
def parse_by_pattern(name: str, pattern: str | None, matcher: Matcher) -> ParsedName:
    """Reads a name by a user's pattern, whose groups win over a known grammar's."""
    return with_pattern(parse_name(name), name, pattern, matcher)


def with_pattern(
    parsed: ParsedName, name: str, pattern: str | None, matcher: Matcher
) -> ParsedName:
    """Lays the groups of a user's pattern over what is known of a name."""
    match = matcher(pattern, name[:MAX_NAME_LENGTH]) if pattern else None
    if match is None:
        return parsed
    key, parameters = split_groups(match)
    known = without_guesses(parsed)
    return ParsedName(known.identity, known.key | key, known.parameters | parameters)


def without_guesses(parsed: ParsedName) -> ParsedName:
    if not parsed.guessed:
        return parsed
    parameters = parsed.parameters if parsed.series else {}
    return ParsedName(parsed.identity, {}, parameters, series=parsed.series)


def is_bare_index(name: str) -> bool:
    """Returns whether the name is only a place in one build's list of kernels."""
    return bool(_BARE_INDEX.fullmatch(name))


def guess_op(name: str) -> str | None:
    """Takes the name's first word for its op."""
    first_word = re.match(r"([a-z_]+?)_", name)
    return first_word[1] if first_word else None


def _guess(name: str) -> ParsedName:
    """Guesses as CK's converter does, so that files made for it keep their meaning."""
    key: dict[str, str] = {}
    parameters: dict[str, Value] = {}
    if op_type := guess_op(name):
        key["op_type"] = op_type
    if dtype := re.search(r"_(bf16|fp16|fp32|fp8|int8)", name):
        key["dtype"] = dtype[1]
    if pipeline := re.search(r"_(async|mem|compv[0-9]+)", name):
        parameters["pipeline"] = pipeline[1]
    if prebuilt := next(
        (family for family in PREBUILT_FAMILIES.values() if family.signature.search(name)), None
    ):
        parsed = prebuilt.read(name)
        return replace(parsed, key=key, parameters=parameters | parsed.parameters, guessed=True)
    return ParsedName(name, key, parameters, guessed=True)


def family_named(name: str) -> KernelFamily:
    """Returns the family of this name, or the base family for a user's."""
    return FAMILIES.get(name, _UNKNOWN)


def distinct_parameters(names: Collection[str]) -> list[str]:
    """Leaves out second names for one thing, what only rules read, and fixed-up pad flags."""
    aliases = {alias for family in FAMILIES.values() for alias in family.aliases(names)}
    aliases |= REQUIREMENT_PARAMETERS
    return [name for name in names if name not in aliases and f"built_{name}" not in names]
