"""Points out a table in which kernels do not meet on its problems."""

import re
from collections.abc import Collection

import numpy as np

from kernel_pipeline.common.progress import Warn
from kernel_pipeline.runtime.column_names import plain
from kernel_pipeline.runtime.errors import some_of
from kernel_pipeline.runtime.geometry import SPLITS
from kernel_pipeline.runtime.model_key import KEY_COLUMNS
from kernel_pipeline.runtime.ops import op_type_of
from kernel_pipeline.timings.columns import looks_like_kernel_parameter
from kernel_pipeline.timings.faults import UNREADABLE
from kernel_pipeline.timings.frames import follows_kernel, group_codes
from kernel_pipeline.timings.measurements import Normalized
from kernel_pipeline.timings.training_set import NEARLY_ALL

_FEW_PROBLEMS = 8
# A kernel is often built for one value of such a field.
_OF_PROBLEM = re.compile(
    r"(.*_)?(stage[0-9]?|act|activation|d?type|quant|direction|pass|causal|bias|mask|dim|g1u1)"
    r"(_.*)?"
)


def warn_of_lone_rows(table: Normalized, doubtful: Collection[str], warn: Warn) -> None:
    """Warns if nearly every problem has one row. `doubtful` are fields that nobody declared."""
    rows = table.rows
    if table.absent or table.lists_all_that_apply or not rows["is_valid"].any():
        return
    is_sound = ~rows["error"].str.startswith(UNREADABLE, na=False).to_numpy(bool)
    counts = np.bincount(group_codes(rows, [*KEY_COLUMNS, *table.problem_columns]), is_sound)
    problems, alone = np.count_nonzero(counts), np.count_nonzero(counts == 1)
    if problems < _FEW_PROBLEMS or alone < NEARLY_ALL * problems:
        _warn_of_parted_kernels(table, doubtful, warn)
        return
    rows = rows[is_sound]
    kernels = rows["kernel_name"].nunique()
    suspects = [n for n in table.problem_columns if n in doubtful and rows[n].nunique() > 1]
    if not op_type_of(table.problem_columns):  # the sizes are among them
        suspects = [
            name
            for name in suspects
            if looks_like_kernel_parameter(name)
            or name.lower() in SPLITS
            or (kernels < problems and follows_kernel(rows, name))
        ]
    opening = f"{alone:,} of its {problems:,} problems have only one row"
    if suspects:
        warn(
            f"{opening}, with {some_of(suspects, 12)} taken as part of the problem. Those that"
            " describe the kernel belong under kernel_parameters in a sidecar, and results under"
            " ignore"
        )
    elif kernels > 1:
        warn(
            f"winners only: {opening}, so it cannot show how much slower another kernel is. Use"
            " the tuner's file of all results, if there is one"
        )


def _warn_of_parted_kernels(table: Normalized, doubtful: Collection[str], warn: Warn) -> None:
    """Warns of fields that have one value for each kernel, and alone keep some from meeting.

    They stay fields, since such kernels may as well compute different things.
    """
    rows, fields = table.rows, table.problem_columns
    unsure = [n for n in fields if n in doubtful and not _OF_PROBLEM.fullmatch(plain(n))]
    parting = [name for name in unsure if follows_kernel(rows, name) and rows[name].nunique() > 1]
    others = [name for name in fields if name not in parting]
    if not (parting and others):
        return
    joined, apart = (group_codes(rows, [*KEY_COLUMNS, *own]).max() for own in (others, fields))
    if joined < apart:
        warn(
            f"kernels that differ in {some_of(parting, 12)} are taken to solve different problems."
            " If they are rivals, list that under kernel_parameters in a sidecar"
        )
