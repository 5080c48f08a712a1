"""CK's drivers give a Stream-K kernel's workgroup budget a column. It is part of the kernel."""

from kernel_pipeline.runtime.families.ck_gemm import BUDGET, FULL_BUDGET
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline.timings.columns import locate
from kernel_pipeline.timings.library_table import with_settings
from kernel_pipeline.timings.raw import RawTable
from kernel_pipeline.timings.sidecar import Sidecar


def move_budget_to_names(table: RawTable, source: Sidecar) -> None:
    """Leaves the column alone where a sidecar makes it a field, or no kernel is Stream-K."""
    rows = table.rows
    column = locate(BUDGET, list(rows))
    if column is None or locate(BUDGET, source.problem_columns or ()):
        return
    names = rows["kernel_name"].astype("str").fillna("")
    stream_k = [name for name in names.unique() if "stream_k" in parse_name(name).parameters]
    if not stream_k:
        return
    lacks_it = names.isin([name for name in stream_k if "|" not in name])
    budgets = rows.pop(column).astype("str").where(lacks_it).fillna("").to_frame(BUDGET)
    rows["kernel_name"] = with_settings(names, budgets, {BUDGET: str(FULL_BUDGET)})
    for role in (table.problem_columns, table.doubtful_columns, table.kernel_columns):
        role[:] = [name for name in role if name != column]
