"""Streams the events of a Chrome trace, which may be far larger than memory."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kernel_pipeline.common import limits, streams
from kernel_pipeline.runtime.errors import PipelineError

_OPENING = re.compile(r'"traceEvents"\s*:\s*\[')
_GAP = re.compile(r"[\s,]*")
_LONGEST_WORD = 16


def events_in(path: Path) -> Iterator[Any]:
    chunks = (chunk.decode() for chunk in streams.utf8_chunks(path))
    text = next(chunks)
    line = 1
    opening = re.match(r"\s*\[", text)
    while not (opening := opening or _OPENING.search(text)):
        if (more := next(chunks, None)) is None:
            raise PipelineError("the trace has no traceEvents")
        line += text[:-100].count("\n")
        text = text[-100:] + more
    position = opening.end()
    # PyTorch writes control characters in a name as they are.
    decode = json.JSONDecoder(strict=False).raw_decode
    while True:
        position = _GAP.match(text, position).end()  # type: ignore[union-attr]
        if text.startswith("]", position):
            return
        try:
            event, position = decode(text, position)
        except RecursionError:
            raise PipelineError("not valid JSON: it is nested too deep") from None
        except ValueError as error:
            here = line + text.count("\n", 0, position)
            if not isinstance(error, json.JSONDecodeError):
                raise PipelineError(f"line {here}: a number has thousands of digits") from None
            # Only at the end of what was read may an event be merely unfinished.
            is_open = error.msg.startswith("Unterminated") or len(text) - error.pos < _LONGEST_WORD
            if is_open and len(text) - position > limits.MAX_EVENT_BYTES:
                most = limits.MAX_EVENT_BYTES // limits.MIB
                raise PipelineError(f"line {here}: an event is longer than {most} MiB") from None
            if (more := next(chunks, None) if is_open else None) is None:
                cause = "the file is cut off" if is_open else error.msg
                raise PipelineError(
                    f"line {line + error.lineno - 1}: not valid JSON: {cause}"
                ) from None
            line, text, position = here, text[position:] + more, 0
        else:
            yield event
