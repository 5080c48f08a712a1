"""What CK's builds and its GEMM driver take: declarations, configurations, pairs and rankings."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from kernel_pipeline.common import streams
from kernel_pipeline.common.cpp_names import identifier
from kernel_pipeline.common.text import csv_lines
from kernel_pipeline.exporting.results import Export
from kernel_pipeline.libraries.ck.kernel_sets.declarations import declare
from kernel_pipeline.libraries.ck.kernel_sets.folder import write_folder
from kernel_pipeline.libraries.ck.kernel_sets.kernel_set import listed_set
from kernel_pipeline.libraries.ck.kernel_sets.rules import RuleTables
from kernel_pipeline.libraries.ck.kernel_sets.tile_engine import configurations
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.names.ck.tile import dispatcher_name, split_budget
from kernel_pipeline.runtime.ops import GEMM
from kernel_pipeline.runtime.plurals import counted

if TYPE_CHECKING:  # a sweep writes pairs too, and need not load these
    from kernel_pipeline.exporting.few_kernels import FewKernels
    from kernel_pipeline.libraries.picks import PicksRequest

_DECLARATIONS_MARKER = "// Written by `kernel-pipeline export --format decl`."
_RANKED_COLUMNS = ["problem", "kernel", "predicted_tflops"]


def declarations(kernels: "FewKernels") -> Export:
    """Declares the few kernels in CK's C++."""
    name = identifier(kernels.selector.key)
    declared = declare(listed_set(name, [kernels.arch], kernels.choice.names))
    return kernels.export(f"{_DECLARATIONS_MARKER}\n{declared.text}", declared.warnings)


def is_declarations(path: Path, _content: str) -> bool:
    return streams.head(path).startswith(_DECLARATIONS_MARKER)


def tile_engine(kernels: "FewKernels") -> Export:
    """Writes a folder with one tile_engine configuration for each of the few kernels."""
    configs = configurations(kernels.choice.names, kernels.arch, RuleTables.load(kernels.settings))
    by_kernel = {name: kernels.origin | config for name, config in configs.by_kernel.items()}

    def write(folder: Path) -> str | None:
        stale = write_folder(folder, by_kernel)
        return f"removed {counted(len(stale), 'file')} of an earlier export" if stale else None

    return kernels.export(write, configs.warnings)


def pairs(request: "PicksRequest") -> Export:
    """Lists each problem's first few picks: by default, its shortlist."""
    top = request.top or request.models[0].selector.shortlist_size
    table, warnings = _ranked_gemms(request, top)
    by_problem: dict[str, list[str]] = {}
    for size, name in zip(table["problem"].tolist(), table["kernel"].tolist(), strict=True):
        by_problem.setdefault(size, []).append(name)
    return Export(
        json.dumps(by_problem, indent=1) + "\n", counted(len(by_problem), "problem"), warnings
    )


def ranked(request: "PicksRequest") -> Export:
    """Writes the predicted speeds from which the driver's adaptive search starts."""
    table, warnings = _ranked_gemms(request, request.top)
    # There may be millions of rows, so each name is made a cell only once.
    table["kernel"] = table["kernel"].map(lambda name: csv_lines([[name]]).removesuffix("\n"))
    lines = map("{},{},{:.5g}\n".format, *(table[name].tolist() for name in _RANKED_COLUMNS))
    summary = counted(table["problem"].nunique(), "problem")
    return Export(csv_lines([_RANKED_COLUMNS]) + "".join(lines), summary, warnings)


def is_ranked(path: Path, _content: str) -> bool:
    return streams.head(path).splitlines()[:1] == [",".join(_RANKED_COLUMNS)]


def _ranked_gemms(request: "PicksRequest", top: int | None) -> tuple[pd.DataFrame, list[str]]:
    """Ranks each problem's kernels, as the driver spells both, and warns of those with none."""
    (model,) = request.models
    selector, fields = model.selector, model.problems.fields
    if selector.features.op is not GEMM or (fields["batch_count"] != 1).any():
        raise PipelineError("CK's driver names a problem as MxNxK, so this is for plain GEMM only")
    table = pd.DataFrame(selector.rank_with_costs(fields, model.candidates, top))
    if table.empty:
        raise PipelineError("no kernel can run any of these problems")
    # The file has no ranks, so a kernel that may fail must look slower there.
    table["predicted_tflops"] *= table["predicted_ms"] / table["cost_ms"]
    solved = set(table["problem"].unique())
    left_out = [place for row, place in enumerate(model.problems.places) if row not in solved]
    sizes = pd.Categorical(list(map(_size, model.problems.field_rows())))
    kernels, names = pd.factorize(table["kernel"])
    table["problem"] = sizes[table["problem"].to_numpy()]
    table["kernel"] = pd.Categorical(list(map(_built, names)))[kernels]
    warnings = [f"{place}no kernel can run it, so it is left out" for place in left_out]
    # The budgets of a Stream-K kernel have one name there, which takes the best of them.
    return table[_RANKED_COLUMNS].drop_duplicates(["problem", "kernel"]), warnings


def _size(problem: Mapping[str, float]) -> str:
    return "x".join(str(int(problem[axis])) for axis in "mnk")


def _built(name: str) -> str:
    return dispatcher_name(split_budget(name)[0])


def pairs_text(picks: Iterable[tuple[Mapping[str, float], Sequence[str]]]) -> str:
    """Writes the driver's `--pairs` file: which kernels to build and time on which problem."""
    by_problem: dict[str, list[str]] = {}
    for problem, names in picks:
        listed = by_problem.setdefault(_size(problem), [])
        built = dict.fromkeys(map(_built, names))
        listed += [name for name in built if name not in listed]
    return json.dumps(by_problem, indent=1) + "\n"


def is_pairs(path: Path, _content: str = "") -> bool:
    """Goes by the file's form. The driver reads every key as a problem, so there is no marker."""
    by_problem = streams.read_json(path, dict[str, list[str]])
    return all(re.fullmatch(r"[0-9]+(x[0-9]+)+|.*=.*", problem) for problem in by_problem)
