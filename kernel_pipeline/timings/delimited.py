"""Splits delimited text into cells, streaming. It knows nothing of what the columns mean.

A regular chunk goes through Arrow's parser. A chunk with anything odd in it goes line by line.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from kernel_pipeline.common import limits
from kernel_pipeline.common.limits import MIB
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.streams import head, line_chunks
from kernel_pipeline.common.text import from_spreadsheet, is_numbered
from kernel_pipeline.runtime.column_names import is_note, plain
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.plurals import agreeing, counted
from kernel_pipeline.timings.faults import COMPLAINT, refuse_loose_complaints

IsHeader = Callable[[list[str]], bool]
OtherHeader = Callable[[list[str], tuple[str, ...]], tuple[str, ...] | None]
"""Takes a row that does not fit its header, and names its cells if another writer's header does."""
_DELIMITERS = ",\t;|"
# Lists of raw samples: several MB a cell, and of no use here.
_NEVER_READ = {"measurementsms"}
_OPEN_QUOTE = "has a quote that is never closed"
HASHED = "opens with #"
SUMMARY_WORDS = r"(?i)((grand|sub)[ -]?)?(totals?|sum|summe|gesamt|average|avg|mean)\b.{0,20}"

# A delimiter and its cell: the opening quote, the quoted text, the closing quote, and the rest.
# The csv module would refuse a long cell, unless its limit were lifted for the whole process.
# Arrow knows no space before a quote, and does not say which line has a quote left open.
_CELL = {
    delimiter: re.compile(rf'[{delimiter}] *(?:(")((?:[^"]++|"")*+)("?))?([^{delimiter}]*)')
    for delimiter in _DELIMITERS
}


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


@dataclass
class TextBlock:
    """The rows under one header, as text."""

    cells: pd.DataFrame
    lines: np.ndarray
    broken: dict[int, str] = field(default_factory=dict)
    """Why a line could not be split, by line number. Its row is there, but not to be trusted."""
    open_ended: bool = False
    """The last row ends the file with no newline, so its last cell may be cut off."""


def find_header(text: str, is_header: IsHeader) -> Header | None:
    """Finds the first complete line that `is_header` accepts, by its commonest delimiter first."""
    for number, line in enumerate(text.split("\n", limits.MAX_TITLE_LINES)[:-1] or [text], 1):
        present = [delimiter for delimiter in _DELIMITERS if delimiter in line]
        for delimiter in sorted(present, key=line.count, reverse=True) or [","]:
            names = _header_cells(line, delimiter)
            if names and is_header(names):
                return Header(number, delimiter, names)
    return None


def check_header(header: Header) -> None:
    if len(header.names) > limits.MAX_COLUMNS:
        raise PipelineError(f"more than {limits.MAX_COLUMNS:,} columns")
    if twice := [name for name, count in Counter(header.names).items() if name and count > 1]:
        raise PipelineError(f"the header on line {header.line} names column {some_of(twice)} twice")


def split_rows(
    lines: list[str], index: int, delimiter: str, width: int, *, with_hashed: bool = False
) -> Iterator[tuple[int, list[str], str | None]]:
    """Yields each row from `index` on: its first line's index, its cells, and any fault.

    `with_hashed` takes in the lines that open with # and have a row's width, marked as HASHED.
    """
    while index < len(lines):
        line = lines[index]
        extra = 0
        if not line.lstrip().startswith("#"):
            cells = _split(line, delimiter)
            if cells is None:
                following = lines[index + 1 : index + 1 + limits.MAX_CELL_LINES]
                cells, extra = _join_quoted(line, following, delimiter, width)
            if cells is None:
                yield index, line.replace('"', "").split(delimiter), _OPEN_QUOTE
            else:
                yield index, cells, None
        elif with_hashed and len(hashed := _split(line, delimiter) or []) == width:
            yield index, hashed, HASHED
        index += 1 + extra


