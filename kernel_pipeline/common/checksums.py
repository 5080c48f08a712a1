"""Tells whether the files of a folder are still those that were written."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path

from kernel_pipeline.common.files import stored_hash


def checksums(folder: Path) -> dict[str, str]:
    """Gives the checksum of each file, by its path within the folder."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): _checksum(path) for path in paths}


def checksums_of(folder: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: _checksum(folder / name) for name in names}


def content_mark(path: Path) -> object:
    """Gives a value that changes with a file's or folder's content, or None if it is unreadable."""
    try:
        return checksums(path) if path.is_dir() else _checksum(path)
    except OSError:
        return None


def first_fault(folder: Path, expected: Mapping[str, str]) -> str | None:
    """Names a file that is missing or has changed. An empty checksum asks only that it exists."""
    for name, checksum in expected.items():
        path = folder / name
        try:
            if checksum not in (_checksum(path), ""):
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
def _hashed(path: Path, mark: tuple[int, ...]) -> str:
    """Hashes a file. Sensors ask every few seconds, so the result is kept while `mark` holds."""
    return stored_hash(path)[:32]
