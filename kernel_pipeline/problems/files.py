"""Reads a user's problems: a table, a trace, a library's log, or the command line's flags."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from kernel_pipeline.common import streams
from kernel_pipeline.common.files import errors_name, existing_file
from kernel_pipeline.libraries.hipblaslt import workload
from kernel_pipeline.libraries.miopen import workload as miopen
from kernel_pipeline.libraries.pytorch import tracelens
from kernel_pipeline.libraries.pytorch import workload as pytorch_trace
from kernel_pipeline.problems import log, table
from kernel_pipeline.problems.kinds import op_type_in
from kernel_pipeline.problems.problem_list import ProblemList
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.expressions import is_name
from kernel_pipeline.runtime.values import is_missing, value_text
from kernel_pipeline.timings.columns import locate
from kernel_pipeline.timings.delimited import find_header
from kernel_pipeline.timings.no_timings import known_as
from kernel_pipeline.timings.refusal import BINARY
from kernel_pipeline.timings.workbooks import as_text_file

_MNK = re.compile(r"\s*[xX×]\s*".join(["([0-9]+)"] * 3))
_COLOUR = re.compile("\x1b\\[[0-9;]*m")


def read_problems(path: Path, fields: Collection[str] = ()) -> ProblemList:
    """Reads a file of problems in any known format. `fields` help to find a table's header."""
    existing_file(path)
    advice = "save the one that you mean as a file of its own"
    with errors_name(path), as_text_file(path, partial(_has_problems, fields), advice) as text:
        try:
            found = _read(text, fields)
        except PipelineError:
            if (known := known_as(head := streams.head(text))) and not known.has_problems:
                raise PipelineError(f"it lists no problems: {known.describe(path.name)}") from None
            if "\0" in head:
                raise PipelineError(BINARY) from None
            raise
    if not found.places and not found.broken:
        raise PipelineError("; ".join([f"{path}: it holds no problems", *found.notes]))
    return found


def from_frame(frame: Any, fields: Collection[str] = ()) -> ProblemList:
    """Takes a DataFrame as a table of problems."""
    columns = {
        str(name): ["" if is_missing(cell) else value_text(cell) for cell in column.tolist()]
        for name, column in frame.items()
    }
    places = [f"row {label}: " for label in frame.index]
    return table.with_roles(ProblemList(columns, places), fields)


def _has_problems(fields: Collection[str], sheet: Path) -> bool:
    try:
        found = _read(sheet, fields)
    except PipelineError:
        return False
    return any(cell.isdigit() for own in found.problem_columns.values() for cell in own) and (
        bool(op_type_in(found.columns)) or not op_type_in(fields)
    )


def _read(path: Path, fields: Collection[str]) -> ProblemList:
    head = streams.head(path)
    if not head.strip():
        raise PipelineError("the file is empty")
    if pytorch_trace.recognises(head):
        return pytorch_trace.read(path).as_list()
    if workload.has_table(head) or miopen.has_keys(head):
        return log.read(_lines(path)).as_list()
    if header := find_header(head + "\n", tracelens.is_header):
        return tracelens.read(table.from_text(streams.read_text(path), header)).as_list()

    def names_fields(names: list[str]) -> bool:
        return any(locate(name, names) for name in fields) or bool(op_type_in(names))

    header = find_header(head + "\n", names_fields)
    if log.has_calls(head) and not (header and len(header.names) > 1):
        return log.read(_lines(path)).as_list()
    if re.match(r'\s*(\{|\[\s*([{\]"[]|[0-9.]+\s*,|$))', head):  # a log's line may open with [
        return table.with_roles(table.from_json(path), fields)
    if not header:
        if (calls := log.read(_lines(path))).counts:  # after a long start of other output
            return calls.as_list()
        header = None if fields else find_header(head + "\n", lambda n: all(map(is_name, n)))
    if not header:
        raise PipelineError(
            f"no line names the problem's columns, such as {some_of(fields or 'mnk')}, and it is"
            " no trace, and no log of hipBLASLt, rocBLAS, MIOpen or TunableOp"
        )
    return table.with_roles(table.from_text(streams.read_text(path), header, fields), fields)


def _lines(path: Path) -> Iterator[str]:
    for chunk in streams.line_chunks(path):
        yield from _COLOUR.sub("", chunk.decode()).removesuffix("\n").split("\n")


def parse_problems(texts: Sequence[str], needed: Sequence[str] = ()) -> ProblemList:
    """Reads the values of `--problem`. `needed` are the fields that the model must be given."""
    listed = [_parse_problem(text, needed) for text in texts]
    names = dict.fromkeys(name for each in listed for name in each)
    places = [f"{text}: " for text in texts] if len(texts) > 1 else [""]
    columns = {name: [each.get(name, "") for each in listed] for name in names}
    return ProblemList(table.with_plain_numbers(columns, places, ",", needed), places)


def _parse_problem(text: str, needed: Sequence[str]) -> dict[str, str]:
    """Parses m=1,n=2, or a GEMM's MxNxK. A comma that no `name=` follows belongs to the value."""
    if (sizes := _MNK.fullmatch(text.strip())) and set("mnk") <= {n.lower() for n in needed}:
        return dict(zip("mnk", sizes.groups(), strict=True))
    columns: dict[str, str] = {}
    for part in text.strip().strip(",").split(","):
        name, equals, value = (piece.strip() for piece in part.partition("="))
        if equals and name and name not in columns:
            columns[name] = value
        elif not equals and columns:
            columns[next(reversed(columns))] += f",{name}"
        elif name in columns:
            raise PipelineError(f"{name} is given twice")
        else:
            example = ",".join(f"{name}=…" for name in needed)
            raise PipelineError(f"expected name=value, not {text!r}. Write it as {example}")
    return columns
