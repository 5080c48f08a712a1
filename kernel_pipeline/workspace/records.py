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


def read_if_intact(model: type[Record], path: Path) -> Record | None:
    """Reads a record, or gives None if it is missing or damaged."""
    with suppress(FileNotFoundError, Damaged):
        return read_record(model, path)
    return None


def _checksum(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()[:16]


# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'sound_record': ('kernel_pipeline.workspace.records', 'read_if_intact')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.workspace.records import read_if_intact as sound_record  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
