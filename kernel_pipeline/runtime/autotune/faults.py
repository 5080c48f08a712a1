"""Tells our own faults, which must not reach the program, from the program's exceptions."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_tb


def is_interruption(error: Exception) -> bool:
    """Returns whether one of the program's signal handlers raised it, as a watchdog's does."""
    handlers = map(signal.getsignal, signal.valid_signals())
    codes = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in walk_tb(error.__traceback__))


@contextmanager
def ignoring_faults() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_interruption(error):
            raise
