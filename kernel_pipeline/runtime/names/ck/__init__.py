"""Composable Kernel's family, and its rules, some of which ckProfiler's instances share."""

from collections.abc import Collection
from typing import Any

import numpy as np

from ...dtypes import element_bytes, output_dtype
from ...model_key import ModelKey
from ...ops import ATTENTION, GEMM, OPS, Fields, contiguous_axes
from ...rules import Parameters, Rule
from ..base import KernelFamily, ParsedName
from .tile import CK_ALIASES, FMHA_FEATURES, parse_conv, parse_fmha, parse_gemm

_WIDEST_BYTES = 16
_TILES_AND_PADS = frozenset(f"{part}_{axis}" for part in ("tile", "built_pad") for axis in "mnk")


class ComposableKernel(KernelFamily):
    rule_parameters = _TILES_AND_PADS | {
        *("split_k_factor", "vec_a", "vec_b", "vec_c", "max_hdim_q", "max_hdim_v"),
        *(f"for_{feature}" for feature in FMHA_FEATURES),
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
    for name in FMHA_FEATURES:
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


def padding_rule(problem: Fields, axis: str, tile: Any, is_padded: Any) -> dict[Rule, Any]:
    message = f"{axis} is not a multiple of tile_{axis}, and it is built without pad_{axis}"
    return {Rule(f"ck_pad_{axis}", message): _is_ragged(problem[axis], tile) & (is_padded == 0)}


def split_of(problem: Fields, kernel_split: Any) -> Any:
    """Returns the number of parts of K, which the problem or the kernel may set."""
    return np.fmax(problem.get("split_k", 1), kernel_split)


def split_rule(problem: Fields, tile_k: Any, split: Any) -> dict[Rule, Any]:
    rule = Rule("ck_split_k", "k is not a multiple of tile_k × split_k")
    return {rule: (split > 1) & _is_ragged(problem["k"], tile_k * split)}


def vector_rule(operand: str, label: str, extent: Any, width: Any) -> dict[Rule, Any]:
    """Checks an operand's contiguous extent, which the message calls `label`."""
    message = f"{label} is not a multiple of its vector width for {operand.upper()}"
    return {Rule(f"ck_vector_{operand}", message): _is_ragged(extent, width)}


def widest_vector(dtype: str | None) -> float:
    """Returns the most elements that CK moves at once. A size that suits it suits any width."""
    return _WIDEST_BYTES // (element_bytes(dtype) or 2)


def _is_ragged(size: Any, step: Any) -> Any:
    return size % np.maximum(step, 1) > 0
