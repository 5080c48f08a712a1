"""Reads a file of problems: a table, or a format that a library's `WorkloadReaders` knows."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kernel_pipeline.common import streams
from kernel_pipeline.common.files import errors_naming, require_file
from kernel_pipeline.problems import tables
from kernel_pipeline.problems.kinds import op_type_in
from kernel_pipeline.problems.problem_set import ProblemSet
from kernel_pipeline.problems.workload import LoggedCall, ProblemSetBuilder
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.expressions import is_name
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.timings.columns import locate
from kernel_pipeline.timings.delimited import find_header
from kernel_pipeline.timings.refusal import BINARY
from kernel_pipeline.timings.workbooks import as_text_file

Lines = Iterator[tuple[int, str]]
"""A file's lines, each with its number."""
_COLOUR = re.compile("\x1b\\[[0-9;]*m")
_JSON_START = re.compile(r'\s*(\{|\[\s*([{\]"[]|[0-9.]+\s*,|$))')  # a log's line may open with [
_UNIQ_COUNT = re.compile(r"\s*([0-9]{1,15})\s+\S*")  # from `sort | uniq -c`
_BLANK_OR_COMMENT = ("$", "#", "--")


class WholeFileReader(NamedTuple):
    """Reads a format that fills its file, such as a trace."""

    recognises: Callable[[str], bool]
    """Whether a file with this head is of the format."""
    read: Callable[[Path], ProblemSet]


class LogSectionReader(NamedTuple):
    """Reads lines of a log that depend on each other, such as rows under a header."""

    recognises: Callable[[str], bool]
    take: Callable[[Lines, ProblemSetBuilder], Lines]
    """Adds the calls on its lines to the builder, and yields all other lines."""


class LogEntryReader(NamedTuple):
    """Reads a line of a log that stands alone, such as a command."""

    start: str
    """A pattern for the entry's beginning, with no capturing groups."""
    read: Callable[[str], list[LoggedCall]]
    """Receives the line from `start` on. May raise ValueError or UnsupportedCall."""
    search_marker: str | None = None
    """Text on a line that lists a problem without calling it."""
    is_in_program_output: bool = False
    """Such entries lie among a program's other messages, which are then not worth a note."""


@dataclass(frozen=True)
class WorkloadReaders:
    """The workload formats of one library, or of several added together."""

    files: tuple[WholeFileReader, ...] = ()
    sections: tuple[LogSectionReader, ...] = ()
    entries: tuple[LogEntryReader, ...] = ()
    ignored_lines: tuple[str, ...] = ()
    """Patterns for the beginnings of lines that are not worth a note."""

    def __add__(self, other: "WorkloadReaders") -> "WorkloadReaders":
        return WorkloadReaders(
            self.files + other.files,
            self.sections + other.sections,
            self.entries + other.entries,
            self.ignored_lines + other.ignored_lines,
        )

    def entry_start(self) -> re.Pattern[str]:
        """Compiles a pattern whose groups are the entries' beginnings, in order."""
        return re.compile("|".join(f"({entry.start})" for entry in self.entries))


def read_problem_file(
    path: Path,
    readers: WorkloadReaders,
    fields: Collection[str],
    describe_other_file: Callable[[str], str | None],
) -> ProblemSet:
    """Reads a file in any format of `readers`, or a table. `fields` help to find its header.

    `describe_other_file` says, from its head, what a refused file is instead, if that is known.
    """
    require_file(path)
    advice = "save the one that you mean as a file of its own"
    is_problem_sheet = partial(_is_problem_sheet, readers, fields)
    with errors_naming(path), as_text_file(path, is_problem_sheet, advice) as text_file:
        try:
            problems = _read_text_file(text_file, readers, fields)
        except PipelineError:
            head = streams.head(text_file)
            if description := describe_other_file(head):
                raise PipelineError(f"it lists no problems: {description}") from None
            if "\0" in head:
                raise PipelineError(BINARY) from None
            raise
    if not problems and not problems.errors:
        raise PipelineError("; ".join([f"{path}: it holds no problems", *problems.notes]))
    return replace(problems, origin=str(path))


def _is_problem_sheet(readers: WorkloadReaders, fields: Collection[str], sheet: Path) -> bool:
    try:
        problems = _read_text_file(sheet, readers, fields)
    except PipelineError:
        return False
    if op_type_in(fields) and not op_type_in(problems.columns):
        return False
    columns = problems.problem_columns.values()
    return any(str(cell).isdigit() for cells in columns for cell in cells)


