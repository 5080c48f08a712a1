"""The CSV of the CUTLASS profiler, for GEMMs and convolutions."""

from collections.abc import Collection

import pandas as pd

from kernel_pipeline.libraries import benchmark_formats
from kernel_pipeline.libraries.benchmark_formats import (
    BenchmarkFormats,
    BenchmarkReader,
    ColumnRoles,
    canonical_text,
    with_settings,
    without_defaults,
)
from kernel_pipeline.runtime.dtypes import canonical_dtype, pair_type
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.ops import CONV
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.timings import cells
from kernel_pipeline.timings.columns import locate
from kernel_pipeline.timings.delimited import TextBlock, find_header, read_blocks
from kernel_pipeline.timings.raw import RawTable, ReadRequest
from kernel_pipeline.timings.sidecar import Sidecar

_NEEDED = ("Operation", "Disposition", "Runtime")
_CHOICES = {"split_k_slices": "1", "split_k_mode": "serial"}
_CHOICES |= {"raster_order": "heuristic", "swizzle_size": "1"}
_RENAMED = {f"cta_{axis}": f"tile_{axis}" for axis in "mnk"}
_RENAMED |= {f"warps_{axis}": f"warp_{axis}" for axis in "mnk"}
_CLUSTER = ("cluster_m", "cluster_n", "cluster_k")
_PARAMETERS = (
    *("op_class", "accum", "stages", "iterator_algorithm", *_RENAMED.values(), *_CHOICES),
    *("inst_m", "inst_n", "inst_k", *_CLUSTER),
)
_CONV_FIELDS = {"n": "N", "c": "C", "k": "K", "g": "G", "d": "Di", "h": "Hi", "w": "Wi"}
_CONV_FIELDS |= {"t": "Z", "r": "Y", "s": "X"}
_DIRECTIONS = {"fprop": "forward", "dgrad": "bwd_data", "wgrad": "bwd_weight"}
_TYPES = {"s8": "int8", "s4": "int4", "s32": "int32", "e4m3": "fp8", "fe4m3": "fp8"}
_TYPES |= {"e5m2": "bf8", "fe5m2": "bf8"}
_GEMM_OPERANDS = ("A", "B", "C")
_CONV_OPERANDS = ("Activation", "Filter", "Output")


def recognises(head: str, sidecar: Sidecar) -> bool:
    roles_are_open = benchmark_formats.leaves_roles_to_reader(sidecar, _NEEDED)
    return roles_are_open and find_header(head, _is_header) is not None


def read(request: ReadRequest) -> list[RawTable]:
    tables = []
    for block in read_blocks(request.path, _is_header, request.warn):
        is_conv = locate("conv_kind", list(block.cells)) is not None
        op_columns = (
            (*_CONV_OPERANDS, *_CONV_FIELDS, "conv_kind") if is_conv else (*"ABCDmnk", "gemm_kind")
        )
        spelt = (*_NEEDED, "Provider", *op_columns, *_PARAMETERS, *_RENAMED, "beta", "batch_count")
        block.cells = benchmark_formats.with_spelling(block.cells, spelt)
        _leave_out_other_providers(block, request)
        if len(block.lines):
            roles = _lay_out(block, is_conv=is_conv)
            tables.append(benchmark_formats.interpret_by_roles(block, request, roles))
    return tables


def _is_header(names: Collection[str]) -> bool:
    return all(locate(name, names) for name in _NEEDED)


def _leave_out_other_providers(block: TextBlock, request: ReadRequest) -> None:
    """Drops the rows of a reference such as cuBLAS, which carry the name of a CUTLASS kernel."""
    providers = block.cells.get("Provider", pd.Series("", block.cells.index))
    is_other = providers.str.fullmatch(r"(?i)cublas|cudnn|reference.*|host|device").to_numpy(bool)
    if is_other.any():
        others = some_of(providers[is_other].unique())
        request.warn(f"left out {counted(int(is_other.sum()), 'row')} that time {others}")
        block.cells = block.cells[~is_other].reset_index(drop=True)
        block.lines = block.lines[~is_other]


def _lay_out(block: TextBlock, *, is_conv: bool) -> ColumnRoles:
    rows = block.cells.rename(columns=_RENAMED)
    operands = _CONV_OPERANDS if is_conv else _GEMM_OPERANDS
    sizes = "nck" if is_conv else "mnk"
    if missing := [name for name in (*operands, *sizes) if name not in rows]:
        raise PipelineError(
            f"of the CUTLASS profiler's files, those of GEMMs and convolutions are known, and this"
            f" one has no column {some_of(missing)}. Describe its columns in a sidecar"
        )
    tensors = [rows.pop(name).str.lower().str.partition(":") for name in operands]
    if "D" in rows:
        tensors[2] = tensors[2].assign(written=rows.pop("D").str.lower().str.partition(":")[0])
    a, b, out = (cells.map_text(tensor.get("written", tensor[0]), _dtype) for tensor in tensors)
    rows["kernel_name"] = with_settings(_with_cluster(rows.pop("Operation"), rows), rows, _CHOICES)
    rows["dtype"] = pd.Series(map(pair_type, a, b), dtype="str")
    rows["out_dtype"] = out.mask(out == a, "")
    if "beta" in rows:  # at 0 the output is not read
        rows["beta"] = without_defaults(rows["beta"], "0")
    if is_conv:
        rows["layout"] = tensors[0][2]
        rows["variant"] = canonical_text(rows.pop("conv_kind")).str.lower().replace(_DIRECTIONS)
        block.cells = rows.rename(columns=_CONV_FIELDS | {n: f"output_{n}" for n in "zpq"})
        problem = (*CONV.fields, "out_dtype", "beta")
        return ColumnRoles(
            "cutlass", "Runtime", "ms", problem, _PARAMETERS, key={"op_type": "grouped_conv"}
        )
    rows["layout"] = tensors[0][2].str[:1] + tensors[1][2].str[:1] + tensors[2][2].str[:1]
    if "gemm_kind" in rows:
        rows["variant"] = without_defaults(rows.pop("gemm_kind"), "universal", "gemm")
    block.cells = rows
    return ColumnRoles(
        "cutlass", "Runtime", "ms", (*"mnk", "batch_count", "out_dtype", "beta"), _PARAMETERS
    )


def _with_cluster(names: pd.Series, rows: pd.DataFrame) -> pd.Series:
    """Adds the cluster's shape where it is chosen at run time, and so is not in the name."""
    sides = [canonical_text(rows[name]) for name in _CLUSTER if name in rows]
    if not sides:
        return names
    shapes = ["x".join(filter(None, shape)) for shape in zip(*sides, strict=True)]
    named = (
        name
        if not name or set(shape) <= {"1", "x"} or f"_{shape}_" in name
        else f"{name}|cluster={shape}"
        for name, shape in zip(names, shapes, strict=True)
    )
    return pd.Series(named, dtype="str")


def _dtype(name: str) -> str:
    return _TYPES.get(name) or canonical_dtype(name)


FORMATS = BenchmarkFormats([BenchmarkReader("CUTLASS profiler CSV", recognises, read)])
