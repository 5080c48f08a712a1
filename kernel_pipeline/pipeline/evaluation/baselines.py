"""What a user ships today: one kernel, or a file of picks."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from kernel_pipeline.common import streams
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.common.text import counted
from kernel_pipeline.libraries.readers import is_benchmark
from kernel_pipeline.pipeline.evaluation.timings import read_table
from kernel_pipeline.pipeline.questions import own_part
from kernel_pipeline.problems.files import from_frame, read_problems
from kernel_pipeline.problems.problem_list import ProblemList, count_in
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.names import is_bare_index, parse_name
from kernel_pipeline.runtime.problems import ids_of
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.timings.columns import locate, locate_first
from kernel_pipeline.timings.faults import UNREADABLE, kinds
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.sidecars import read_sidecars
from kernel_pipeline.timings.toolchains import is_same_build
from kernel_pipeline.workspace.models import record_of

_ORDERS = ("pick_rank", "rank", "latency_ms", "us")
_BUILD = re.compile(r"(?i)(?:git version: *|HIPBLASLT_VERSION,)(\S+)")
_TUNABLEOP_INDEX = "Gemm_Hipblaslt_"


@dataclass(frozen=True)
class Baseline:
    by_problem: dict[int, str] = field(default_factory=dict)
    kernel: str | None = None
    """For every other problem."""

    def __bool__(self) -> bool:
        return bool(self.by_problem or self.kernel)

    def __or__(self, weaker: "Baseline") -> "Baseline":
        return Baseline(weaker.by_problem | self.by_problem, self.kernel or weaker.kernel)

    def picks(self, ids: np.ndarray, known: Iterable[str]) -> np.ndarray:
        """Gives each problem's kernel, or None. A solution index is spelt as in `known`."""
        spelt = {parse_name(name).identity: name for name in known if is_bare_index(name)}
        names = [self.by_problem.get(each, self.kernel) for each in ids.tolist()]
        return np.array([name and spelt.get(_index(name), name) for name in names], object)


def read_baseline(
    given: Path | pd.DataFrame, selector: Selector, settings: Settings, warn: Warn
) -> Baseline:
    """Reads the picks that a file has for one model's problems. Of several, the best counts."""
    origin = f"{given}: " if isinstance(given, Path) else "the baseline: "
    if not isinstance(given, Path):
        listed = from_frame(given, selector.reader.words)
    elif is_benchmark(given, read_sidecars(given)):
        listed = _of_timings(given, selector, settings, warn)
    else:
        listed = read_problems(given, selector.reader.words)
    if not any(listed.picks):
        raise PipelineError(f"{origin}it names no kernel. A table of picks needs a column `kernel`")
    if isinstance(given, Path) and (build := _BUILD.search(streams.head(given))):
        own = record_of(selector).newest_toolchain or ""
        if is_same_build(own, build[0]) is False:
            raise PipelineError(
                f"{origin}its indices are of hipBLASLt {build[1]}, and mean other kernels in {own}"
            )
    # Such a file has many columns that are no fields, and none is worth a warning.
    asked = own_part(selector.reader, listed, origin, lambda _: None)
    for error in [*(origin + each for each in listed.broken), *(asked.errors if asked else ())][:5]:
        warn(error)
    if asked is None:
        return Baseline()
    rows = pd.DataFrame(
        {"id": ids_of(asked.fields, selector.features.op), "pick": asked.given.picks}
    )
    columns = asked.given.columns
    if order := locate_first(_ORDERS, [n for n in columns if not locate(n, asked.fields)]):
        rows["order"] = [count_in(cell) or np.nan for cell in columns[order]]
        rows = rows.sort_values("order", kind="stable")
    rows = rows[rows["pick"] != ""]
    if not order and (twice := (rows.groupby("id")["pick"].nunique() > 1).sum()):
        warn(f"{origin}it names several kernels for {counted(twice, 'problem')}; the first counts")
    return Baseline(rows.drop_duplicates("id").set_index("id")["pick"].to_dict())


def _of_timings(path: Path, selector: Selector, settings: Settings, warn: Warn) -> ProblemList:
    """Lists a benchmark file's rows as picks. With several devices, it keeps the model's own."""
    device = selector.features.key.device
    table = read_table(path, Sidecar(), settings, [device], warn)
    rows = table.rows[kinds(table.rows["error"]) != UNREADABLE]
    if (is_own := rows["device"] == device).any():
        rows = rows[is_own]
    # TFLOPS are there where no time is. A row that is not valid has neither, and comes last.
    rows = rows.assign(latency_ms=rows["latency_ms"].fillna(1 / rows["tflops"]))
    key = ["variant", "dtype", "layout"]
    return from_frame(rows[[*key, *table.problem_columns, "kernel_name", "latency_ms"]])


def _index(name: str) -> str:
    return name.rpartition("_")[2] if name.startswith(_TUNABLEOP_INDEX) else name
