"""What a file holds, in figures that a person can check against what they expect."""

import re
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from kernel_pipeline.runtime.model_key import KEY_COLUMNS
from kernel_pipeline.runtime.ops import op_by_columns
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.runtime.problems import describe
from kernel_pipeline.timings.faults import UNREADABLE
from kernel_pipeline.timings.frames import first_rows, group_codes, is_text
from kernel_pipeline.timings.kernel_fields import PAD_FLAGS
from kernel_pipeline.timings.measurements import Normalized
from kernel_pipeline.timings.sidecar import Absent

_EXAMPLES = 5


class BestKernel(BaseModel):
    problem: str
    kernel: str
    latency_ms: float | None
    tflops: float | None
    kind: str = ""
    """The problem's direction, type and so on, where the file has several."""


class Summary(BaseModel):
    format: str
    rows: int
    valid_rows: int
    unreadable_rows: int
    problems: int
    kernels: int
    ranges: dict[str, tuple[float, float]]
    pipelines: dict[str, int]
    pad_flags: dict[str, int]
    pad_fixup_rows: int
    failures: dict[str, int]
    unreadable_examples: list[str]
    best: list[BestKernel]
    warnings: list[str]
    kinds: dict[str, int] = {}
    """The problems of each direction, type and so on, where the file has several."""
    absent: Absent | None = None

    def lines(self) -> list[str]:
        """Returns the summary as plain text, less the warnings."""
        ranges = (
            f"{name} {low:g}" if low == high else f"{name} {low:.10g}–{high:.10g}"
            for name, (low, high) in self.ranges.items()
        )
        lines = [
            f"{self.format}: {counted(self.rows, 'row')}, {self.valid_rows:,} valid, "
            f"{counted(self.problems, 'problem')}, {counted(self.kernels, 'kernel')}",
            f"dimensions: {', '.join(ranges)}",
        ]
        for title, counts in (
            ("problems by model", self.kinds),
            ("pipelines", self.pipelines),
            ("pad flags m/n/k", self.pad_flags),
        ):
            if counts:
                lines.append(f"{title}: " + ", ".join(f"{k} {v:,}" for k, v in counts.items()))
        if self.absent == "slow":
            lines.append("each problem's best few: a kernel with no row is slower (absent: slow)")
        if self.pad_fixup_rows:
            changed = f"{counted(self.pad_fixup_rows, 'row')} of mem kernels"
            lines.append(f"pad fix-up: set pad_m/n/k in {changed}")
        lines += [f"not valid: {count:,} × {cause}" for cause, count in self.failures.items()]
        lines += [f"  {example}" for example in self.unreadable_examples]
        for best in self.best:
            speed = f"{best.tflops:.4g} TFLOPS" if best.tflops else f"{best.latency_ms:.4g} ms"
            problem = f"{best.kind} {best.problem}".lstrip()
            lines.append(f"best for {problem}: {best.kernel} ({speed})")
        return lines


def summarize(table: Normalized) -> Summary:
    rows = table.rows
    reasons = rows["error"].value_counts()
    reasons = reasons[reasons > 0]
    unreadable = [reason for reason in reasons.index if reason.startswith(UNREADABLE)]
    if unreadable:
        rows = rows[~rows["error"].isin(unreadable)]
    problem = group_codes(rows, [*KEY_COLUMNS, *table.problem_columns])
    problems = rows[table.problem_columns].iloc[first_rows(problem)]
    keys = rows[list(KEY_COLUMNS)].iloc[first_rows(problem)]
    varying = [name for name in keys if keys[name].nunique(dropna=False) > 1]
    kinds = keys.groupby(varying, observed=True, dropna=False).size().items() if varying else ()
    causes = reasons.groupby([_cause(reason) for reason in reasons.index]).sum()
    return Summary(
        format=table.format,
        rows=len(table.rows),
        valid_rows=rows["is_valid"].sum(),
        unreadable_rows=len(table.rows) - len(rows),
        problems=len(problems),
        kernels=rows["kernel_name"].nunique(),
        ranges={
            name: (float(column.min()), float(column.max()))
            for name, column in problems.items()
            if not is_text(column) and np.isfinite(column.dropna().astype(float)).all()
            if column.notna().any()
        },
        pipelines=_counts(rows, ["pipeline"]),
        pad_flags=_counts(rows, list(PAD_FLAGS)),
        pad_fixup_rows=table.pad_fixup_rows,
        failures=causes.nlargest(20).to_dict(),
        unreadable_examples=[why.removeprefix(f"{UNREADABLE}: ") for why in unreadable[:_EXAMPLES]],
        best=_best_kernels(rows, problem, table.problem_columns, varying),
        warnings=table.warnings,
        absent=table.absent,
        kinds={_kind(parts if len(varying) > 1 else [parts]): count for parts, count in kinds},
    )


def _kind(parts: Any) -> str:
    return ".".join(str(part) for part in parts if pd.notna(part))


def _cause(reason: str) -> str:
    return UNREADABLE if reason.startswith(UNREADABLE) else re.sub(r"\s+", " ", reason)[:100]


def _counts(rows: pd.DataFrame, names: list[str]) -> dict[str, int]:
    if not set(names) <= set(rows.columns):
        return {}
    codes = group_codes(rows, names)
    values = rows[names].iloc[first_rows(codes)].assign(rows=np.bincount(codes)).dropna()
    top = values.nlargest(20, "rows").itertuples(index=False)
    return {"/".join(map(str, row[:-1])): int(row[-1]) for row in top}


def _best_kernels(
    rows: pd.DataFrame, problem: np.ndarray, names: list[str], varying: list[str]
) -> list[BestKernel]:
    valid = rows["is_valid"].to_numpy(bool)
    solved = np.flatnonzero(np.bincount(problem, valid))
    best = []
    for code in solved[np.linspace(0, len(solved) - 1, min(3, len(solved))).astype(int)]:
        timed = rows.iloc[np.flatnonzero((problem == code) & valid)]
        # As in the merge, re-timings decide among the fastest.
        if "is_retiming" in timed and (is_retimed := timed["is_retiming"].isin([True])).any():
            timed = timed[is_retimed]
        row = timed.sort_values(["latency_ms", "tflops"], ascending=[True, False]).iloc[0]
        text = describe(row[names].to_dict(), op_by_columns(row["op_type"], names))
        speeds = {n: None if pd.isna(row[n]) else row[n] for n in ("latency_ms", "tflops")}
        kind = _kind(row[varying])
        best.append(BestKernel(problem=text, kernel=row["kernel_name"], kind=kind, **speeds))
    return best
