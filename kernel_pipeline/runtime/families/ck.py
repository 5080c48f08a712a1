"""Composable Kernel: its three grammars, and its rules for what can run."""

from collections.abc import Collection
from typing import Any

import numpy as np

from ..model_key import ModelKey
from ..ops import ATTENTION, GEMM, OPS
from ..ops.base import Fields
from ..ops.dtypes import output_dtype
from ..ops.gemm import contiguous_axes
from ..rules import Parameters, Rule
from .base import Family, ParsedName
from .ck_conv import CK_ALIASES, parse_conv
from .ck_fmha import FEATURES, parse_fmha
from .ck_gemm import parse_gemm
from .ck_rules import padding_rule, split_of, split_rule, vector_rule, widest_vector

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
    rules: dict[Rule, Any] = {}
    for axis in sorted(set(axes)):
        rules |= padding_rule(problem, axis, kernel[f"tile_{axis}"], kernel[f"built_pad_{axis}"])
    split = split_of(problem, kernel.get("split_k_factor", 1))
    rules |= split_rule(problem, kernel["tile_k"], split)
    dtypes = (key.dtype, key.dtype, output_dtype(key.dtype or "fp16"))
    for operand, axis, dtype in zip("abc", axes, dtypes, strict=True):
        width = kernel.get(f"vec_{operand}", 0)
        # CK's native width depends on the tile in a way that is not documented.
        width = np.where(width > 0, width, widest_vector(dtype))
        rules |= vector_rule(operand, axis, problem[axis], width)
    return rules
