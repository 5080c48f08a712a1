"""Finds out whether a version's files are whole, and names the one that is not."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np

from kernel_pipeline.common.files import checksums
from kernel_pipeline.runtime.errors import Damaged
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.workspace.version import Version
from kernel_pipeline.workspace.versions import check_files, damaged, read_version, version_folder
from kernel_pipeline.workspace.workspace import Workspace


def _read_parquet(path: Path) -> object:
    import pandas as pd  # loading a whole version needs none

    return pd.read_parquet(path)


_READERS: dict[str, Callable[[Path], object]] = {
    ".json": lambda path: json.loads(path.read_bytes()),
    ".npy": np.load,
    ".npz": lambda path: dict(np.load(path)),
    ".parquet": _read_parquet,
}


def damage_of(workspace: Workspace, key: str, number: int) -> str | None:
    """Says what is wrong with a version's files, and the way out. None if they are whole."""
    folder = version_folder(workspace, key, number)
    try:
        version = read_version(workspace, key, number)
        check_files(workspace, version)
    except Damaged as error:
        return str(error)
    # With no checksums on record, only reading a file shows that it is cut short.
    fault = None if version.files else _unreadable(folder, digest(checksums(folder)))
    return fault and str(damaged(key, number, fault))


@contextmanager
def reading(workspace: Workspace, version: Version) -> Iterator[Path]:
    """Yields the folder of a version's model. Whatever goes wrong in reading it raises Damaged."""
    check_files(workspace, version)
    folder = version_folder(workspace, version.key, version.number)
    try:
        yield folder / "model"
    except MemoryError:
        raise
    except Damaged as error:
        raise damaged(version.key, version.number, str(error)) from None
    except Exception as error:  # each library has its own way to say "damaged"
        fault = _unreadable(folder, digest(checksums(folder))) or _cannot_be_read(folder, error)
        raise damaged(version.key, version.number, fault) from None


@lru_cache(maxsize=1024)
def _unreadable(folder: Path, content: str) -> str | None:
    """Names the first file that does not parse. The answer is kept while `content` holds."""
    for path in sorted(path for path in folder.rglob("*") if path.suffix in _READERS):
        try:
            _READERS[path.suffix](path)
        except Exception as error:
            return _cannot_be_read(path, error)
    return None


def _cannot_be_read(path: Path, error: Exception) -> str:
    cause = str(error).strip().partition("\n")[0][:200]
    return f"{path} cannot be read ({cause})"
