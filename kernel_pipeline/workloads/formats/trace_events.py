"""Streams the events of a Chrome trace, which may be far larger than memory."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kernel_pipeline.common import streams
from kernel_pipeline.runtime.errors import PipelineError

_OPENING = re.compile(r'"traceEvents"\s*:\s*\[')
_GAP = re.compile(r"[\s,]*")
_LONGEST_EVENT = 2 * streams.CHUNK_BYTES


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
        except json.JSONDecodeError as error:
            more = next(chunks, None) if len(text) - position < _LONGEST_EVENT else None
            if more is None:
                is_cut = "]" not in text[error.pos :]
                cause = "the file is cut off" if is_cut else error.msg
                raise PipelineError(
                    f"line {line + error.lineno - 1}: not valid JSON: {cause}"
                ) from None
            line += text.count("\n", 0, position)
            text, position = text[position:] + more, 0
        else:
            yield event
