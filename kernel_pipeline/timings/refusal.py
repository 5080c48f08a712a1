"""Explains why no reader takes a file, and drafts the sidecar that would describe it."""

import re
from collections.abc import Collection, Mapping
from textwrap import indent
from typing import Any

import yaml

from kernel_pipeline.common.streams import read_json
from kernel_pipeline.runtime.column_names import is_not_problem, is_note, plain
from kernel_pipeline.runtime.errors import some_of
from kernel_pipeline.runtime.ops import op_type_of
from kernel_pipeline.runtime.values import typed_setting
from kernel_pipeline.timings import columns
from kernel_pipeline.timings.delimited import Header, find_header, split_rows
from kernel_pipeline.timings.raw import ReadRequest
from kernel_pipeline.timings.sidecar import SIDECAR_SUFFIX

_TIME = re.compile(r"(.*_)?(run)?(time|latency|duration|elapsed|median|mean|perf|p50)(_.*)?")
_RATE = re.compile(r".*([gt]flop_?s|tops|speed|throughput)")
_NO_TIME = re.compile(r".*(compile|build|stamp|std|date|predicted|winner|count|calls|weight).*")
_KERNEL = re.compile(
    r"(.*_)?(kernel|config|configuration|solution|solver|algo|algorithm|impl|implementation"
    r"|backend|instance|operation|candidate|provider|method|name)(_?(name|id|idx|index))?"
)
BINARY = "binary data in no known format; save a spreadsheet as .xlsx or CSV, and unpack a zip"
_SAMPLE_LINES = 200


def why_unknown(
    head: str, request: ReadRequest, problem_lists: Mapping[str, Collection[str]], advice: str
) -> str:
    """Words the refusal of a file that starts with `head`.

    `problem_lists` has, by description, the columns that identify a library's list of problems.
    `advice` says what to do with such a list.
    """
    if not head.strip():
        return "the file is empty"
    if "\0" in head:
        return BINARY
    if head.lstrip().startswith(("{", "[")):
        read_json(request.path)
        return "valid JSON, but not a benchmark file in any known format"
    header = find_header(head, lambda names: sum(map(bool, names)) > 2)
    if header is None:
        header = find_header(head, lambda names: len(names) > 1 and all(names))
    if header is None or not (sample := _sample(head, header)):
        return "not a benchmark file in any known format"
    starter = _starter(sample)
    if not starter and not request.sidecar.describes_table:
        kinds = [
            what for what, names in problem_lists.items() if columns.locate_first(names, sample)
        ]
        if kinds or op_type_of(columns.field_names(sample).values()):
            return f"it is {kinds[0] if kinds else 'a list of problems'}, with no timings. {advice}"
    return _why_no_table(header, starter, request)


def _sample(head: str, header: Header) -> dict[str, list[Any]]:
    """Returns the first rows by column; nothing if the lines below the header are no table."""
    lines = head.split("\n")[header.line : header.line + _SAMPLE_LINES]
    width = len(header.names)
    rows = [cells for _, cells, _ in split_rows(lines, 0, header.delimiter, width) if any(cells)]
    complete = [cells for cells in rows if len(cells) == width]
    if 2 * len(complete) < len(rows):
        return {}
    named = ((place, name) for place, name in enumerate(header.names) if name)
    return {name: [typed_setting(cells[place]) for cells in complete] for place, name in named}


def _why_no_table(header: Header, starter: dict[str, Any], request: ReadRequest) -> str:
    sidecar = request.sidecar
    kernel = sidecar.kernel_column or "kernel"
    time = sidecar.time_column or "latency_ms or tflops"
    needs = some_of(sidecar.time_columns) if sidecar.time_columns else f"{kernel} and {time}"
    has = some_of((name[:40] for name in header.names), 30)
    cause = f"line {header.line} has the columns {has}, but a table needs {needs}"
    if not starter:
        return f"{cause}. None of them looks like a timing"
    if not {"kernel_column", "kernel_parameters", "time_columns"} & starter.keys():
        return f"{cause}. None of them tells kernels apart, so there is nothing to choose among"
    text = yaml.safe_dump(starter, sort_keys=False, allow_unicode=True, default_flow_style=False)
    guess = " The unit is a guess." if "time_unit" in starter else ""
    return (
        f"{cause}. Say which columns to use in {request.name}{SIDECAR_SUFFIX}.{guess} To start"
        f" from:\n{indent(text, '  ').rstrip()}"
    )


def _starter(sample: dict[str, list[Any]]) -> dict[str, Any]:
    """Guesses a sidecar's keys. There are none if no column can be a timing."""

    def holds(name: str, *kinds: type) -> bool:
        return not sample[name] or any(type(value) in kinds for value in sample[name])

    known = columns.known_names(sample)
    fields = columns.field_names(sample)
    numbers = [n for n in sample if holds(n, int, float) and not _NO_TIME.fullmatch(plain(n))]
    times = [name for name in numbers if columns.unit_of(name) in ("s", "ms", "us", "ns")]
    times = [name for name in times if not re.search(r"(?i)b[/_]s$|^s$", name)]
    times = times or [name for name in numbers if _TIME.fullmatch(plain(name))]
    times = times or [name for name in numbers if _RATE.fullmatch(plain(name))]
    times = times or [name for name in numbers if holds(name, float) and name not in fields]
    if not times:
        return {}
    rest = [name for name in sample if name not in {*times, *fields} and not is_note(name)]
    kernels = [name for name in rest if known.get(name) == "kernel_name"]
    rest = [name for name in rest if name not in known]
    kernels += [name for name in rest if _KERNEL.fullmatch(plain(name))]
    knobs = [name for name in rest if columns.looks_like_kernel_parameter(name)]
    rest = [name for name in rest if not is_not_problem(name) and len(set(sample[name])) != 1]
    if knobs or not all(name.isupper() for name in rest):  # Triton's constants are in capitals
        knobs += [
            name
            for name in rest
            if re.fullmatch("[A-Z_]{4,}", name) and name not in (*knobs, *kernels)
        ]
    if not kernels and not knobs and len(times) > 1:
        starter: dict[str, Any] = {"time_columns": times}
    else:
        starter = {"time_column": times[0]}
        kernels += [] if knobs else [name for name in rest if holds(name, str)]
        if kernels:
            starter = {"kernel_column": kernels[0], **starter}
        if knobs or (rest and not kernels):
            starter["kernel_parameters"] = knobs or (rest if fields else rest[-1:])
        if others := [name for name in times[1:] if not is_not_problem(name)]:
            starter["ignore"] = others
    if not columns.unit_of(times[0]):
        starter["time_unit"] = "gflops" if _RATE.fullmatch(plain(times[0])) else "ms"
    return starter
