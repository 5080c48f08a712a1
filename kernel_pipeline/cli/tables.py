"""Lays a table out for a terminal of any width, and never splits a cell."""

import textwrap
from collections.abc import Mapping, Sequence

from rich.cells import cell_len

from kernel_pipeline.common.text import for_terminal, is_figure

_GAP = "  "
_NARROW = 10

Row = Mapping[str, str]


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
