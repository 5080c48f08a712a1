"""Composable Kernel: its three grammars, and its rules for what can run."""

from collections.abc import Collection
from typing import Any

import numpy as np

from ..model_key import ModelKey
from ..ops import ATTENTION, GEMM, OPS
from ..ops.base import Fields
from ..ops.dtypes import element_bytes, output_dtype
from ..ops.gemm import contiguous_axes
from ..rules import Parameters, Rule
from .base import Family, ParsedName
from .ck_conv import CK_ALIASES, parse_conv
from .ck_fmha import FEATURES, parse_fmha
from .ck_gemm import parse_gemm

_TILES_AND_PADS = frozenset(f"{part}_{axis}" for part in ("tile", "built_pad") for axis in "mnk")


class ComposableKernel(Family):
    rule_parameters = _TILES_AND_PADS | {
        *("split_k_factor", "vec_a", "vec_b", "vec_c", "max_hdim_q", "max_hdim_v"),
        *(f"for_{feature}" for feature in FEATURES),
    }

    def parse(self, name: str) -> ParsedName | None:
        return parse_gemm(name) or parse_conv(name) or parse_fmha(name)

    def aliases(self, parameters: Collection[str]) -> Collection[str]:
        return CK_ALIASES if "ndim_spatial" in parameters else ()

    def rules(self, key: ModelKey, problem: Fields, kernel: Parameters) -> dict[Rule, Any]:
        op = OPS.get(key.op_type)
        if op is GEMM and "m" in problem and _TILES_AND_PADS.issubset(kernel):
            return _gemm_rules(key, problem, kernel)
        return _attention_rules(problem, kernel) if op is ATTENTION else {}


def _attention_rules(problem: Fields, kernel: Parameters) -> dict[Rule, Any]:
    rules = {}
    for name in FEATURES:
        if name in problem and f"for_{name}" in kernel:
            rule = Rule(f"ck_for_{name}", f"it is built for another {name}")
            rules[rule] = problem[name] != kernel[f"for_{name}"]
    for name in ("hdim_q", "hdim_v"):
        if f"max_{name}" in kernel:
            rule = Rule(f"ck_max_{name}", f"{name} is more than it is built for")
            rules[rule] = problem[name] > kernel[f"max_{name}"]
    return rules


def _gemm_rules(key: ModelKey, problem: Fields, kernel: Parameters) -> dict[Rule, Any]:
    """Checks each operand's contiguous extent, the only one that CK constrains."""
    axes = contiguous_axes(key.layout)
    rules = {}
    for axis in sorted(set(axes)):
        message = f"{axis} is not a multiple of tile_{axis}, and it is built without pad_{axis}"
        ragged = problem[axis] % np.maximum(kernel[f"tile_{axis}"], 1) > 0
        rules[Rule(f"ck_pad_{axis}", message)] = ragged & (kernel[f"built_pad_{axis}"] == 0)
    split = np.fmax(problem.get("split_k", 1), kernel.get("split_k_factor", 1))
    ragged = problem["k"] % np.maximum(kernel["tile_k"] * split, 1) > 0
    rules[Rule("ck_split_k", "k is not a multiple of tile_k × split_k")] = (split > 1) & ragged
    dtypes = (key.dtype, key.dtype, output_dtype(key.dtype or "fp16"))
    for operand, axis, dtype in zip("abc", axes, dtypes, strict=True):
        width = kernel.get(f"vec_{operand}", 0)
        # CK's native width depends on the tile in a way that is not documented. It is at most
        # 16 bytes, so assuming that never proposes a kernel that would refuse the problem.
        width = np.where(width > 0, width, 16 // (element_bytes(dtype) or 2))
        message = f"{axis} is not a multiple of its vector width for {operand.upper()}"
        rules[Rule(f"ck_vector_{operand}", message)] = problem[axis] % width > 0
    return rules
