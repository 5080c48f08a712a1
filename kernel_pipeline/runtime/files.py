"""Writes files atomically, and never over a file that cannot be made again."""

import errno
import os
import platform
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from .errors import PipelineError
from .values import digest

_DRAFT = re.compile(r"\.kernel-pipeline-(?P<host>[0-9a-f]+)-(?P<process>[0-9]+)-[0-9a-f]+\.tmp")
_ABANDONED_SECONDS = 24 * 3600


class FileKind(NamedTuple):
    """A kind of output file."""

    name: str
    is_output: Callable[[Path], bool]
    """Returns whether a file is an earlier output, to which nobody has added a time."""

    def recognises(self, path: Path) -> bool:
        with suppress(PipelineError, OSError, ValueError):
            return self.is_output(path)
        return False


@dataclass(frozen=True)
class Guard:
    """Checks every write to a path of the user's choosing."""

    inputs: Sequence[str | os.PathLike[str] | None] = ()
    """The files and folders that the command reads. Anything else among them is passed over."""
    force: bool = False
    way_out: str = "--force"

    def check(self, path: Path, kind: FileKind | None = None) -> None:
        """Raises if writing there would lose something. With no `kind`, it looks only at inputs."""
        if self.force or not (path.is_file() or path.is_dir()):
            return
        if any(_is_within(path, source) for source in self.inputs if source):
            loss = "is an input of this command"
        elif kind and path.is_file() and path.stat().st_size and not kind.recognises(path):
            loss = f"holds measured or typed-in times, or is no {kind.name} of kernel-pipeline's"
        else:
            return
        raise PipelineError(
            f"{path} {loss}, and would be lost: write to another place, or pass {self.way_out}"
        )

    @contextmanager
    def writing(self, path: Path, kind: FileKind) -> Iterator[Path]:
        """Checks the place, and yields the file to fill. A link is written through."""
        if path.is_dir():
            raise PipelineError(f"{path} is a folder")
        self.check(path, kind)
        if path.exists() and not path.is_file():  # a pipe or a device
            yield path
            return
        remove_abandoned_drafts(path.resolve().parent)
        with atomic(path.resolve()) as draft:
            yield draft

    def write(self, path: Path, content: str | bytes, kind: FileKind) -> None:
        with self.writing(path, kind) as draft:
            draft.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def atomic(target: Path, *, private: bool = False) -> Iterator[Path]:
    """Yields a path to fill, as a file or a folder, which then replaces `target` atomically.

    A file keeps the mode of the one that it replaces, unless it is `private` to its owner.
    """
    with draft_beside(target) as draft:
        if private or target.is_file():
            draft.touch(0o600)
        yield draft
        for path in draft.rglob("*") if draft.is_dir() else [draft]:
            _sync(path)
        move_over(draft, target, keep_mode=not private)
        _sync(target.parent)


def move_over(draft: Path, target: Path, *, keep_mode: bool = True) -> None:
    """Puts a finished file in the place of another, whose mode and owner it takes."""
    if keep_mode and target.is_file():
        before = target.stat()
        for owner in (-1, before.st_uid) if os.name == "posix" else ():
            with suppress(PermissionError):  # only root may give a file away
                os.chown(draft, owner, before.st_gid)
        shutil.copymode(target, draft)
    try:
        draft.replace(target)
    except OSError as error:
        if error.errno == errno.EXDEV:  # a linked folder may lie on another file system
            with atomic(target) as copy:
                shutil.copyfile(draft, copy)
        elif error.errno == errno.EBUSY:  # a file that is mounted, as in a container, cannot move
            shutil.copyfile(draft, target)
        else:
            raise


@contextmanager
def draft_beside(target: Path) -> Iterator[Path]:
    """Yields a free, hidden path beside `target`, and then removes whatever is left there."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".kernel-pipeline-{_host()}-{os.getpid()}-{os.urandom(8).hex()}.tmp")
    try:
        yield draft
    except OSError as error:
        if error.filename is None or Path(error.filename) == draft:
            error.filename = str(target)
        raise
    finally:
        _remove(draft)


def remove_abandoned_drafts(folder: Path) -> None:
    """Removes what killed processes were writing there: of another host, only after a day."""
    for path in folder.glob(".kernel-pipeline-*.tmp"):
        if writer := _DRAFT.fullmatch(path.name):
            is_local = writer["host"] == _host() and Path("/proc/self").exists()
            with suppress(OSError):
                is_old = time.time() - path.stat().st_mtime > _ABANDONED_SECONDS
                if is_old or (is_local and not Path("/proc", writer["process"]).exists()):
                    _remove(path)


@cache
def _host() -> str:
    return digest(platform.node())[:8]


def _is_within(path: Path, source: str | os.PathLike[str]) -> bool:
    with suppress(OSError, ValueError):  # it may be a kernel's name, of any length
        return path.samefile(source) or path.resolve().is_relative_to(Path(source).resolve(True))
    return False


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    elif path.exists():
        path.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
