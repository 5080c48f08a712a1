"""Checksums and stat keys of files, and errors that name their file."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from stat import S_ISDIR

from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.files import atomic
from kernel_pipeline.runtime.values import digest


@contextmanager
def errors_naming(path: Path | str) -> Iterator[None]:
    """Opens the message of any refusal raised inside with the file's path, if there is one."""
    try:
        yield
    except PipelineError as error:
        prefix = f"{path}: " if path else ""
        raise type(error)(prefix + str(error).removeprefix(prefix)) from None


def write_text(target: Path, text: str, *, private: bool = False) -> None:
    with atomic(target, private=private) as draft:
        draft.write_text(text, encoding="utf-8")


def file_hash(path: Path) -> str:
    with path.open("rb") as stored:
        return hashlib.file_digest(stored, "sha256").hexdigest()


def stat_key(path: Path | str) -> str:
    """Returns a value that changes as a file, or any in a folder, does. Empty if out of reach."""
    try:
        status = os.stat(path)  # noqa: PTH116
        if S_ISDIR(status.st_mode):
            files = sorted(file for file in Path(path).rglob("*") if file.is_file())
            return digest([(str(file), stat_key(file)) for file in files])
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def require_file(path: Path) -> Path:
    """Returns the path back if it is a file, and refuses it otherwise."""
    if not path.is_file():
        raise PipelineError(f"{path}: {'not a file' if path.exists() else 'no such file'}")
    return path


def checksums(folder: Path) -> dict[str, str]:
    """Returns the checksum of each file, by its path within the folder."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): _checksum(path) for path in paths}


def checksums_of(folder: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: _checksum(folder / name) for name in names}


def content_checksum(path: Path) -> object:
    """Returns a file's checksum or a folder's checksums, or None if it is unreadable."""
    try:
        return checksums(path) if path.is_dir() else _checksum(path)
    except OSError:
        return None


def first_damaged(folder: Path, expected: Mapping[str, str]) -> str | None:
    """Names a file that is missing or has changed."""
    for name, checksum in expected.items():
        path = folder / name
        try:
            if checksum != _checksum(path):
                return f"{path} is cut short or has changed"
        except FileNotFoundError:
            return f"{path} is missing"
        except OSError as error:
            return f"{path} cannot be read ({error.strerror})"
    return None


def _checksum(path: Path) -> str:
    status = path.stat()
    return _hashed(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=8192)
def _hashed(path: Path, stat: tuple[int, ...]) -> str:
    """Hashes a file. Sensors ask every few seconds, so the result is kept while `stat` holds."""
    return file_hash(path)[:32]
