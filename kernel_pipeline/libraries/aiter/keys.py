"""Which of AITER's tables a model is of, and how that table spells a problem."""

import numpy as np

from kernel_pipeline.libraries.aiter import tables
from kernel_pipeline.libraries.aiter.tables import MOE, SWITCHES, Table
from kernel_pipeline.libraries.picks import ModelProblems, RankedProblem
from kernel_pipeline.runtime.dtypes import canonical_dtype
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.names.aiter import ROWWISE
from kernel_pipeline.runtime.ops import GEMM
from kernel_pipeline.runtime.values import value_text
from kernel_pipeline.timings.cells import TRUE

Row = dict[str, object]
_TORCH = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "fp8": "float8_e4m3fn"}
TOKEN_TIERS = (32768, 131072)
"""From the first of these on, AITER rounds a count of tokens down instead of up."""


def table_of(model: ModelProblems) -> Table:
    """Returns the table that a model's kernels belong in. Raises if AITER has none."""
    features = model.selector.features
    key = features.key
    if key.op_type == tables.MOE_OP:
        if missing := [n for n in MOE.columns if n not in model.problems.fields and n != "dtype"]:
            raise PipelineError(f"the timings of {key} lack {some_of(missing)} of AITER's MoE key")
        return MOE
    if "solidx" in model.selector.model.kernels.columns:
        return tables.BF16
    variant = key.variant or ""
    if key.op_type == "batched_gemm":
        fitting = [table for table in tables.BATCHED if table.dtype == key.dtype]
    elif key.dtype == "fp4":
        fitting = [tables.A4W4]
    else:
        fitting = [table for table in tables.UNBATCHED if table.variant == (variant or ROWWISE)]
    if features.op is not GEMM or not fitting:
        raise PipelineError(f"{key} is of none of AITER's tables")
    return fitting[0]


def padded_tokens(tokens: np.ndarray) -> np.ndarray:
    """Returns the count that AITER looks a MoE call up by. It never tries the exact one."""
    low, high = TOKEN_TIERS
    rounded_up = 2 ** np.ceil(np.log2(np.maximum(tokens, 1)))
    return np.where(tokens >= high, high, np.minimum(rounded_up, low))


def key_cells(problem: RankedProblem) -> Row:
    """Spells a problem and its device as AITER looks them up, for any table of its op."""
    features, fields = problem.model.selector.features, problem.fields
    device = features.device

    def torch_type(dtype: str) -> str:
        is_fnuz = dtype == "fp8" and device.arch == "gfx942"
        return f"torch.{_TORCH.get(dtype, dtype)}{'uz' if is_fnuz else ''}"

    def text_of(name: str) -> str:
        return problem.cell(name) or value_text(fields.get(name, ""))

    cells: Row = {"gfx": device.arch, "cu_num": device.num_cus}
    if features.key.op_type == tables.MOE_OP:
        # The model reads each text field as its timings spell it, which is AITER's way.
        cells |= {name: fields.get(name, "") for name in MOE.columns}
        token = int(padded_tokens(np.array(fields["token"])))
        return cells | {"token": token, "dtype": torch_type(problem.kind.dtype or "bf16")}
    dtype = problem.kind.dtype or "fp8"
    return cells | {
        "B": fields["batch_count"],
        **{name.upper(): fields[name] for name in "mnk"},
        **dict.fromkeys(("q_dtype_w", "dtype"), torch_type(dtype)),
        "outdtype": torch_type(canonical_dtype(text_of("outdtype")) or dtype),
        **{name: text_of(name).lower() in TRUE for name in SWITCHES},
    }
