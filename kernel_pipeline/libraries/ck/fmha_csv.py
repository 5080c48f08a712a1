"""CK's attention CSV. Kernels compete only where their compiled features agree."""

from collections.abc import Collection

from kernel_pipeline.runtime.column_names import plain
from kernel_pipeline.runtime.families.ck_fmha import FEATURES, PADS, TILES
from kernel_pipeline.runtime.ops import ATTENTION
from kernel_pipeline.timings import any_table, cells
from kernel_pipeline.timings.delimited import Block
from kernel_pipeline.timings.raw import RawTable, ReadRequest


def _is_fmha_header(names: Collection[str]) -> bool:
    return {"kernel", "family", "latency_ms", *ATTENTION.required} <= set(map(plain, names))


def _interpret_fmha(block: Block, request: ReadRequest) -> RawTable:
    # CK's "family" is the pass, such as fwd or bwd_dq_dk_dv.
    rows = block.cells = block.cells.rename(columns=plain).rename(columns={"family": "variant"})
    for name, default in FEATURES.items():
        given = rows[name].str.lower() if name in rows else rows["kernel"].str[:0]
        if isinstance(default, bool):
            rows[name] = rows[f"for_{name}"] = cells.flags(given)[0]
        else:
            rows[name] = rows[f"for_{name}"] = given.mask(given == "", default)
    parameters = ("pipeline", *TILES, *PADS, *(f"for_{name}" for name in FEATURES))
    own = tuple(name for name in parameters if name in rows)
    roles = {"kernel_parameters": own, "problem_columns": (*ATTENTION.required, *FEATURES)}
    table = any_table.interpret(block, request.with_roles(roles))
    table.key_defaults = {"op_type": "fmha", "family": "ck"}
    table.lists_all_that_apply = True
    return table
