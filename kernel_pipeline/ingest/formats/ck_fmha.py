"""CK's attention CSV. Kernels compete only where their compiled features agree."""

from collections.abc import Collection
from dataclasses import replace

from kernel_pipeline.data.source import Source
from kernel_pipeline.ingest import cells
from kernel_pipeline.ingest.delimited import Block, find_header, read_blocks
from kernel_pipeline.ingest.formats.table import interpret
from kernel_pipeline.ingest.raw import RawTable, Request
from kernel_pipeline.runtime.column_names import plain
from kernel_pipeline.runtime.families.ck_fmha import FEATURES, PADS, TILES
from kernel_pipeline.runtime.ops import ATTENTION


def is_header(names: Collection[str]) -> bool:
    return {"kernel", "family", "latency_ms", *ATTENTION.required} <= set(map(plain, names))


def recognises(head: str, source: Source) -> bool:
    return not source.describes_table and find_header(head, is_header) is not None


def read(request: Request) -> list[RawTable]:
    return [
        _interpret(block, request) for block in read_blocks(request.path, is_header, request.warn)
    ]


def _interpret(block: Block, request: Request) -> RawTable:
    # CK's "family" is the pass, such as fwd or bwd_dq_dk_dv.
    rows = block.cells = block.cells.rename(columns=plain).rename(columns={"family": "variant"})
    for name, default in FEATURES.items():
        given = rows[name].str.lower() if name in rows else rows["kernel"].str[:0]
        given = (
            cells.flags(given)[0] if isinstance(default, bool) else given.mask(given == "", default)
        )
        rows[name] = rows[f"for_{name}"] = given
    own = [
        name
        for name in ("pipeline", *TILES, *PADS, *(f"for_{name}" for name in FEATURES))
        if name in rows
    ]
    roles = {"kernel_parameters": tuple(own), "problem_columns": (*ATTENTION.required, *FEATURES)}
    table = interpret(block, replace(request, source=request.source.model_copy(update=roles)))
    table.key_defaults = {"op_type": "fmha", "family": "ck"}
    table.lists_all_that_apply = True
    return table
