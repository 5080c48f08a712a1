"""Keeps the end of an output of any length, and the verdicts in the rest."""

import codecs
import re
from collections.abc import Sequence

_KEPT = 1 << 20
_SHOWN = 300


class Tail:
    """The last of a stream's text. What falls out of it is first searched for some patterns."""

    def __init__(self, patterns: Sequence[str], kept: int = _KEPT) -> None:
        self.text = ""
        self.earlier: dict[str, str] = {}
        """For each pattern, the first line that matched in the text that fell out."""
        self._patterns = patterns
        self._kept = kept
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, more: bytes) -> None:
        self.text += self._decoder.decode(more, final=not more)
        if len(self.text) <= 2 * self._kept:
            return
        cut = len(self.text) - self._kept
        # A match that starts before the cut has all that is kept to end in.
        for pattern in self._patterns:
            if pattern not in self.earlier and (line := line_with(pattern, self.text, cut)):
                self.earlier[pattern] = line
        # The mark keeps `^` from matching in the middle of a line.
        self.text = ("\n" if self.text[cut - 1] == "\n" else "…") + self.text[cut:]


def line_with(pattern: str, text: str, before: int | None = None) -> str | None:
    """Gives the line where the first match starts, if that is `before` a place."""
    found = re.search(pattern, text, re.MULTILINE)
    if found is None or (before is not None and found.start() >= before):
        return None
    start = text.rfind("\n", 0, found.start()) + 1
    start = max(start, found.start() - _SHOWN // 2)  # a long path must not hide the match
    return text[start:].partition("\n")[0].strip()[:_SHOWN] or repr(pattern)
