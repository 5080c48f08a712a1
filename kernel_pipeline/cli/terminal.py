"""Results go to standard output. Progress and warnings go to standard error."""

import os
import sys
import textwrap
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from rich.cells import cell_len

from kernel_pipeline.common.text import for_terminal, is_figure
from kernel_pipeline.runtime.errors import WrongCall

if TYPE_CHECKING:
    from kernel_pipeline.runtime.files import FileKind, Guard

USUAL_WIDTH = 80
screen = threading.RLock()
"""Held by whoever writes to the terminal."""
erasers: list[Callable[[], None]] = []
"""Each takes a display of progress off the screen."""
_GAP = "  "
_NARROW = 10
Row = Mapping[str, str]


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


def table_lines(rows: Sequence[Row], width: int | None) -> list[str]:
    """Gives a table's lines. With no `width`, each row is one line.

    Where the columns do not fit, headings take several lines. If that is not enough, the widest
    columns of text leave the grid, and their cells stand on lines of their own beside each row.
    """
    rows = [{_plain(name): _plain(cell) for name, cell in row.items()} for row in rows]
    if not rows:
        return []
    cells = {name: max(cell_len(row[name]) for row in rows) for name in rows[0]}
    figures = {name for name in cells if is_figure(row[name] for row in rows)}
    widths = {name: max(size, cell_len(name)) for name, size in cells.items()}
    if width and _total(widths) > width:
        widths = {n: max([size, *map(cell_len, n.split())]) for n, size in cells.items()}

    # Names leave first, then phrases, each from the widest, and then the rest from the right.
    names = [n for n in cells if n not in figures and cells[n] > _NARROW]
    first = next(iter(cells))
    names.sort(key=lambda name: (any(" " in row[name] for row in rows), -cells[name]))
    for name in dict.fromkeys([*names, *reversed(cells)]):
        indent = "" if first in widths else _GAP
        if not width or len(widths) == 1 or len(indent) + _total(widths) <= width:
            break
        del widths[name]
    indent = "" if first in widths else _GAP

    def line(row: Row) -> str:
        padded = (_padded(row[n], size, right=n in figures) for n, size in widths.items())
        return (indent + _GAP.join(padded)).rstrip()

    headings = {n: textwrap.wrap(n, size, break_on_hyphens=False) for n, size in widths.items()}
    depth = max(map(len, headings.values()))
    headings = {name: [""] * (depth - len(own)) + own for name, own in headings.items()}
    lines = [line({name: own[at] for name, own in headings.items()}) for at in range(depth)]
    lines.append("─" * (len(indent) + _total(widths)))
    for row in rows:
        apart = [f"{n}: {row[n]}" for n in cells if n not in widths and n != first and row[n]]
        if indent:
            lines += [*_packed([row[first], *apart], "", width or 0), line(row)]
        else:
            lines += [line(row), *_packed(apart, _GAP, width or 0)]
    return lines


def _plain(text: str) -> str:
    return for_terminal(text).replace("\n", " ").replace("\t", " ")


def _total(widths: Mapping[str, int]) -> int:
    return sum(widths.values()) + len(_GAP) * (len(widths) - 1)


def _padded(cell: str, size: int, *, right: bool) -> str:
    space = " " * (size - cell_len(cell))
    return space + cell if right else cell + space


def _packed(parts: Sequence[str], opening: str, width: int) -> list[str]:
    """Puts as many whole parts on each line as fit."""
    lines: list[str] = []
    for part in parts:
        if lines and cell_len(lines[-1] + _GAP + part) <= width:
            lines[-1] += _GAP + part
            continue
        start = _GAP if lines else opening
        label, colon, name = part.partition(": ")
        if cell_len(start + part) <= width or not colon:
            lines.append(start + part)
        else:  # a long name gets the whole line
            lines += [f"{start}{label}:", name]
    return lines
