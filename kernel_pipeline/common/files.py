"""Files' digests and marks, and errors that name their file."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.files import atomic


@contextmanager
def errors_name(path: Path | str) -> Iterator[None]:
    """Opens the message of any refusal raised inside with the file's path."""
    try:
        yield
    except PipelineError as error:
        raise type(error)(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None


def write_text(target: Path, text: str, *, private: bool = False) -> None:
    with atomic(target, private=private) as draft:
        draft.write_text(text, encoding="utf-8")


def stored_hash(path: Path) -> str:
    with path.open("rb") as stored:
        return hashlib.file_digest(stored, "sha256").hexdigest()


def mark_of(path: Path | str) -> str:
    """Gives a mark that changes when the file does, and is empty if it is out of reach."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def existing_file(path: Path) -> Path:
    """Gives the path back if it is a file, and refuses it otherwise."""
    if not path.is_file():
        raise PipelineError(f"{path}: {'not a file' if path.exists() else 'no such file'}")
    return path
