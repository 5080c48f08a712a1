"""Reads a kernel's name: by the user's pattern, by a known grammar, or by a guess."""

import re
from functools import lru_cache

from kernel_pipeline.runtime.families.base import ParsedName, split_groups
from kernel_pipeline.runtime.families.builtin import parse_own
from kernel_pipeline.runtime.families.ck_conv import parse_conv
from kernel_pipeline.runtime.families.ck_fmha import parse_fmha
from kernel_pipeline.runtime.families.ck_gemm import parse_gemm
from kernel_pipeline.runtime.families.rocmlir import parse_perf_config
from kernel_pipeline.runtime.values import Value

GRAMMARS = (parse_gemm, parse_conv, parse_fmha, parse_own, parse_perf_config)
MAX_NAME_LENGTH = 2000
# What follows a bar is the settings that tell apart kernels of one name.
_BARE_INDEX = re.compile(
    r"(?i)((kernel|solution|sol|config|instance|algo|index|idx|id)[ _:=-]?)?#?-?[0-9]+(\.0)?(\|.*)?"
)


@lru_cache(maxsize=65536)
def parse_name(name: str, pattern: str | None = None) -> ParsedName:
    """A pattern matches from the start of the name. Its groups win over a known grammar's."""
    name = name[:MAX_NAME_LENGTH]
    known = next(filter(None, (grammar(name) for grammar in GRAMMARS)), None)
    match = _match(pattern, name) if pattern else None
    if match is None:
        return known or _guess(name)
    key, parameters = split_groups(match)
    base = known or ParsedName(name)
    return ParsedName(base.identity, base.key | key, base.parameters | parameters)


def is_bare_index(name: str) -> bool:
    """Whether the name is only a place in one build's list of kernels."""
    return bool(_BARE_INDEX.fullmatch(name))


def guess_op(name: str) -> str | None:
    first_word = re.match(r"([a-z_]+?)_", name)
    return first_word[1] if first_word else None


def _match(pattern: str, name: str) -> re.Match[str] | None:
    from kernel_pipeline.common.patterns import match_pattern

    return match_pattern(pattern, name)


def _guess(name: str) -> ParsedName:
    """The guesses of CK's converter, so that files made for it keep their meaning."""
    key: dict[str, str] = {}
    parameters: dict[str, Value] = {}
    if op_type := guess_op(name):
        key["op_type"] = op_type
    if dtype := re.search(r"_(bf16|fp16|fp32|fp8|int8)", name):
        key["dtype"] = dtype[1]
    if pipeline := re.search(r"_(async|mem|compv[0-9]+)", name):
        parameters["pipeline"] = pipeline[1]
    return ParsedName(name, key, parameters, guessed=True)
