"""The ops: problem fields, FLOPs, bytes and the view as a GEMM. A new op is one file and a row."""

from collections.abc import Collection

from .attention import Attention
from .base import Op
from .conv import Conv
from .gemm import Gemm

GEMM = Gemm()
CONV = Conv()
ATTENTION = Attention()
GENERIC = Op()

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
    """Names the op whose fields these columns hold."""
    return next((name for name, op in OPS.items() if set(op.required) <= set(columns)), None)


def op_for(op_type: str, columns: Collection[str]) -> Op:
    """Finds the op that defines the FLOP count. An unknown op has none, whatever its columns."""
    op = OPS.get(op_type, GENERIC)
    return op if set(op.required) <= set(columns) else GENERIC


def shape_for(op_type: str, columns: Collection[str]) -> Op:
    """Finds the op that gives the problem's shape. An unknown op with m, n and k is a GEMM."""
    op = op_for(op_type, columns)
    return OPS.get(op_type_of(columns) or "", GENERIC) if op is GENERIC else op