def commented_out(hashed: Mapping[int, str], first_cells: Iterable[str]) -> list[int]:
    """Lists the lines that are comments, rather than rows with a name such as `#1`.

    `hashed` has the first cell of each line in doubt, and `first_cells` those of the other rows.
    """
    others = set(filter(None, first_cells))
    are_numbers = bool(others) and all(re.fullmatch(r"[0-9.,+\-eE ]+", cell) for cell in others)
    return [
        line
        for line, cell in hashed.items()
        if are_numbers or not is_numbered(cell) or cell[1:] in others
    ]


def comments_in_words(lines: Collection[int]) -> str:
    return (
        f"{counted(len(lines), 'line', 'opens')} with # and {agreeing(len(lines), 'is')} left out,"
        f" though as wide as a row (line {some_of(lines)}). Quotes around its first cell keep one"
    )


def width_fault(cells: list[str], names: list[str]) -> str | None:
    """Describes a row that has filled cells beyond its header, or lacks named ones."""
    if any(cells[len(names) :]) or any(names[len(cells) :]):
        return _other_width(cells, names)
    return None


def _other_width(cells: Sized, names: Sized) -> str:
    return f"has {counted(len(cells), 'cell')}, the header has {len(names)}"


def read_blocks(
    path: Path, is_header: IsHeader, warn: Warn, other_header: OtherHeader | None = None
) -> list[TextBlock]:
    """Reads one block for each distinct header, without blank, comment, title and total lines."""
    first_header = find_header(head(path), is_header)
    if first_header is None:
        raise PipelineError("no header line was found")
    splitter = _Splitter(first_header.delimiter, is_header, other_header)
    for chunk in line_chunks(path):
        splitter.feed(chunk)
    blocks = [splitter.finish(header) for header in splitter.pieces]
    if splitter.passed_over:
        warn(f"passed over text that is no measurement, on line {some_of(splitter.passed_over)}")
    if splitter.comments:
        warn(comments_in_words(splitter.comments))
    return [block for block in blocks if len(block.lines)]


def _header_cells(line: str, delimiter: str) -> list[str]:
    return _split(line.lstrip("\ufeff# "), delimiter) or []


def _split(line: str, delimiter: str) -> list[str] | None:
    """Splits a line into cells. Returns None if a quoted cell is still open at its end."""
    if '"' not in line:
        cells = line.split(delimiter)
    else:
        parts = _CELL[delimiter].findall(delimiter + line)
        opening, _, closing, _ = parts[-1]
        if opening and not closing:
            return None
        cells = [quoted.replace('""', '"') + rest for _, quoted, _, rest in parts]
    cells = [cell.strip() for cell in cells]
    return [from_spreadsheet(cell).strip() for cell in cells] if "'" in line else cells


def _join_quoted(
    line: str, following: list[str], delimiter: str, width: int
) -> tuple[list[str] | None, int]:
    """Splits a row that has a line break in a quoted cell, and counts the extra lines it takes."""
    for extra in range(1, len(following) + 1):
        if cells := _split("\n".join([line, *following[:extra]]), delimiter):
            swallows_rows = max(cell.count(delimiter) for cell in cells) >= len(cells) - 1
            return (cells, extra) if len(cells) == width and not swallows_rows else (None, 0)
    return None, 0