def _read_text_file(path: Path, readers: WorkloadReaders, fields: Collection[str]) -> ProblemSet:
    head = streams.head(path)
    if not head.strip():
        raise PipelineError("the file is empty")
    for reader in readers.files:
        if reader.recognises(head):
            return reader.read(path)
    # A program's own line may look like a table's header.
    starts = (entry.start for entry in readers.entries if entry.is_in_program_output)
    is_program_output = any(re.search(start, head) for start in starts)
    if is_program_output or any(section.recognises(head) for section in readers.sections):
        return _read_log(path, readers)

    def names_fields(names: list[str]) -> bool:
        return any(locate(name, names) for name in fields) or bool(op_type_in(names))

    header = find_header(head + "\n", names_fields)
    if _has_entries(head, readers) and not (header and len(header.names) > 1):
        return _read_log(path, readers)
    if _JSON_START.match(head):
        return tables.with_roles(tables.from_json(path), fields)
    if not header:
        if problems := _read_log(path, readers):  # after a long start of other output
            return problems
        header = None if fields else find_header(head + "\n", lambda n: all(map(is_name, n)))
    if not header:
        raise PipelineError(
            f"no line names the problem's columns, such as {some_of(fields or 'mnk')}, and it is"
            " no trace, and no log of hipBLASLt, rocBLAS, MIOpen, TunableOp or AITER"
        )
    return tables.with_roles(tables.from_text(streams.read_text(path), header, fields), fields)


def _has_entries(head: str, readers: WorkloadReaders) -> bool:
    entry_start = readers.entry_start()
    lines = _joined(enumerate(head.split("\n")), entry_start)
    return any(entry_start.search(line) for _, line in lines)


def _read_log(path: Path, readers: WorkloadReaders) -> ProblemSet:
    """Reads a log that several libraries, and the program itself, may have written to."""
    builder = ProblemSetBuilder()
    lines: Lines = enumerate(_plain_lines(path), 1)
    for section in readers.sections:
        lines = section.take(lines, builder)
    entry_start = readers.entry_start()
    ignored = re.compile(rf'[\s,;"]*({"|".join((*_BLANK_OR_COMMENT, *readers.ignored_lines))})')
    # Equal entries are counted first, so that each is parsed once.
    calls = Counter[tuple[LogEntryReader, str]]()
    first_lines: dict[tuple[LogEntryReader, str], int] = {}
    other_lines = []
    for number, line in _joined(lines, entry_start):
        if ignored.match(line):
            continue
        if not (start := entry_start.search(line)):
            other_lines.append(number)
            continue
        reader = readers.entries[(start.lastindex or 1) - 1]
        entry = reader, line[start.start() :]
        calls[entry] += _calls_on(line, start.start(), reader)
        first_lines.setdefault(entry, number)
    if not calls.total():  # a log of searches alone lists problems, as a find-db does
        calls = Counter(calls.keys())
    for (reader, text), repeats in calls.items():
        with builder.reading(f"line {first_lines[reader, text]}", repeats):
            for call in reader.read(text):
                builder.add(call.problem, call.times * repeats, call.pick, call.details)
    if other_lines and not any(reader.is_in_program_output for reader, _ in calls):
        builder.notes.append(
            f"passed over {counted(len(other_lines), 'line')} with no call: {some_of(other_lines)}"
        )
    return builder.build()


def _calls_on(line: str, entry_offset: int, reader: LogEntryReader) -> int:
    if reader.search_marker and reader.search_marker in line:
        return 0
    uniq_count = _UNIQ_COUNT.fullmatch(line, 0, entry_offset)
    return int(uniq_count[1]) if uniq_count else 1


def _plain_lines(path: Path) -> Iterator[str]:
    for chunk in streams.line_chunks(path):
        yield from _COLOUR.sub("", chunk.decode()).removesuffix("\n").split("\n")


def _joined(lines: Lines, entry_start: re.Pattern[str]) -> Lines:
    """Joins a command that goes on after a backslash, and a YAML item that goes on indented."""
    first, parts = 0, [""]
    for number, line in lines:
        text = line.strip()
        is_open_item = parts[0].startswith("- ") and not parts[-1].endswith("}")
        # A line of the program's own may open with a dash too, and be followed by indented calls.
        is_part = is_open_item and line[:1].isspace() and not text.startswith("- ")
        if parts[-1].endswith("\\") or (is_part and not entry_start.search(text)):
            parts[-1] = parts[-1].removesuffix("\\")
            parts.append(text)
        else:
            yield first, " ".join(parts)
            first, parts = number, [text]
    yield first, " ".join(parts)
