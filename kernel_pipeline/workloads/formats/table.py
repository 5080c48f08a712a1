"""A table with one problem a row, such as AITER's untuned files, and CK's problems JSON."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from kernel_pipeline.common.json_io import read_json
from kernel_pipeline.ingest.columns import known_names, locate, locate_first
from kernel_pipeline.ingest.delimited import Header, check_header, split_rows, width_fault
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.workloads.problem_list import COUNT_NAMES, ProblemList

_AITER_KERNEL = ("libtype", "kernelId", "solidx", "splitK", "errRatio", "err_ratio")
# Not `sum` or `mean`, as in a file of timings: here they may name a layer or a reduction.
_TOTAL = re.compile(r"(?i)((grand|sub)[ -]?)?totals?:?")
_EXAMPLE = '{"M": …, "N": …, "K": …}'


def from_text(text: str, header: Header) -> ProblemList:
    check_header(header)
    line, delimiter, names = header
    found = ProblemList({name: [] for name in names if name}, [])
    for index, cells, fault in split_rows(text.split("\n"), line, delimiter, len(names)):
        place = f"line {index + 1}"
        if not any(cells) or cells[0].startswith("#") or cells == names:
            continue
        if _TOTAL.fullmatch(next(filter(None, cells))):
            found.notes.append(f"{place} is a total, and no problem")
        elif fault := fault or width_fault(cells, names):
            found.broken.append(f"{place} {fault}")
        else:
            found.places.append(f"{place}: ")
            for name, cell in zip(names, cells, strict=False):
                if name:
                    found.columns[name].append(cell)
    return found


def from_json(path: Path) -> ProblemList:
    document = read_json(path)
    listed = document.get("problems") if isinstance(document, dict) else document
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        raise PipelineError(f'expected {{"problems": [{_EXAMPLE}, …]}}, or the list alone')
    names = dict.fromkeys(name for each in listed for name in each)
    columns = {name: [str(each.get(name, "")) for each in listed] for name in names}
    return ProblemList(columns, [f"problem {number + 1}: " for number in range(len(listed))])


def with_roles(table: ProblemList, fields: Collection[str]) -> ProblemList:
    """Finds the count and today's picks, among the columns that are none of a model's `fields`."""
    free = [name for name in table.columns if not locate(name, fields)]
    count = locate_first(COUNT_NAMES, free)
    kernel = next((name for name, ours in known_names(free).items() if ours == "kernel_name"), "")
    of_kernel = tuple(name for name in _AITER_KERNEL if kernel and name in free)
    picks = table.columns.get(kernel, [])
    return replace(table, count_column=count, picks=picks, kernel_columns=of_kernel)
