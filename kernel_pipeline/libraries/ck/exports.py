"""The few kernels worth compiling, in each form that a build can take."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from kernel_pipeline.common.text import counted
from kernel_pipeline.export.exporter import Exporter
from kernel_pipeline.export.results import Export
from kernel_pipeline.libraries.ck.kernel_sets.declarations import declare, identifier
from kernel_pipeline.libraries.ck.kernel_sets.folder import write_folder
from kernel_pipeline.libraries.ck.kernel_sets.listed import listed_set
from kernel_pipeline.libraries.ck.kernel_sets.tables import Tables
from kernel_pipeline.libraries.ck.kernel_sets.tile_engine import configurations
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.families.ck_gemm import dispatcher_name, split_budget
from kernel_pipeline.runtime.ops import GEMM


def kernel_set(exporter: Exporter) -> Export:
    """Lists them by name."""
    content = {
        "kernel_set_name": identifier(exporter.selector.key),
        **_origin(exporter),
        "gpu_targets": [exporter.selector.features.device.arch],
        "kernels": exporter.few_kernels.names,
    }
    return _export(exporter, json.dumps(content, indent=1) + "\n", [])


def declarations(exporter: Exporter) -> Export:
    """Declares them in CK's C++."""
    selector = exporter.selector
    targets = [selector.features.device.arch]
    declared = declare(listed_set(identifier(selector.key), targets, exporter.few_kernels.names))
    return _export(exporter, declared.text, declared.warnings)


def tile_engine(exporter: Exporter) -> Export:
    """Gives one tile_engine configuration for each, as a folder."""
    arch = exporter.selector.features.device.arch
    found = configurations(
        exporter.few_kernels.names, arch, Tables.load(exporter.workspace.settings)
    )
    by_kernel = {name: _origin(exporter) | own for name, own in found.by_kernel.items()}

    def write(folder: Path) -> str | None:
        stale = write_folder(folder, by_kernel)
        return f"removed {counted(len(stale), 'file')} of an earlier export" if stale else None

    return _export(exporter, write, found.warnings)


def _origin(exporter: Exporter) -> dict[str, object]:
    return {"_model": exporter.selector.key, "_version": exporter.selector.version}


def _export(
    exporter: Exporter, content: str | Callable[[Path], str | None], warnings: list[str]
) -> Export:
    choice = exporter.few_kernels
    summary = f"{counted(len(choice.names), 'kernel')}, chosen for {choice.basis}"
    return Export(content, summary, [*choice.warnings, *warnings], curve=choice.curve)


def pairs_text(picks: Iterable[tuple[Mapping[str, float], Sequence[str]]]) -> str:
    pairs: dict[str, list[str]] = {}
    for problem, names in picks:
        listed = pairs.setdefault("x".join(str(int(problem[axis])) for axis in "mnk"), [])
        built = dict.fromkeys(dispatcher_name(split_budget(name)[0]) for name in names)
        listed += [name for name in built if name not in listed]
    return json.dumps(pairs, indent=1) + "\n"


def pairs(exporter: Exporter) -> Export:
    """Lists each problem's first few picks: by default, its shortlist."""
    selector = exporter.selector
    options = exporter.options
    fields = options.problems
    if selector.features.op is not GEMM or (fields["batch_count"] != 1).any():
        raise PipelineError(
            "CK's pairs file names a problem as MxNxK, so it is for plain GEMM only"
        )
    top = options.top or selector.shortlist_size
    table = pd.DataFrame(selector.rank_fields(fields, exporter.candidates, top))
    ranked = table.groupby("problem")["kernel"].agg(list)
    if ranked.empty:
        raise PipelineError("no kernel can run any of these problems")
    picks = (({axis: fields[axis][row] for axis in "mnk"}, names) for row, names in ranked.items())
    left_out = [place for row, place in enumerate(options.listed.places) if row not in ranked.index]
    return Export(
        pairs_text(picks),
        counted(len(ranked), "problem"),
        [f"{place}no kernel can run it, so it is left out" for place in left_out],
    )
