"""Errors that a user can mend. The command line prints them without a traceback."""

from collections.abc import Iterable


class PipelineError(Exception):
    """The work failed or an input was refused. The message gives the cause."""


class WrongCall(PipelineError):
    """The arguments themselves are wrong."""


class NothingFits(PipelineError):
    """No candidate can run the problem."""


def some_of(items: Iterable[object], limit: int = 5) -> str:
    """A list that is short enough for a message."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more
