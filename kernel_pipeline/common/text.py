"""Escapes text for terminals and spreadsheets, and formats numbers for messages."""

import base64
import csv
import io
import os
import re
from collections.abc import Iterable, Sequence
from itertools import chain

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_ONLY_NUMBERS = re.compile(r"[+-]([0-9.,; -]*([eE][+-]?[0-9]+)?|inf)")


def for_terminal(text: str) -> str:
    """Escapes control characters, which would move the cursor or recolour the screen."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def as_one_line(name: str) -> str:
    """Escapes the line breaks in a file's name, and the bytes that are not UTF-8."""
    if name.isascii() and name.isprintable():
        return name
    text = os.fsencode(name).decode("utf-8", "backslashreplace")
    return text.replace("\n", "\\n").replace("\r", "\\r")


def as_code(text: str) -> str:
    """Sets text as code in Markdown, where it makes no link, mention or markup."""
    line = " ".join(for_terminal(text).split())
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}" if len(fence) > 1 or not line else f"`{line}`"


def for_spreadsheet(cell: str) -> str:
    """Puts an apostrophe before a cell that a spreadsheet would run as a formula."""
    return f"'{cell}" if _needs_guard(cell) else cell


def from_spreadsheet(cell: str) -> str:
    """Undoes `for_spreadsheet`."""
    return cell[1:] if cell.startswith("'") and _needs_guard(cell[1:]) else cell


def _needs_guard(cell: str) -> bool:
    # One that looks guarded gets another apostrophe, or it would lose its own when it is read.
    risky = cell.lstrip("'").lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
    return risky and not _ONLY_NUMBERS.fullmatch(cell.lstrip("'"))


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return csv_lines(chain([header], rows))


def csv_lines(rows: Iterable[Sequence[object]], *, guarded: bool = True) -> str:
    """Writes rows that our readers give back as they were. Only a library needs them unguarded."""
    out = io.StringIO()
    plain = csv.writer(out, lineterminator="\n")
    quoting = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in rows:
        is_comment = len(row) and str(row[0]).lstrip().startswith("#")
        (quoting if is_comment else plain).writerow(
            for_spreadsheet(cell) if guarded and isinstance(cell, str) else cell for cell in row
        )
    return out.getvalue()


def is_numbered(text: str) -> bool:
    """Returns whether the text is a name such as `#1`, and no comment."""
    return text.startswith("#") and text[1:2].isdigit()


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def efficiency_text(share: float | None, at_most: bool) -> str:
    """Formats an efficiency, with "at most" if it is only an upper bound."""
    return f"at most {percent(share)}" if at_most and share is not None else percent(share)


def exact_percent(share: float) -> str:
    """Formats a share that someone set, such as a pass mark, with all its digits."""
    return f"{100 * share:.10g}%"


def change_text(ratio: float) -> str:
    """Words a new time over an old one. "Faster" is by speed, so half the time is 2× as fast."""
    factor, word = (ratio, "slow") if ratio >= 1 else (1 / ratio, "fast")
    if factor >= 1.995:
        return f"{factor:.1f}× as {word}"
    return f"{factor - 1:.{1 if factor < 1.0995 else 0}%} {word}er"


def figure(value: float | None) -> str:
    """Formats three significant digits, with no exponent for a speed of any usual size."""
    if value is None or value != value:
        return "–"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"


def milliseconds(value: float) -> str:
    return f"{figure(value)} ms"


def is_figure(column: Iterable[str]) -> bool:
    """Returns whether a table's column is of figures, and so is set to the right."""
    return all(re.fullmatch(r"(at most )?[-+–0-9.,%e×*]*", cell) for cell in column)


def data_url(image: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(image).decode()}"
