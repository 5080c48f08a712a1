"""Records as JSON files. A sealed one carries a checksum, so that any damage shows."""

import hashlib
import re
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from kernel_pipeline.common.files import write_text
from kernel_pipeline.runtime.errors import PipelineError

Record = TypeVar("Record", bound=BaseModel)
_SEAL = re.compile(rb'\{\n "checksum": "([^"]*)",')


def write_sealed(path: Path, record: BaseModel) -> None:
    """Writes the record as JSON, whose first key is the checksum of all that follows it."""
    rest = record.model_dump_json(indent=1).removeprefix("{") + "\n"
    write_text(path, f'{{\n "checksum": "{_checksum(rest.encode())}",{rest}')


def read_sealed(model: type[Record], path: Path) -> Record | None:
    """Reads the record, or gives None if it is missing or damaged. An older one has no seal."""
    try:
        text = path.read_bytes()
        seal = _SEAL.match(text)
        if seal and seal[1] != _checksum(text[seal.end() :]).encode():
            return None
        return model.model_validate_json(text)
    except (FileNotFoundError, ValidationError):
        return None


def _checksum(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()[:16]


def read_record(model: type[Record], path: Path) -> Record:
    try:
        return model.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise PipelineError(f"{path} is damaged: {error.errors()[0]['msg']}") from None


def write_record(path: Path, record: BaseModel) -> None:
    write_text(path, record.model_dump_json(indent=1) + "\n")
