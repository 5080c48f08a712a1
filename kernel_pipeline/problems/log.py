"""A log with one call a line. Several libraries, and the program itself, may write to one."""

import re
from collections import Counter
from collections.abc import Callable, Iterable

from kernel_pipeline.common.text import counted
from kernel_pipeline.libraries.hipblaslt import tunableop_workload
from kernel_pipeline.libraries.hipblaslt import workload as blas
from kernel_pipeline.libraries.miopen import workload as miopen
from kernel_pipeline.libraries.rocmlir import workload as rocmlir
from kernel_pipeline.problems.workload import Call, Lines, Workload
from kernel_pipeline.runtime.errors import some_of

# How an entry begins, and what reads it from there to its end.
_ENTRIES: dict[str, Callable[[str], list[Call]]] = {
    blas.COMMAND: blas.from_command,
    blas.PROFILE: blas.from_profile,
    miopen.COMMAND: miopen.from_command,
    rocmlir.ENTRY: rocmlir.from_entry,
    tunableop_workload.ENTRY: tunableop_workload.from_entry,
}
_START = re.compile("|".join(f"({start})" for start in _ENTRIES))
_READERS = list(_ENTRIES.values())
_UNIQ_COUNT = re.compile(r"\s*([0-9]{1,15})\s+\S*")  # from `sort | uniq -c`
_SAYS_NOTHING = re.compile(r"[\s,;\"]*($|#|Validator\b|Git Version|--)")


def has_calls(head: str) -> bool:
    return any(_START.search(entry) for _, entry in _joined(enumerate(head.split("\n"))))


def read(lines: Iterable[str]) -> Workload:
    workload = Workload()
    left = blas.take_tables(miopen.take_keys(enumerate(lines, 1), workload), workload)
    calls = Counter[tuple[int, str]]()
    first_lines: dict[tuple[int, str], int] = {}
    others = []
    for number, line in _joined(left):
        if _SAYS_NOTHING.match(line):
            continue
        if start := _START.search(line):
            entry = (start.lastindex or 1) - 1, line[start.start() :]
            summed = _UNIQ_COUNT.fullmatch(line, 0, start.start())
            calls[entry] += 0 if miopen.SEARCH in line else int(summed[1]) if summed else 1
            first_lines.setdefault(entry, number)
        else:
            others.append(number)
    if not calls.total():  # a log of searches alone lists problems, as a find-db does
        calls = Counter(calls.keys())
    for (reader, text), repeats in calls.items():
        with workload.reading(f"line {first_lines[reader, text]}", repeats):
            for problem, count, pick, details in _READERS[reader](text):
                workload.add(problem, count * repeats, pick, details)
    if others:
        workload.notes.append(
            f"passed over {counted(len(others), 'line')} with no call: {some_of(others)}"
        )
    return workload


def _joined(lines: Lines) -> Lines:
    """Joins a command that goes on after a backslash, and a YAML item that goes on indented."""
    first, parts = 0, [""]
    for number, line in lines:
        text = line.strip()
        is_open_item = parts[0].startswith("- ") and not parts[-1].endswith("}")
        # A line of the program's own may open with a dash too, and be followed by indented calls.
        is_part = is_open_item and line[:1].isspace() and not text.startswith("- ")
        if parts[-1].endswith("\\") or (is_part and not _START.search(text)):
            parts[-1] = parts[-1].removesuffix("\\")
            parts.append(text)
        else:
            yield first, " ".join(parts)
            first, parts = number, [text]
    yield first, " ".join(parts)
