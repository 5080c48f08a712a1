"""Points out a table in which no problem has kernels to compare."""

from collections.abc import Collection

import numpy as np

from kernel_pipeline.common.progress import Warn
from kernel_pipeline.data.faults import UNREADABLE
from kernel_pipeline.data.frames import follows_kernel, group_codes
from kernel_pipeline.data.measurements import Normalized
from kernel_pipeline.data.training_set import NEARLY_ALL
from kernel_pipeline.ingest.columns import looks_like_kernel_parameter
from kernel_pipeline.runtime.errors import some_of
from kernel_pipeline.runtime.geometry import SPLITS
from kernel_pipeline.runtime.model_key import KEY_COLUMNS
from kernel_pipeline.runtime.ops import op_type_of

_FEW_PROBLEMS = 8


def warn_of_lone_rows(table: Normalized, doubtful: Collection[str], warn: Warn) -> None:
    """Warns if nearly every problem has one row. `doubtful` are fields that nobody declared."""
    rows = table.rows
    if table.absent or table.lists_all_that_apply or not rows["is_valid"].any():
        return
    is_sound = ~rows["error"].str.startswith(UNREADABLE, na=False).to_numpy(bool)
    counts = np.bincount(group_codes(rows, [*KEY_COLUMNS, *table.problem_columns]), is_sound)
    problems, alone = np.count_nonzero(counts), np.count_nonzero(counts == 1)
    if problems < _FEW_PROBLEMS or alone < NEARLY_ALL * problems:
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
