"""TraceLens' GEMM.csv, which sums up a PyTorch trace."""

import re
from collections.abc import Collection

from kernel_pipeline.problems.commands import whole
from kernel_pipeline.problems.problem_list import ProblemList
from kernel_pipeline.problems.workload import Workload, as_called, gemm, layout_of_strides
from kernel_pipeline.runtime.column_names import plain
from kernel_pipeline.runtime.ops.dtypes import canonical_dtype, pair_type


def is_header(names: Collection[str]) -> bool:
    return {"param_m", "param_n", "param_k", "name_count"} <= set(map(plain, names))


def read(table: ProblemList) -> Workload:
    workload = Workload(broken=list(table.broken), notes=list(table.notes))
    for row, place in enumerate(table.places):
        given = {plain(name).removeprefix("param_"): c[row] for name, c in table.columns.items()}
        with workload.reading(place.removesuffix(": ")):
            types = re.findall(r"'(?:c10::)?([^']+)'", given.get("dtype_a_b", "")) or ["", ""]
            a, b = ([*map(int, re.findall("[0-9]+", given.get(f"stride_{x}", "")))] for x in "ab")
            m, n, k = (whole(given, name) for name in "mnk")
            dtype = pair_type(canonical_dtype(types[0]), canonical_dtype(types[-1]))
            layout = layout_of_strides(a, b) if len(a) > 1 < len(b) else ""
            problem = gemm(m, n, k, whole(given, "b", 1), dtype, layout)
            bias = {"bias": given.get("bias", ""), "bias_type": types[0]}
            workload.add(as_called(problem, bias), whole(given, "name_count"))
    return workload
