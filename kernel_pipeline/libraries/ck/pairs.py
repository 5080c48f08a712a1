"""The `--pairs` file of CK's GEMM driver: which kernels to build and time on which problem."""

import json
from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from kernel_pipeline.common.text import counted
from kernel_pipeline.export.exporter import Export, Exporter
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.families.ck_gemm import dispatcher_name, split_budget
from kernel_pipeline.runtime.ops import GEMM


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
