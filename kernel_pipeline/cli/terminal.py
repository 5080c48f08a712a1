"""Results go to standard output. Progress and warnings go to standard error."""

import os
import sys
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TextIO

from kernel_pipeline.common.files import write_text
from kernel_pipeline.common.text import for_terminal
from kernel_pipeline.runtime.errors import PipelineError

USUAL_WIDTH = 80


def width_of(stream: TextIO) -> int | None:
    """Gives the columns to fit: $COLUMNS, or else the terminal's. A pipe has no limit."""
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
    print(wrapped(for_terminal(text), width_of(sys.stdout)), flush=True)


def show_as_it_is(text: object) -> None:
    """Prints a path or a name, which a program may read."""
    print(for_terminal(str(text)), flush=True)


def tell(text: str) -> None:
    width = width_of(sys.stderr) if sys.stderr.isatty() else None
    print(wrapped(for_terminal(text), width), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    tell(f"warning: {text}")


def deliver(text: str, output: Path | None) -> None:
    """Writes text to standard output, or to the named file, whole or not at all."""
    if output is None or str(output) == "-":
        sys.stdout.write(text)
    elif output.is_dir():
        raise PipelineError(f"{output} is a folder")
    elif output.exists() and not output.is_file():  # a pipe or a device
        output.write_text(text, encoding="utf-8")
    else:
        write_text(output.resolve(), text)


def show_table(rows: Sequence[Mapping[str, str]], width: int | None = None) -> None:
    """Prints a table that fits the terminal. Into a pipe, each row is one line."""
    from kernel_pipeline.cli.tables import table_lines

    for line in table_lines(rows, width or width_of(sys.stdout)):
        print(line, flush=True)
