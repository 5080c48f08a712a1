"""Decodes JSON, with errors that give the line."""

import json
import re
from typing import Any

import msgspec

from kernel_pipeline.common import limits
from kernel_pipeline.common.streams import valid_utf8
from kernel_pipeline.runtime.errors import PipelineError


def decode(content: bytes | bytearray, shape: Any = Any) -> Any:
    """Decode into `shape`. Keys that it does not name are skipped without being built."""
    check_nesting(bytes(content[:65536]))
    try:
        try:
            return msgspec.json.decode(content, type=shape, strict=False)
        except (msgspec.DecodeError, UnicodeDecodeError):
            # Python writes NaN and Infinity, which are not JSON. Its own parser takes them,
            # and names the line of a real mistake.
            loose = json.loads(valid_utf8(bytes(content)))
            return msgspec.convert(loose, shape, strict=False)
    except json.JSONDecodeError as error:
        ends_early = not error.doc[error.pos :].strip() or "Unterminated" in error.msg
        cause = "the file is cut off" if ends_early else error.msg
        raise PipelineError(f"line {error.lineno}: not valid JSON: {cause}") from None
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise PipelineError(f"unexpected JSON content: {error}") from None
    except msgspec.ValidationError as error:
        raise PipelineError(f"unexpected JSON content: {error}") from None


def check_nesting(start: bytes) -> None:
    depth = 0
    for token in re.finditer(rb'"(?:[^"\\]|\\.)*"|([\[{])|([\]}])', start):
        depth += bool(token[1]) - bool(token[2])
        if depth > limits.MAX_NESTING:
            raise _too_deep()


def _too_deep() -> PipelineError:
    return PipelineError(f"JSON nested more than {limits.MAX_NESTING} deep")
