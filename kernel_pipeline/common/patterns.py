"""Matches a user's kernel pattern, within limits of time that hold in any thread."""

import re
import time
from functools import lru_cache

from kernel_pipeline.runtime.errors import PipelineError

# A usual pattern takes microseconds. Each name earns it some time, which it may save up.
_EARNED_SECONDS = 0.002
_SAVED_SECONDS = 5.0
_LONGEST_MATCH_SECONDS = 1.0
_SHORTEST_LIMIT_SECONDS = 0.1
# An escape, a set of characters, or a brace that opens no count.
_TOKEN = re.compile(
    r"\\N\{[^}]*\}|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\{(?![0-9]*,?[0-9]*\})", re.DOTALL
)


class _LimitedPattern:
    def __init__(self, text: str) -> None:
        import regex  # most names need no pattern

        self._text = text
        self._saved = _SAVED_SECONDS
        try:
            self._compiled = regex.compile(_TOKEN.sub(_as_re_reads_it, text), regex.VERSION0)
        except regex.error as error:
            raise PipelineError(f"the kernel pattern {text} cannot be used: {error}") from None

    def match(self, name: str) -> re.Match[str] | None:
        limit = min(max(self._saved, _SHORTEST_LIMIT_SECONDS), _LONGEST_MATCH_SECONDS)
        start = time.thread_time()
        try:
            # It keeps the GIL, so that other threads' work does not count against the limit.
            match = self._compiled.match(name, timeout=limit, concurrent=False)
        except TimeoutError:
            raise self._too_slow(name) from None
        finally:
            saved = self._saved + _EARNED_SECONDS - (time.thread_time() - start)
            self._saved = min(max(saved, 0.0), _SAVED_SECONDS)
        if saved < 0:
            raise self._too_slow(name)
        return match

    def _too_slow(self, name: str) -> PipelineError:
        return PipelineError(
            f"the kernel pattern {self._text} takes too long on names such as {name[:100]!r}."
            r" Give one without a repeat inside a repeat, as in (\w+_?)+, and with few .*"
        )


def match_pattern(pattern: str, name: str) -> re.Match[str] | None:
    """Matches as `re.match` does, but refuses a pattern that is slow on one name or on many."""
    return _limited(pattern).match(name)


@lru_cache(maxsize=256)
def _limited(pattern: str) -> _LimitedPattern:
    return _LimitedPattern(pattern)


def _as_re_reads_it(token: re.Match[str]) -> str:
    """Escapes what is plain text to `re`, but a fuzzy match or a POSIX class to `regex`."""
    if token[0] == "{":
        return r"\{"
    return token[0][0] + token[0][1:].replace("[:", r"[\:")
