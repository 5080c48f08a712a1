"""What a user ships today: one kernel, or the picks of a file."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from kernel_pipeline.common import streams
from kernel_pipeline.common.files import errors_naming, require_file
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.libraries import modules_for
from kernel_pipeline.libraries.benchmark_files import is_benchmark
from kernel_pipeline.libraries.workloads import read_problems
from kernel_pipeline.pipeline.tables import read_table
from kernel_pipeline.problems.problem_set import ProblemSet, count_in
from kernel_pipeline.problems.routing import part_for_model
from kernel_pipeline.problems.tables import from_frame
from kernel_pipeline.runtime.columns import Columns
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.names import is_bare_index, parse_name
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.timings.columns import locate, locate_first
from kernel_pipeline.timings.faults import UNREADABLE, kinds
from kernel_pipeline.timings.sidecar import Sidecar, read_sidecars
from kernel_pipeline.timings.toolchains import is_same_build
from kernel_pipeline.workspace.models import record_of

# In a file that names several kernels for a problem, the first of these columns ranks them.
_RANKING_COLUMNS = ("pick_rank", "rank", "latency_ms", "us")
_HIPBLASLT_BUILD = re.compile(r"(?i)(?:git version: *|HIPBLASLT_VERSION,)(\S+)")
_TUNABLEOP_INDEX = "Gemm_Hipblaslt_"


@dataclass(frozen=True)
class Baseline:
    """The first file that has a pick for a problem counts. A lone kernel is for the rest."""

    sources: tuple[Mapping[int, str] | Callable[[Columns], np.ndarray] | str, ...] = ()
    """Picks by problem id, a function of the fields, or one kernel for all problems."""

    def __bool__(self) -> bool:
        return any(self.sources)

    def __or__(self, fallback: "Baseline") -> "Baseline":
        return Baseline(self.sources + fallback.sources)

    def picks(self, ids: np.ndarray, fields: Columns, known: Iterable[str]) -> np.ndarray:
        """Returns each problem's kernel, or None. A solution index is spelt as in `known`."""
        names: list[str | None] = [None] * len(ids)
        for source in sorted(self.sources, key=lambda source: isinstance(source, str)):
            if isinstance(source, str):
                more: Iterable[str | None] = [source] * len(ids)
            else:
                more = source(fields) if callable(source) else map(source.get, ids.tolist())
            names = [name or other for name, other in zip(names, more, strict=True)]
        by_index = {parse_name(name).identity: name for name in known if is_bare_index(name)}
        spelt = [by_index.get(_solution_index(name), name) if name else None for name in names]
        return np.array(spelt, object)


def read_baseline(
    source: Path | pd.DataFrame, selector: Selector, settings: Settings, warn: Warn
) -> Baseline:
    """Reads a file's picks for one model's problems. Of a problem's several, the best counts."""
    if isinstance(source, Path):
        for module in modules_for("baseline"):
            with errors_naming(require_file(source)):
                is_its = module.recognises(streams.head(source))
            if is_its:
                return Baseline(tuple(filter(None, [module.read(source, selector, warn)])))
    picks = _read_picks(source, selector, settings, warn)
    if not any(picks.picks):
        raise PipelineError(
            f"{picks.prefix}it names no kernel. A table of picks needs a column `kernel`"
        )
    if isinstance(source, Path) and (build := _HIPBLASLT_BUILD.search(streams.head(source))):
        toolchain = record_of(selector).newest_toolchain or ""
        if is_same_build(toolchain, build[0]) is False:
            raise PipelineError(
                f"{picks.prefix}its indices are of hipBLASLt {build[1]}, and mean other kernels in"
                f" {toolchain}"
            )
    errors = [picks.prefix + error for error in picks.errors]
    problems = part_for_model(selector.reader, picks)
    if problems is not None:
        errors += problems.errors
    for error in errors[:5]:
        warn(error)
    if not problems:
        return Baseline()
    rows = pd.DataFrame({"id": problems.ids, "pick": problems.picks})
    other_columns = [name for name in problems.columns if not locate(name, problems.fields)]
    if ranking := locate_first(_RANKING_COLUMNS, other_columns):
        rows["order"] = [count_in(cell) or np.nan for cell in problems.columns[ranking]]
        rows = rows.sort_values("order", kind="stable")
    rows = rows[rows["pick"] != ""]
    if not ranking and (ambiguous := (rows.groupby("id")["pick"].nunique() > 1).sum()):
        count = counted(ambiguous, "problem")
        warn(f"{picks.prefix}it names several kernels for {count}; the first counts")
    return Baseline((rows.drop_duplicates("id").set_index("id")["pick"].to_dict(),))


def _read_picks(
    source: Path | pd.DataFrame, selector: Selector, settings: Settings, warn: Warn
) -> ProblemSet:
    """Reads a table of picks, or a benchmark file, of which the model's device is preferred."""
    if not isinstance(source, Path):
        return from_frame(source, selector.reader.words, "the baseline")
    if not is_benchmark(source, read_sidecars(source)):
        return read_problems(source, selector.reader.words)
    device = selector.features.key.device
    table = read_table(source, Sidecar(), settings, [device], warn)
    rows = table.rows[kinds(table.rows["error"]) != UNREADABLE]
    if (is_on_device := rows["device"] == device).any():
        rows = rows[is_on_device]
    # TFLOPS are there where no time is. A row that is not valid has neither, and comes last.
    rows = rows.assign(latency_ms=rows["latency_ms"].fillna(1 / rows["tflops"]))
    names = ["variant", "dtype", "layout", *table.problem_columns, "kernel_name", "latency_ms"]
    return from_frame(rows[names], origin=str(source))


def _solution_index(name: str) -> str:
    return name.rpartition("_")[2] if name.startswith(_TUNABLEOP_INDEX) else name
