"""Grouped convolution, 2-D and 3-D, in all three directions. C and K count all groups."""

from collections.abc import Collection
from math import prod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..rules import OTHER_DIMENSIONS, Parameters, Rule
from .base import Fields, GemmView, Op, spelt

AXES = (("Di", "Z", "d"), ("Hi", "Y", "h"), ("Wi", "X", "w"))
DIRECTIONS = ("forward", "bwd_data", "bwd_weight")
_DIRECTIONS = {
    "fwd": "forward",
    "bwd": "bwd_data",
    "bwdd": "bwd_data",
    "bwdw": "bwd_weight",
    "wrw": "bwd_weight",
}


def canonical_direction(name: str) -> str:
    return _DIRECTIONS.get(name, name)


def output_sizes(problem: Fields) -> list[Any]:
    """Works out Do, Ho and Wo."""
    p = {**Conv.defaults, **problem}
    return [
        (p[size] + 2 * p[f"pad_{axis}"] - (p[taps] - 1) * p[f"dilation_{axis}"] - 1)
        // np.maximum(p[f"stride_{axis}"], 1)
        + 1
        for size, taps, axis in AXES
    ]


def is_3d(problem: Fields) -> Any:
    return np.logical_or(problem.get("Di", 1) > 1, problem.get("Z", 1) > 1)


class _Volumes(NamedTuple):
    groups: Any
    channels_in: Any  # of one group
    channels_out: Any
    pixels_in: Any  # over the batch
    pixels_out: Any
    taps: Any


class Conv(Op):
    required = ("N", "C", "K", "Hi", "Wi", "Y", "X")
    defaults: ClassVar[dict[str, int]] = {
        "G": 1,
        "Di": 1,
        "Z": 1,
        **{f"stride_{axis}": 1 for axis in "dhw"},
        **{f"pad_{axis}": 0 for axis in "dhw"},
        **{f"dilation_{axis}": 1 for axis in "dhw"},
    }
    spellings = spelt(
        {
            "N": "batch batch_size batchsize",
            "C": "in_channels cin c_in channels_in",
            "K": "out_channels cout c_out channels_out",
            "G": "groups group group_count num_groups",
            "Di": "d depth in_d",
            "Hi": "h height in_h ih",
            "Wi": "w width in_w iw",
            "Z": "kd kernel_d filter_d fil_d",
            "Y": "r kh kernel_h filter_h fil_h",
            "X": "s kw kernel_w filter_w fil_w",
            "Z Y X": "kernel_size filter_size",
            "stride_d": "conv_stride_d stride_z",
            "stride_h": "conv_stride_h stride_y sh u",
            "stride_w": "conv_stride_w stride_x sw v",
            "stride_d stride_h stride_w": "stride strides",
            "pad_d": "padding_d pad_z",
            "pad_h": "padding_h pad_y padding_y ph",
            "pad_w": "padding_w pad_x padding_x pw",
            "pad_d pad_h pad_w": "pad pads padding paddings",
            "dilation_d": "dil_d dilation_z",
            "dilation_h": "dil_h dilation_y dh",
            "dilation_w": "dil_w dilation_x dw",
            "dilation_d dilation_h dilation_w": "dilation dilations dil",
        }
    )
    has_axes = True
    sizes = ("N", "C", "K", "Hi", "Wi")
    aligned = ("C", "K")
    tensors = (
        "N*C*Di*Hi*Wi",
        "K*C/G*Z*Y*X",
        "N*K*cdiv(Di,stride_d)*cdiv(Hi,stride_h)*cdiv(Wi,stride_w)",
    )
    stages_tiles = True
    rule_parameters = frozenset({"ndim_spatial"})

    def flops(self, problem: Fields) -> Any:
        return 2.0 * prod(self.as_gemm(problem, "forward"))

    def elements(self, problem: Fields, variant: str | None) -> tuple[Any, Any]:
        v = self._volumes(problem)
        image = v.groups * v.channels_in * v.pixels_in
        weights = v.groups * v.channels_in * v.channels_out * v.taps
        result = v.groups * v.channels_out * v.pixels_out
        written = {"bwd_data": image, "bwd_weight": weights}.get(variant or "", result)
        return image + weights + result - written, written

    def as_gemm(self, problem: Fields, variant: str | None) -> GemmView:
        v = self._volumes(problem)
        if variant == "bwd_data":
            return GemmView(v.groups, v.pixels_in, v.channels_in, v.channels_out * v.taps)
        if variant == "bwd_weight":
            return GemmView(v.groups, v.channels_out, v.channels_in * v.taps, v.pixels_out)
        return GemmView(v.groups, v.pixels_out, v.channels_out, v.channels_in * v.taps)

    def contiguous(self, problem: Fields, variant: str | None, layout: str | None) -> list[Any]:
        v = self._volumes(problem)
        if variant in ("bwd_data", "bwd_weight"):
            return [v.channels_out, v.channels_in, v.channels_in]
        return [v.channels_in, v.channels_in, v.channels_out]

    def telling_sizes(self, problem: Fields, variant: str | None) -> dict[str, Any]:
        p = self.filled(problem)
        return {
            "taps": p["Z"] * p["Y"] * p["X"],
            "group_channels": self.contiguous(problem, variant, None)[0],
            "pixels": p["Hi"] * p["Wi"],
        }

    def channels_a_tap(self, problem: Fields, variant: str | None) -> Any:
        # Some kernels loop over the filter's taps, and pad the channels of each.
        return None if variant == "bwd_weight" else self.contiguous(problem, variant, None)[0]

    def rules(self, problem: Fields, kernel: Parameters) -> dict[Rule, Any]:
        if "ndim_spatial" not in kernel:
            return {}
        return {OTHER_DIMENSIONS: kernel["ndim_spatial"] == np.where(is_3d(problem), 2, 3)}

    def narrowed(self, problem: Fields, shared: Collection[str]) -> dict[str, Any]:
        is_flat = problem["Di"] == 1
        if "Z" not in shared:
            is_flat &= problem["Z"] == 1
        depth = (name for name in ("Z", "stride_d", "pad_d", "dilation_d") if name in shared)
        return {name: np.where(is_flat, self.defaults[name], problem[name]) for name in depth}

    def faults(self, problem: Fields) -> list[tuple[Any, str]]:
        groups = np.maximum(problem.get("G", 1), 1)
        depth, height, width = output_sizes(problem)
        return [
            *super().faults(problem),
            (problem["C"] % groups + problem["K"] % groups > 0, "G must divide C and K"),
            (np.minimum(depth, np.minimum(height, width)) < 1, "the filter exceeds the input"),
        ]

    def _volumes(self, problem: Fields) -> _Volumes:
        p = self.filled(problem)
        groups = np.maximum(p["G"], 1)
        return _Volumes(
            groups,
            p["C"] / groups,
            p["K"] / groups,
            p["N"] * p["Di"] * p["Hi"] * p["Wi"],
            p["N"] * prod(output_sizes(p)),
            p["Z"] * p["Y"] * p["X"],
        )
