"""Records as JSON files. Each carries a checksum, so that any damage shows."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from kernel_pipeline.common.files import write_text
from kernel_pipeline.runtime.errors import Damaged

Record = TypeVar("Record", bound=BaseModel)
_SEAL = re.compile(rb'\{\n "checksum": "([^"]*)",')


def write_record(path: Path, record: BaseModel) -> None:
    """Writes the record as JSON, whose first key is the checksum of all that follows it."""
    rest = record.model_dump_json(indent=1).removeprefix("{") + "\n"
    write_text(path, f'{{\n "checksum": "{_checksum(rest.encode())}",{rest}')


def read_record(model: type[Record], path: Path) -> Record:
    """Reads a record, or raises Damaged. One of workspace format 1 or 2 may have no checksum."""
    text = path.read_bytes()
    seal = _SEAL.match(text)
    if seal and seal[1] != _checksum(text[seal.end() :]).encode():
        raise Damaged(f"{path} is damaged: its checksum does not match")
    try:
        return model.model_validate_json(text)
    except ValidationError as error:
        raise Damaged(f"{path} is damaged: {error.errors()[0]['msg']}") from None


def sound_record(model: type[Record], path: Path) -> Record | None:
    """Reads a record, or gives None if it is missing or damaged."""
    with suppress(FileNotFoundError, Damaged):
        return read_record(model, path)
    return None


def _checksum(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()[:16]
