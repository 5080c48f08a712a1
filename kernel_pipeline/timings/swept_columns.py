"""Finds the fields that have the name of a counter or of a sensor's reading, such as `rank`."""

import re

import numpy as np
import pandas as pd

from kernel_pipeline.runtime.column_names import holds_sizes, is_note, plain
from kernel_pipeline.runtime.model_key import KEY_COLUMNS
from kernel_pipeline.timings import cells
from kernel_pipeline.timings.frames import group_codes

# These tell when, where or of which kernel a timing was taken, however much that changes it.
_NEVER_FIELD = re.compile(
    r"(.*_)?(run|rep|repeats?|trial|warmup|date|datetime|time|timestamp|host"
    r"|hostname|user|author|commit|job|node|gpu|device|card|worker|process|kernel|config|solution"
    r"|algo|best)(_(id|idx|index|rank|label|tag))?|row|no|unnamed_[0-9]+|hw_.*"
    r"|(local|global|world|tp|dp|mpi)_rank"
)
# These usually count repeats, of which the first is slower, so only a large effect tells.
_COUNTER = re.compile(r"(.*_)?(iterations?|iters)(_(id|idx|index))?|idx|index|id")
_MAX_VALUES = 64
_TIMED_AGAIN = 1.5
_MIN_EFFECT = 0.05  # in log time
_MIN_COUNTER_EFFECT = 0.25
_BEYOND_CHANCE = 3


def swept_fields(
    rows: pd.DataFrame, names: list[str], fields: list[str], decimal: str
) -> list[str]:
    """Keeps the `names` at whose values the kernels were timed again, with other times."""
    found: list[str] = []
    for name in names:
        if _NEVER_FIELD.fullmatch(plain(name)) or is_note(name):
            continue
        values = rows[name].drop_duplicates()
        if len(values) <= _MAX_VALUES and (
            holds_sizes(name, cells.numbers(values, decimal)[0])
            or (len(values) > 1 and _changes_times(rows, name, [*fields, *found]))
        ):
            found.append(name)
    return found


def _changes_times(rows: pd.DataFrame, name: str, fields: list[str]) -> bool:
    speed = rows["latency_ms" if "latency_ms" in rows else "tflops"].to_numpy(np.float64)
    is_timed = np.isfinite(speed) & (speed > 0)
    context = [each for each in (*KEY_COLUMNS, "arch", "num_cus", "toolchain") if each in rows]
    table = pd.DataFrame(
        {
            "problem": group_codes(rows, [*context, *fields]),
            "kernel": group_codes(rows, ["kernel_name"]),
            "value": group_codes(rows, [name]),
        }
    )[is_timed]
    if table.empty:
        return False
    problems, split, pairs, split_pairs = (
        group_codes(table, each).max() + 1
        for each in (["problem"], ["problem", "value"], ["problem", "kernel"], list(table))
    )
    if split_pairs - pairs < max(1, _TIMED_AGAIN * (split - problems)):
        return False
    log_ms = pd.Series(np.log(speed[is_timed]), table.index)
    by_pair = log_ms.groupby([table["problem"], table["kernel"]])
    scatter = (log_ms - by_pair.transform("mean"))[by_pair.transform("size") > 1]
    least = _MIN_COUNTER_EFFECT if _COUNTER.fullmatch(plain(name)) else _MIN_EFFECT
    # Noise scatters each timing alone. A field moves a problem's kernels, or a kernel's problems.
    for shared in ("problem", "kernel"):
        groups = scatter.groupby([table[shared], table["value"]])
        effect = (groups.transform("mean") ** 2).mean()
        if spare := len(scatter) - groups.ngroups:
            by_chance = ((scatter**2).mean() - effect) * groups.ngroups / spare
            if effect > max(least**2, _BEYOND_CHANCE * by_chance):
                return True
    return False