class _Splitter:
    def __init__(
        self, delimiter: str, is_header: IsHeader, other_header: OtherHeader | None
    ) -> None:
        self.delimiter = delimiter
        self.is_header = is_header
        self.other_header = other_header
        self.header: tuple[str, ...] = ()
        self.pieces: dict[tuple[str, ...], list[tuple[pa.Table, np.ndarray]]] = {}
        self.broken: dict[int, str] = {}
        self.passed_over: list[int] = []
        self.hashed: dict[int, str] = {}
        self.comments: list[int] = []
        self.next_line = 1
        self.open_line = 0

    def feed(self, chunk: bytes) -> None:
        start = 0
        while not self.header and start < len(chunk):
            end = chunk.find(b"\n", start) + 1 or len(chunk)
            self._takes_header(chunk[start:end].decode().rstrip("\n"), self.next_line)
            start = end
            self.next_line += 1
        chunk = chunk[start:]
        if not chunk:
            return
        count = chunk.count(b"\n")
        if not chunk.endswith(b"\n"):
            self.open_line = self.next_line + count
            count += 1
        if (table := self._by_arrow(chunk, count)) is not None:
            self.pieces[self.header].append((table, np.arange(count) + self.next_line))
        else:
            lines = chunk.decode().removesuffix("\n").split("\n")
            start = 0
            while start < len(lines):
                start = self._line_by_line(lines, start)
        self.next_line += count
        if self.next_line > limits.MAX_ROWS:
            raise PipelineError(f"more than {limits.MAX_ROWS:,} lines: split it")

    def finish(self, header: tuple[str, ...]) -> TextBlock:
        if not self.pieces[header]:
            return TextBlock(pd.DataFrame(), np.empty(0, int))
        tables, numbers = zip(*self.pieces[header], strict=True)
        self.pieces[header] = []
        table = pa.concat_tables(tables)
        lines = np.concatenate(numbers)
        if (is_hashed := np.isin(lines, list(self.hashed))).any():
            hashed = {line: self.hashed[line] for line in lines[is_hashed].tolist()}
            firsts = pc.unique(table.column(0).filter(~is_hashed)).to_pylist()
            comments = commented_out(hashed, firsts if header[0] else ["0"])
            self.comments += comments
            is_row = ~np.isin(lines, comments)
            table, lines = table.filter(is_row), lines[is_row]
        totals = _opens_with_total(table)
        if totals.any() or not all(pc.min(pc.binary_length(c)).as_py() for c in table.columns[:2]):
            filled = np.zeros(len(lines), np.int16)
            for column in table.columns:
                filled += pc.binary_length(column).to_numpy() > 0
            keep = (filled > 1) & ~_total_rows(totals, filled)
            self.passed_over += lines[~keep & (filled > 0)].tolist()
            _refuse_complaints(table.filter(~keep), lines[~keep])
            if not keep.all():
                table = table.filter(keep)
                lines = lines[keep]
        text = {name: pd.array(table[name], dtype="str") for name in table.column_names}
        broken = {line: self.broken[line] for line in lines[np.isin(lines, list(self.broken))]}
        is_broken = np.isin(lines, list(broken))
        _refuse_complaints(table.filter(is_broken).select([0]), lines[is_broken])
        open_ended = bool(len(lines)) and lines[-1] == self.open_line
        return TextBlock(pd.DataFrame(text, copy=False), lines, broken, open_ended)

    def _header_of(self, cells: list[str], number: int) -> tuple[str, ...]:
        if not self.other_header or len(cells) == len(self.header):
            return self.header
        header = self.other_header(cells, self.header)
        # A last line with no newline may be cut off, unless rows like it came before.
        if header is None or (number == self.open_line and header not in self.pieces):
            return self.header
        self.pieces.setdefault(header, [])
        return header

    def _takes_header(self, line: str, number: int) -> bool:
        cells = _header_cells(line, self.delimiter)
        if not cells or not self.is_header(cells):
            return False
        check_header(Header(number, self.delimiter, cells))
        self.header = tuple(cells)
        self.pieces.setdefault(self.header, [])
        return True

    def _by_arrow(self, chunk: bytes, count: int) -> pa.Table | None:
        """Parses a chunk of `count` lines at once, or returns None if anything in it is odd."""
        has_quotes = b'"' in chunk
        if b"#" in chunk and re.search(rb"(?m)^ *#", chunk):
            return None
        if has_quotes and (chunk.count(b'"') % 2 or f'{self.delimiter} "'.encode() in chunk):
            return None
        positions = [str(i) for i in range(len(self.header))]
        wanted = _wanted(self.header)
        reading = arrow_csv.ReadOptions(column_names=positions, block_size=len(chunk) // 4 + MIB)
        parsing = arrow_csv.ParseOptions(delimiter=self.delimiter, ignore_empty_lines=False)
        as_text = arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(positions, pa.large_string()),
            include_columns=[positions[i] for i in wanted],
            check_utf8=False,
        )
        try:
            table = arrow_csv.read_csv(pa.py_buffer(chunk), reading, parsing, as_text)
        except pa.ArrowInvalid:
            return None
        columns = table.columns
        if b" " in chunk or not chunk.isascii() or (self.delimiter != "\t" and b"\t" in chunk):
            columns = [pc.utf8_trim_whitespace(column) for column in columns]
        if b"'" in chunk:
            columns = [_unguarded(column) for column in columns]
        words = pa.array({f(w) for w in self.header if w for f in (str, str.lower, str.upper)})
        repeats_header = any(pc.any(pc.is_in(c, words)).as_py() for c in (columns[0], columns[-1]))
        if table.num_rows != count or repeats_header:
            return None
        return pa.table(columns, names=[self.header[i] for i in wanted])

    def _line_by_line(self, lines: list[str], start: int) -> int:
        """Takes the rows from `start` up to another header, and returns the index to go on from."""
        header = self.header
        rows: dict[tuple[str, ...], dict[int, list[str]]] = defaultdict(dict)
        end = len(lines)
        split = split_rows(lines, start, self.delimiter, len(header), with_hashed=True)
        for index, cells, fault in split:
            number = self.next_line + index
            if fault == HASHED:
                if not any(re.search("[0-9]", cell) for cell in cells[1:]):
                    continue
                self.hashed[number], fault = cells[0], None
            # Rows of timings hold numbers and headers do not, which spares most rows the test.
            if not any(map(str.isdigit, cells)) and self._takes_header(lines[index], number):
                if self.header == header:
                    continue
                end = index + 1
                break
            row_header = self._header_of(cells, number)
            is_short = any(name and not is_note(name) for name in row_header[len(cells) :])
            if fault or is_short or any(cells[len(row_header) :]):
                self.broken[number] = fault or _other_width(cells, row_header)
            width = len(row_header)
            rows[row_header][number] = cells[:width] + [""] * (width - len(cells))
        for row_header, by_line in rows.items():
            columns = list(zip(*by_line.values(), strict=True))
            wanted = _wanted(row_header)
            texts = [pa.array(columns[i], pa.large_string()) for i in wanted]
            table = pa.table(texts, names=[row_header[i] for i in wanted])
            self.pieces[row_header].append((table, np.array(list(by_line))))
        return end


