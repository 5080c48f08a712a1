"""Names the kernels of a table that gives only their parameters."""

from collections.abc import Collection

import pandas as pd

from kernel_pipeline.runtime.column_names import is_not_problem
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.families.own import own_name
from kernel_pipeline.runtime.ops import op_type_of
from kernel_pipeline.timings import cells, columns
from kernel_pipeline.timings.frames import first_rows, group_codes, kernel_table
from kernel_pipeline.timings.raw import RawTable
from kernel_pipeline.timings.sidecar import Sidecar

_FEW_ROWS = 20


def naming_parameters(names: Collection[str], source: Sidecar) -> list[str]:
    """Finds the columns that can stand in for a kernel's name. With any doubt, there are none."""
    if source.kernel_column or source.time_columns:
        return []
    if source.kernel_parameters:
        return [
            found for name in source.kernel_parameters if (found := columns.locate(name, names))
        ]
    said = [*(source.problem_columns or ()), *(source.ignore or ()), source.time_column or ""]
    said += source.checked_columns
    settled = {columns.locate(name, names) for name in said if name}
    settled |= {*columns.known_names(names), *columns.field_names(names)}
    rest = [name for name in names if name and name not in settled and not is_not_problem(name)]
    is_clear = source.problem_columns or all(map(columns.looks_like_kernel_parameter, rest))
    return rest if is_clear else []


def name_kernels(table: RawTable, source: Sidecar) -> None:
    """Adds `kernel_name`, from the table's kernel columns."""
    rows = table.rows
    typed = {}
    for name in table.kernel_columns:
        # By way of text, a float32 of 0.1 does not become 0.10000000149.
        column = rows[name].astype("str") if rows[name].dtype == "float32" else rows[name]
        typed[name], bad = cells.inferred(column, table.decimal, kernels=0)
        table.mark_bad_cells(bad, name, rows[name], "a number")
    settings = pd.DataFrame(typed)
    codes = group_codes(settings, table.kernel_columns)
    distinct = kernel_table(settings.iloc[first_rows(codes)])
    if not source.kernel_parameters and len(distinct) > max(_FEW_ROWS, 0.9 * len(rows)):
        raise PipelineError(
            f"with {some_of(table.kernel_columns, 20)} as its parameters, nearly every row is a"
            " kernel of its own: list the kernel_parameters in a sidecar"
        )
    op_type = source.op_type or op_type_of(list(rows)) or "generic"
    parameters = map(distinct.parameters, range(len(distinct)))
    names = [own_name(op_type, each) if each else "" for each in parameters]
    rows["kernel_name"] = pd.Categorical(pd.array(names, "str")).take(codes)
