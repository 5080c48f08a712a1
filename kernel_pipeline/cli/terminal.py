"""Results go to standard output. Progress and warnings go to standard error."""

import os
import sys
import textwrap
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from kernel_pipeline.common.text import for_terminal
from kernel_pipeline.runtime.errors import WrongCall

if TYPE_CHECKING:
    from kernel_pipeline.runtime.files import FileKind, Guard

USUAL_WIDTH = 80
screen = threading.RLock()
"""Held by whoever writes to the terminal."""
erasers: list[Callable[[], None]] = []
"""Each takes a display of progress off the screen."""


def width_of(stream: TextIO) -> int | None:
    """Gives the columns that a table must fit: $COLUMNS, or the terminal's. A pipe has no limit."""
    if (given := os.environ.get("COLUMNS", "")).isdecimal() and int(given):
        return int(given)
    return os.get_terminal_size(stream.fileno()).columns or USUAL_WIDTH if stream.isatty() else None


def wrapped(text: str, width: int | None, hanging: str = "  ") -> str:
    """Breaks long lines between words. A terminal would break them within a name or a number."""
    if not width:
        return text
    lines = []
    for line in text.split("\n"):
        indent = line[: len(line) - len(line.lstrip(" "))] + hanging
        lines += textwrap.wrap(
            line,
            width,
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        ) or [""]
    return "\n".join(lines)


def show(text: str = "") -> None:
    """Prints text for a person."""
    _say(text, sys.stdout)


def show_as_it_is(text: object) -> None:
    """Prints paths or names, which someone may copy."""
    _write(f"{for_terminal(str(text))}\n", sys.stdout)


def tell(text: str) -> None:
    _say(text, sys.stderr)


def warn(text: str) -> None:
    tell(f"warning: {text}")


def print_result(text: str) -> None:
    """Prints what a program may read, exactly as it is."""
    _write(text, sys.stdout)


def deliver(text: str, output: Path | None, kind: "FileKind", guard: "Guard") -> None:
    """Writes text to standard output, or to the named file, whole or not at all."""
    if output is None or str(output) == "-":
        print_result(text)
    elif output.suffix.lower() in (".xlsx", ".gz", ".bz2", ".parquet"):
        raise WrongCall(f"{output}: the result is plain text, so do not name it {output.suffix}")
    else:
        guard.write(output, text, kind)


def show_table(rows: Sequence[Mapping[str, str]], width: int | None = None) -> None:
    """Prints a table that fits the terminal. Into a pipe, each row is one line."""
    from kernel_pipeline.cli.tables import table_lines

    for line in table_lines(rows, width or width_of(sys.stdout)):
        show_as_it_is(line)


def _say(text: str, stream: TextIO) -> None:
    """Wraps the text only on a terminal, since a program or grep may read a pipe."""
    width = width_of(stream) if stream.isatty() else None
    _write(f"{wrapped(for_terminal(text), width)}\n", stream)


def _write(text: str, stream: TextIO) -> None:
    with screen:
        for erase in erasers:
            erase()
        print(text, end="", file=stream, flush=True)
