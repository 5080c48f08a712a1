"""What a column's name says about its role."""

import re
from collections.abc import Collection, Iterable
from typing import get_args

from kernel_pipeline.runtime.column_names import KNOWN, plain
from kernel_pipeline.runtime.ops import ATTENTION, CONV, GEMM
from kernel_pipeline.timings.sidecar import TimeUnit

_KERNEL_PARAMETER = re.compile(
    r"(tile|warp|wave|warp_tile|block|block_size|pad|built_pad)_[mnk]|vec_[abc]|pipeline"
    r"|scheduler|epilogue|persistent|num_warps|num_stages|waves_per_eu|kpack"
    r"|matrix_instr_nonkdim|group_(size_)?m|num_ctas|maxnreg"
)
# A problem's field may have such a name too, but then the kernels are timed at each of its values.
_OF_KERNEL = re.compile(
    r"(.*_)?(kernel|backend|impl|implementation|lib|library|libtype|provider|algo|algorithm|solver"
    r"|tile|tiles|tiling|block|blocks|warps?|waves?|threads?|workgroup|wg|grid|unroll|vec|vector"
    r"|vectori[sz]ed?|prefetch|swizzle|stages|lds|smem|[vsa]gprs?|regs|registers|spills|occupancy"
    r"|mfma|wmma|xdl|instruction|isa|schedule|strategy|language|compiler)(_.*)?|split_?k|k_?split"
)


def may_describe_kernel(name: str) -> bool:
    return looks_like_kernel_parameter(name) or bool(_OF_KERNEL.fullmatch(plain(name)))


def looks_like_kernel_parameter(name: str) -> bool:
    return bool(_KERNEL_PARAMETER.fullmatch(plain(name)))


def locate(wanted: str, names: Collection[str]) -> str | None:
    """Finds the column that the user means, in whatever letter case the file has it."""
    if wanted in names:
        return wanted
    return next((name for name in names if plain(name) == plain(wanted)), None)


def locate_first(wanted: Iterable[str], names: Collection[str]) -> str | None:
    """Finds the column of the first of several names that the file has."""
    return next(filter(None, (locate(name, names) for name in wanted)), None)


def known_names(names: Collection[str]) -> dict[str, str]:
    """Maps the columns that have a fixed meaning to their normalized names."""
    by_plain = {plain(name): name for name in reversed(list(names))}
    renamed = {}
    for standard, forms in KNOWN.items():
        if column := next((by_plain[form] for form in forms if form in by_plain), None):
            renamed[column] = standard
    return renamed


def field_names(names: Iterable[str]) -> dict[str, str]:
    """Maps columns to an op's spelling of its fields: M, N, K become m, n, k."""
    listed = list(names)
    for op in (CONV, ATTENTION, GEMM):
        if all(locate(field, listed) for field in op.required):
            return {column: field for field in op.fields if (column := locate(field, listed))}
    return {}


def unit_of(name: str) -> str:
    """Returns the unit of time or of speed that a column's name ends in, or ""."""
    last = re.sub("[µμ]", "u", plain(name)).replace("flop_s", "flops").split("_")[-1]
    return last if last in get_args(TimeUnit) else ""
