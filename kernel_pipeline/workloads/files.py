"""Reads a user's list of problems: a table, or CK's problems JSON."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernel_pipeline.common import streams
from kernel_pipeline.common.files import errors_name
from kernel_pipeline.common.json_io import read_json
from kernel_pipeline.ingest.columns import locate
from kernel_pipeline.ingest.delimited import check_header, find_header, split_rows
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.expressions import is_name

# Not `sum` or `mean`, as in a file of timings: here they may name a layer or a reduction.
_TOTAL = re.compile(r"(?i)((grand|sub)[ -]?)?totals?:?")
_EXAMPLE = '{"M": …, "N": …, "K": …}'


@dataclass(frozen=True)
class ProblemList:
    columns: dict[str, list[str]]
    """As the user wrote them."""
    places: list[str]
    """Where each problem stands, to open an error with."""
    broken: list[str] = field(default_factory=list)
    """What is wrong with each line that is no problem at all."""
    totals: list[str] = field(default_factory=list)
    """The lines that sum up the others."""


def read_problems(path: Path, fields: Collection[str]) -> ProblemList:
    """Reads a file of problems.

    A table's header is the first line that names one of `fields`, or with none, that is all names.
    """
    with errors_name(path):
        text = streams.read_text(path)
        is_json = text.lstrip().startswith(("{", "["))
        found = _from_json(path) if is_json else _from_table(text, fields)
    if not found.places and not found.broken:
        raise PipelineError(f"{path}: it holds no problems")
    return found


def parse_problems(texts: Sequence[str]) -> ProblemList:
    """Reads the values of `--problem`."""
    listed = [_parse_problem(text) for text in texts]
    names = dict.fromkeys(name for each in listed for name in each)
    places = [f"{text}: " for text in texts] if len(texts) > 1 else [""]
    return ProblemList({name: [each.get(name, "") for each in listed] for name in names}, places)


def _parse_problem(text: str) -> dict[str, str]:
    """Parses m=1,n=2. A comma that no `name=` follows belongs to the value."""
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
            raise PipelineError(f"expected name=value, not {part!r}")
    return columns


def _from_table(text: str, fields: Collection[str]) -> ProblemList:
    def is_header(names: list[str]) -> bool:
        return any(locate(name, names) for name in fields) if fields else all(map(is_name, names))

    header = find_header(text + "\n", is_header)
    if header is None:
        raise PipelineError(f"no line names the problem's columns, such as {some_of(fields)}")
    check_header(header)
    line, delimiter, names = header
    found = ProblemList({name: [] for name in names if name}, [])
    for index, cells, fault in split_rows(text.split("\n"), line, delimiter, len(names)):
        place = f"line {index + 1}"
        if not any(cells) or cells[0].startswith("#") or cells == names:
            continue
        if _TOTAL.fullmatch(next(filter(None, cells))):
            found.totals.append(place)
        elif fault or any(cells[len(names) :]) or any(names[len(cells) :]):
            fault = fault or f"has {len(cells)} cells, the header has {len(names)}"
            found.broken.append(f"{place} {fault}")
        else:
            found.places.append(f"{place}: ")
            for name, cell in zip(names, cells, strict=False):
                if name:
                    found.columns[name].append(cell)
    return found


def _from_json(path: Path) -> ProblemList:
    document = read_json(path)
    listed = document.get("problems") if isinstance(document, dict) else document
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        raise PipelineError(f'expected {{"problems": [{_EXAMPLE}, …]}}, or the list alone')
    names = dict.fromkeys(name for each in listed for name in each)
    columns = {name: [str(each.get(name, "")) for each in listed] for name in names}
    return ProblemList(columns, [f"problem {number + 1}: " for number in range(len(listed))])
