"""Tells from a column's name that it says nothing of the problem."""

import re
from functools import lru_cache

_NOTE = re.compile(r"(.*_)?(notes?|comments?|remarks?|description|memo|todo)(_?[0-9]+)?")
_BOOKKEEPING = re.compile(
    r"(.*_)?(idx|index|id|timestamp)|unnamed_[0-9]+|row|no|date|datetime|time|host|hostname|user"
    r"|author|commit|label|tag|problem_name|run|rep|repeat|repeats|trial|iteration|iterations"
    r"|iters|warmup|seed|rank|best|is_best|metric|hw_.*"
)
_RESULT = re.compile(
    r"(.*_)?(ms|us|ns|[gt]?flops|tops|gb_s|gbps|bw|std|stdev|stddev|err|speedup|efficiency)"
    r"|(latency|bandwidth|throughput|power|temperature)(_.*)?|max_(abs|rel)(_.*)?|n_regs|n_spills"
)


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Simplifies a name: `Latency (ms)` is latency_ms."""
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def is_note(name: str) -> bool:
    return bool(_NOTE.fullmatch(plain(name)))


def is_not_problem(name: str) -> bool:
    """Tells whether a column holds a note, a counter or a result."""
    return any(words.fullmatch(plain(name)) for words in (_NOTE, _BOOKKEEPING, _RESULT))
