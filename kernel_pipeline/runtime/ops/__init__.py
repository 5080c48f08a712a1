"""The ops: problem fields, FLOPs, bytes and the view as a GEMM."""

from collections.abc import Collection

from kernel_pipeline.runtime.ops.attention import Attention
from kernel_pipeline.runtime.ops.base import Op
from kernel_pipeline.runtime.ops.conv import Conv
from kernel_pipeline.runtime.ops.gemm import Gemm

GEMM, CONV, ATTENTION, GENERIC = Gemm(), Conv(), Attention(), Op()

# The first name of each op is the one that a file gets when only its columns tell.
OPS: dict[str, Op] = {
    "grouped_conv": CONV,
    "fmha": ATTENTION,
    "attention": ATTENTION,
    "gemm_universal": GEMM,
    "gemm": GEMM,
    "batched_gemm": GEMM,
    "gemm_preshuffle": GEMM,
    "gemm_multi_d": GEMM,
    "gemm_multi_abd": GEMM,
    "gemm_streamk": GEMM,
    "mx_gemm": GEMM,
}


def op_type_of(columns: Collection[str]) -> str | None:
    """The op whose fields these columns hold."""
    return next((name for name, op in OPS.items() if set(op.required) <= set(columns)), None)


def op_for(op_type: str, columns: Collection[str]) -> Op:
    """The op that defines the FLOP count. An unknown op has none, whatever its columns."""
    op = OPS.get(op_type, GENERIC)
    return op if set(op.required) <= set(columns) else GENERIC


def shape_for(op_type: str, columns: Collection[str]) -> Op:
    """The op that describes the problem's shape. An unknown op with m, n and k tiles as a GEMM."""
    op = op_for(op_type, columns)
    return OPS.get(op_type_of(columns) or "", GENERIC) if op is GENERIC else op
