"""Reads JSON, with errors that give the line."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from pydantic_core import from_json

from kernel_pipeline.common.streams import read_whole
from kernel_pipeline.runtime.errors import PipelineError

_PLAIN_CAUSES = {"EOF": "the file is cut off", "recursion": "it is nested too deep"}


def read_json(path: Path, shape: Any = Any) -> Any:
    """Reads a file into `shape`. It takes NaN and Infinity, which Python writes."""
    content = read_whole(path)
    # msgspec builds only what `shape` names, in two thirds of the memory, but it takes no NaN.
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(content, type=shape, strict=False)
    try:
        return msgspec.convert(from_json(content, allow_inf_nan=True), shape, strict=False)
    except msgspec.ValidationError as error:
        raise PipelineError(f"unexpected JSON content: {error}") from None
    except ValueError as error:
        cause, _, position = str(error).rpartition(" at ")
        cause = _PLAIN_CAUSES.get(cause.partition(" ")[0], cause)
        raise PipelineError(f"{position}: not valid JSON: {cause}") from None
