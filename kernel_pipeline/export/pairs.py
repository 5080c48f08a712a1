"""The `--pairs` file of CK's GEMM driver: which kernels to build and time on which problem."""

import json
from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.encoding import Columns
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.families.ck_gemm import dispatcher_name
from kernel_pipeline.runtime.ops import GEMM
from kernel_pipeline.runtime.selector import Selector


def pairs_text(picks: Iterable[tuple[Mapping[str, float], Sequence[str]]]) -> str:
    pairs: dict[str, list[str]] = {}
    for problem, names in picks:
        listed = pairs.setdefault("x".join(str(int(problem[axis])) for axis in "mnk"), [])
        listed += [name for name in map(dispatcher_name, names) if name not in listed]
    return json.dumps(pairs, indent=1) + "\n"


def pairs_of(
    selector: Selector, fields: Columns, candidates: Candidates, top: int
) -> tuple[str, list[int]]:
    """The file, and the positions of the problems that no kernel can run."""
    if selector.features.op is not GEMM or (fields["batch_count"] != 1).any():
        raise PipelineError(
            "CK's pairs file names a problem as MxNxK, so it is for plain GEMM only"
        )
    ranked = (
        pd.DataFrame(selector.rank_fields(fields, candidates, top))
        .groupby("problem")["kernel"]
        .agg(list)
    )
    picks = (({axis: fields[axis][row] for axis in "mnk"}, names) for row, names in ranked.items())
    return pairs_text(picks), sorted(set(range(len(fields["m"]))) - set(ranked.index))