def _wanted(header: tuple[str, ...]) -> list[int]:
    return [i for i, name in enumerate(header) if name and plain(name) not in _NEVER_READ]


def _unguarded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pc.any(pc.starts_with(column, "'")).as_py():
        return column
    distinct = pc.unique(column)
    plain = pa.array([from_spreadsheet(cell).strip() for cell in distinct.to_pylist()], column.type)
    return pc.take(plain, pc.index_in(column, distinct))


def _refuse_complaints(no_rows: pa.Table, lines: np.ndarray) -> None:
    """Looks for a tool's complaint in the lines that are no rows."""
    complains = np.zeros(len(lines), bool)
    for column in no_rows.columns:
        complains |= pc.match_substring_regex(column, COMPLAINT.pattern).to_numpy()
    advice = "give each row's verdict in a column such as `correct`, and take those lines out"
    refuse_loose_complaints(lines[complains].tolist(), advice)


def _opens_with_total(table: pa.Table) -> np.ndarray:
    is_total = np.zeros(table.num_rows, bool)
    for column in table.columns[:2]:
        words = pc.unique(column)
        words = words.filter(pc.match_substring_regex(words, f"^{SUMMARY_WORDS}$"))
        if len(words):
            is_total |= pc.is_in(column, words).to_numpy()
    return is_total


def _total_rows(is_total: np.ndarray, filled: np.ndarray) -> np.ndarray:
    """Masks the totals, but not the rows of a kernel named "Sum", which are filled as usual."""
    if not is_total.any():
        return is_total
    at_the_end = np.logical_and.accumulate((is_total | (filled <= 1))[::-1])[::-1]
    return is_total & ((filled < np.median(filled)) | (at_the_end & (is_total.sum() <= 1)))
