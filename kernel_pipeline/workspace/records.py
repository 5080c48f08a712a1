"""Records: JSON files with a checksum, for all that cannot be rebuilt. Any damage shows."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from kernel_pipeline.runtime.errors import Damaged
from kernel_pipeline.runtime.files import atomic

Record = TypeVar("Record", bound=BaseModel)
_CHECKSUM_LINE = re.compile(rb'\{\n "checksum": "([^"]*)",')


def write_record(path: Path, record: BaseModel) -> None:
    with atomic(path) as draft:
        draft.write_bytes(record_bytes(record))


def record_bytes(record: BaseModel) -> bytes:
    """Spells the record as JSON, whose first key is the checksum of all that follows it."""
    rest = record.model_dump_json(indent=1).removeprefix("{").encode() + b"\n"
    return f'{{\n "checksum": "{_checksum(rest)}",'.encode() + rest


def read_record(record_type: type[Record], path: Path) -> Record:
    """Reads a record, or raises Damaged."""
    content = path.read_bytes()
    line = _CHECKSUM_LINE.match(content)
    if line is None or line[1] != _checksum(content[line.end() :]).encode():
        raise Damaged(f"{path} is damaged: its checksum does not match")
    try:
        return record_type.model_validate_json(content)
    except ValidationError as error:
        raise Damaged(f"{path} is damaged: {error.errors()[0]['msg']}") from None


def read_if_intact(record_type: type[Record], path: Path) -> Record | None:
    """Reads a record, or returns None if it is missing or damaged."""
    with suppress(FileNotFoundError, Damaged):
        return read_record(record_type, path)
    return None


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
