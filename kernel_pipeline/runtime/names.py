"""Reads a kernel's name: by the user's pattern, by a family's grammar, or by a guess."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from .families import FAMILIES, LIBRARIES
from .families.base import ParsedName, split_groups
from .families.own import parse_own
from .values import Value

MAX_NAME_LENGTH = 2000
Matcher = Callable[[str, str], "re.Match[str] | None"]
"""Takes a pattern and a name, as `re.match` does."""
# What follows a bar is the settings that tell apart kernels of one name.
_BARE_INDEX = re.compile(
    r"(?i)((kernel|solution|sol|config|instance|algo|index|idx|id)[ _:=-]?)?#?-?[0-9]+(\.0)?(\|.*)?"
)


@lru_cache(maxsize=65536)
def parse_name(name: str) -> ParsedName:
    """Reads a name by the first grammar that it follows, or else by a guess."""
    name = name[:MAX_NAME_LENGTH]
    readings = (family.parse(name) for family in FAMILIES.values())
    return parse_own(name) or next(filter(None, readings), None) or _guess(name)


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
    """Tells whether the name is only a place in one build's list of kernels."""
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
    if library := next((each for each in LIBRARIES.values() if each.marks.search(name)), None):
        read = library.read(name)
        return replace(read, key=key, parameters=parameters | read.parameters, guessed=True)
    return ParsedName(name, key, parameters, guessed=True)
