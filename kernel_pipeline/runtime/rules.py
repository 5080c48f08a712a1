"""Known rules for whether a kernel can run a problem. Arrays broadcast: NaN means not known."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kernel_pipeline.common.devices import Device
from kernel_pipeline.runtime.families.ck_fmha import FEATURES
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops import ATTENTION, CONV, GEMM, OPS
from kernel_pipeline.runtime.ops.base import Fields
from kernel_pipeline.runtime.ops.conv import is_3d
from kernel_pipeline.runtime.ops.dtypes import element_bytes, output_dtype
from kernel_pipeline.runtime.ops.gemm import contiguous_axes

Parameters = Mapping[str, Any]
PARAMETERS = frozenset(
    {"ndim_spatial", "split_k_factor", "vec_a", "vec_b", "vec_c"}
    | {"max_hdim_q", "max_hdim_v", *(f"for_{feature}" for feature in FEATURES)}
    | {f"{prefix}_{axis}" for prefix in ("tile", "built_pad") for axis in "mnk"}
)
"""The kernel parameters that the rules read."""


def barred(key: ModelKey, device: Device, problem: Fields, kernel: Parameters) -> dict[str, Any]:
    """For each rule that applies, a mask of the pairs that it bars."""
    rules: dict[str, Any] = {}
    op, size = OPS.get(key.op_type), element_bytes(key.dtype)
    if op is CONV and "ndim_spatial" in kernel:
        rules["a 2-D kernel cannot run a 3-D problem, nor the reverse"] = kernel[
            "ndim_spatial"
        ] == np.where(is_3d(problem), 2, 3)
    if (
        size
        and device.lds_capacity
        and all(f"tile_{axis}" in kernel for axis in "mnk")
        and op in (CONV, GEMM)
    ):
        # One stage is the least that any pipeline needs.
        stage = (kernel["tile_m"] + kernel["tile_n"]) * kernel["tile_k"] * size
        rules["its tiles do not fit in shared memory"] = stage > device.lds_capacity
    described = all(f"{part}_{axis}" in kernel for part in ("tile", "built_pad") for axis in "mnk")
    if key.family == "ck" and op is GEMM and described and "m" in problem:
        rules |= _ck_gemm(key, problem, kernel)
    if key.family == "ck" and op is ATTENTION:
        rules |= _ck_attention(problem, kernel)
    return rules


def _ck_attention(problem: Fields, kernel: Parameters) -> dict[str, Any]:
    rules = {
        f"it is built for another {name}": problem[name] != kernel[f"for_{name}"]
        for name in FEATURES
        if name in problem and f"for_{name}" in kernel
    }
    return rules | {
        f"{name} is more than it is built for": problem[name] > kernel[f"max_{name}"]
        for name in ("hdim_q", "hdim_v")
        if f"max_{name}" in kernel
    }


def _ck_gemm(key: ModelKey, problem: Fields, kernel: Parameters) -> dict[str, Any]:
    """Only each operand's contiguous extent is constrained."""
    axes, rules = contiguous_axes(key.layout), {}
    for axis in sorted(set(axes)):
        ragged = problem[axis] % np.maximum(kernel[f"tile_{axis}"], 1) > 0
        rules[f"{axis} is not a multiple of tile_{axis}, and it is built without pad_{axis}"] = (
            ragged & (kernel[f"built_pad_{axis}"] == 0)
        )
    split = np.fmax(problem.get("split_k", 1), kernel.get("split_k_factor", 1))
    rules["k is not a multiple of tile_k × split_k"] = (split > 1) & (
        problem["k"] % np.maximum(kernel["tile_k"] * split, 1) > 0
    )
    dtypes = (key.dtype, key.dtype, output_dtype(key.dtype or "fp16"))
    for operand, axis, dtype in zip("abc", axes, dtypes, strict=True):
        width = kernel.get(f"vec_{operand}", 0)
        # CK's native width depends on the tile in a way that is not documented. It is at most
        # 16 bytes, so assuming that never proposes a kernel that would refuse the problem.
        width = np.where(width > 0, width, 16 // (element_bytes(dtype) or 2))
        rules[f"{axis} is not a multiple of its vector width for {operand.upper()}"] = (
            problem[axis] % width > 0
        )
    return rules
