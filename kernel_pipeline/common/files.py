"""Atomic writes, content digests, and errors that name their file."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernel_pipeline.runtime.errors import PipelineError


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yields a path to fill, as a file or a folder. It becomes `target` whole, or not at all."""
    with draft_beside(target) as draft:
        yield draft
        for path in draft.rglob("*") if draft.is_dir() else [draft]:
            _sync(path)
        draft.replace(target)
        _sync(target.parent)


@contextmanager
def draft_beside(target: Path) -> Iterator[Path]:
    """Yields a free, hidden path beside `target`, and then removes whatever is left there."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield draft
    finally:
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
        else:
            draft.unlink(missing_ok=True)


@contextmanager
def errors_name(path: Path | str) -> Iterator[None]:
    """Opens the message of any refusal raised inside with the file's path."""
    try:
        yield
    except PipelineError as error:
        raise type(error)(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None


def write_text(target: Path, text: str) -> None:
    with atomic(target) as draft:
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


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def existing_file(path: Path) -> Path:
    """Gives the path back if it is a file, and refuses it otherwise."""
    if not path.is_file():
        raise PipelineError(f"{path}: {'not a file' if path.exists() else 'no such file'}")
    return path
