"""Errors that a user can fix, and warnings. The command line prints them without a traceback."""

import errno
import sys
import traceback
import warnings
from collections.abc import Iterable
from itertools import takewhile

FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
FREE_SPACE = "Free some space and run the command again; nothing is lost"


class PipelineError(Exception):
    """The work failed or an input was refused. The message gives the cause."""


class WrongCall(PipelineError):
    """The arguments themselves are wrong."""


class WrongSettings(PipelineError):
    """A settings file has a mistake."""


class Damaged(PipelineError):
    """A file of the workspace is missing, or is not what was written."""


class NothingFits(PipelineError):
    """No candidate can run the problem."""


class Unreadable(PipelineError):
    """The system could not read a file. That may pass, so it is no verdict on the content."""


def is_full_disk(error: BaseException) -> bool:
    """Returns whether a write met a full disk, a quota or a limit on the size of files."""
    return isinstance(error, OSError) and error.errno in FULL_DISK


def cause_of(error: Exception) -> str:
    """Describes an error for a message: its file, its cause, and the remedy where one is known."""
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    if is_full_disk(error):
        written = error.filename2 or error.filename or "a file"
        return f"{written} cannot be written: {error.strerror}. {FREE_SPACE}"
    if error.errno in (errno.ENOSYS, errno.ENOLCK):
        return (
            f"{error}: the workspace needs a file system with locks. Move it, or mount Lustre with"
            " the flock option"
        )
    return f"{error.filename}: {error.strerror}" if error.filename else str(error)


def some_of(items: Iterable[object], limit: int = 5) -> str:
    """Lists the first few items, for a message."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more


def warn_caller(text: str) -> None:
    """Warns at the line of the program that called into this package."""
    ours = (__name__.rsplit(".", 2)[0] + ".", "contextlib")  # a context manager may warn too
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    internal = takewhile(lambda frame: frame.f_globals.get("__name__", "").startswith(ours), frames)
    warnings.warn(text, stacklevel=len(list(internal)) + 1)


def warn_safely(text: str) -> None:
    """Warns, and does not raise even in a program that turns warnings into errors."""
    try:
        warn_caller(text)
    except Warning:
        print(f"warning: {text}", file=sys.stderr)
