"""Text and tables for a terminal. Results go to stdout, and progress and warnings to stderr."""

import os
import sys
import textwrap
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from kernel_pipeline.common.text import for_terminal, is_figure
from kernel_pipeline.runtime.errors import WrongCall
from kernel_pipeline.runtime.plurals import counted

if TYPE_CHECKING:
    from kernel_pipeline.runtime.files import FileKind, Guard

USUAL_WIDTH = 80
screen_lock = threading.RLock()
"""Held by whoever writes to the terminal."""
erasers: list[Callable[[], None]] = []
"""Callbacks that clear a display of progress, before anything else is written."""
_GAP = "  "
_NARROW_COLUMN = 10
_ERRORS_SHOWN = 20


def width_of(stream: TextIO) -> int | None:
    """Returns the columns that a table must fit: $COLUMNS, or the terminal's. None for a pipe."""
    if (columns := os.environ.get("COLUMNS", "")).isdecimal() and int(columns):
        return int(columns)
    if stream.isatty():
        return os.get_terminal_size(stream.fileno()).columns or USUAL_WIDTH
    return None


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
    _write_wrapped(text, sys.stdout)


def show_as_it_is(text: object) -> None:
    """Prints paths or names, which someone may copy."""
    _write(f"{for_terminal(str(text))}\n", sys.stdout)


def tell(text: str, *, wrap: bool = True) -> None:
    """Prints a message for a person to standard error."""
    _write_wrapped(text, sys.stderr, wrap=wrap)


def warn(text: str) -> None:
    tell(f"warning: {text}")


def tell_errors(errors: list[str], total: int | None = None) -> None:
    """Prints the first few of `total` errors."""
    for error in errors[:_ERRORS_SHOWN]:
        tell(f"error: {error}")
    if (more := (total or len(errors)) - min(len(errors), _ERRORS_SHOWN)) > 0:
        tell(f"error: and {counted(more, 'more problem', 'has')} no answer")


def print_result(text: str) -> None:
    """Prints what a program may read, exactly as it is."""
    _write(text, sys.stdout)


def deliver(text: str, output: Path | None, kind: "FileKind", guard: "Guard") -> None:
    """Writes text to standard output, or atomically to the named file."""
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


def tell_table(rows: Sequence[Mapping[str, str]]) -> None:
    """Prints a table for a person to standard error."""
    for line in table_lines(rows, width_of(sys.stderr)):
        _write(for_terminal(line) + "\n", sys.stderr)


def _write_wrapped(text: str, stream: TextIO, *, wrap: bool = True) -> None:
    """Wraps the text only on a terminal, since a program or grep may read a pipe."""
    width = width_of(stream) if wrap and stream.isatty() else None
    _write(f"{wrapped(for_terminal(text), width)}\n", stream)


def _write(text: str, stream: TextIO) -> None:
    with screen_lock:
        for erase in erasers:
            erase()
        print(text, end="", file=stream, flush=True)


def table_lines(rows: Sequence[Mapping[str, str]], width: int | None) -> list[str]:
    """Lays out a table, and never splits a cell. With no `width`, each row is one line.

    Where the columns do not fit, headings take several lines. If that is not enough, the widest
    columns of text leave the grid, and their cells stand on lines of their own beside each row.
    """
    rows = [{_one_line(name): _one_line(cell) for name, cell in row.items()} for row in rows]
    if not rows:
        return []
    first = next(iter(rows[0]))
    figures = {name for name in rows[0] if is_figure(row[name] for row in rows)}
    widths = _grid_widths(rows, figures, width)
    indent = "" if first in widths else _GAP
    grid = [indent + line for line in _grid_lines(rows, figures, widths)]
    lines = [*grid[: -len(rows)], "─" * (len(indent) + _total_width(widths))]
    for row, line in zip(rows, grid[-len(rows) :], strict=True):
        outside = [
            f"{name}: {cell}" for name, cell in row.items() if cell and name not in (first, *widths)
        ]
        if first in widths:
            lines += [line.rstrip(), *_packed(outside, _GAP, width or 0)]
        else:
            lines += [*_packed([row[first], *outside], "", width or 0), line.rstrip()]
    return lines


def _grid_widths(
    rows: Sequence[Mapping[str, str]], figures: set[str], width: int | None
) -> dict[str, int]:
    """Chooses the columns that stay in the grid, and their widths. rich would cut cells to fit."""
    from rich.cells import cell_len

    widest = {name: max(cell_len(row[name]) for row in rows) for name in rows[0]}
    widths = {name: max(size, cell_len(name)) for name, size in widest.items()}
    if not width or _total_width(widths) <= width:
        return widths
    widths = {name: max([size, *map(cell_len, name.split())]) for name, size in widest.items()}
    # Names leave first, then phrases, each from the widest, and then the rest from the right.
    texts = [name for name in widest if name not in figures and widest[name] > _NARROW_COLUMN]
    texts.sort(key=lambda name: (any(" " in row[name] for row in rows), -widest[name]))
    first = next(iter(widest))
    for name in dict.fromkeys([*texts, *reversed(widest)]):
        indent = "" if first in widths else _GAP
        if len(widths) == 1 or len(indent) + _total_width(widths) <= width:
            break
        del widths[name]
    return widths


def _grid_lines(
    rows: Sequence[Mapping[str, str]], figures: set[str], widths: Mapping[str, int]
) -> list[str]:
    """Returns the lines of the headings, and then one line for each row."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text  # a plain string would be read as markup

    table = Table(box=None, pad_edge=False)
    for name, size in widths.items():
        table.add_column(Text(name), width=size, justify="right" if name in figures else "left")
    for row in rows:
        table.add_row(*(Text(row[name], no_wrap=True) for name in widths))
    # On a terminal with TERM=dumb, rich would ignore the width and cut the rows to 80 columns.
    lines = Console(width=_total_width(widths), force_terminal=False).render_lines(table)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]


def _one_line(text: str) -> str:
    return for_terminal(text).replace("\n", " ").replace("\t", " ")


def _total_width(widths: Mapping[str, int]) -> int:
    return sum(widths.values()) + len(_GAP) * (len(widths) - 1)


def _packed(parts: Sequence[str], opening: str, width: int) -> list[str]:
    """Puts as many unbroken parts on each line as fit."""
    from rich.cells import cell_len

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
