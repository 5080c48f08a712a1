"""The ops that the built-in kernels compute. A new one is two functions and one row."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np

from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.runtime.ops import CONV, output_sizes

_WINDOW = tuple(f"{name}_{axis}" for name in ("stride", "pad", "dilation") for axis in "hw")
CONV_FIELDS = (*CONV.required, "G", *_WINDOW)


class Reference(NamedTuple):
    """The sizes of a problem's two flat inputs, and its output by numpy, in the kernel's layout."""

    a_size: int
    b_size: int
    compute: Callable[[np.ndarray, np.ndarray], np.ndarray]


class MeasurableOp(NamedTuple):
    short_name: str
    """A value of `--op`, which also names the Triton function and the C file."""
    in_kernel_names: str
    arguments: Callable[[ProblemSpec], dict[str, int]]
    """Returns the sizes that a kernel takes after its buffers, in their order."""
    reference: Callable[[ProblemSpec], Reference]


def _conv_arguments(problem: ProblemSpec) -> dict[str, int]:
    f = problem.fields
    _, height_out, width_out = map(int, output_sizes(f))
    return {
        "pixels": f["N"] * height_out * width_out,
        "groups": f["G"],
        "channels_in": f["C"] // f["G"],
        "channels_out": f["K"] // f["G"],
        "height": f["Hi"],
        "width": f["Wi"],
        "height_out": height_out,
        "width_out": width_out,
        "taps_y": f["Y"],
        "taps_x": f["X"],
        **{name: f[name] for name in _WINDOW},
    }


def _conv_reference(problem: ProblemSpec) -> Reference:
    """Convolves an NHWGC input with a GKYXC filter, into NHWGK."""
    f = problem.fields
    groups = f["G"]
    _, height, width = output_sizes(f)
    image_shape = (f["N"], f["Hi"], f["Wi"], groups, f["C"] // groups)
    filter_shape = (groups, f["K"] // groups, f["Y"], f["X"], f["C"] // groups)

    def compute(image: np.ndarray, weights: np.ndarray) -> np.ndarray:
        border = [(0, 0), (0, 0), (f["pad_h"],) * 2, (f["pad_w"],) * 2, (0, 0)]
        padded = np.pad(np.moveaxis(image.reshape(image_shape), 3, 0), border)
        taps = weights.reshape(filter_shape).transpose(2, 3, 0, 4, 1)
        out = np.zeros((groups, f["N"] * height * width, filter_shape[1]), np.float32)
        for y, x in np.ndindex(f["Y"], f["X"]):
            window = padded[
                :, :, y * f["dilation_h"] :: f["stride_h"], x * f["dilation_w"] :: f["stride_w"]
            ]
            rows = window[:, :, :height, :width].reshape(groups, -1, image_shape[-1])
            out += rows @ np.ascontiguousarray(taps[y, x])
        return out.transpose(1, 0, 2)

    return Reference(prod(image_shape), prod(filter_shape), compute)


def _gemm_reference(problem: ProblemSpec) -> Reference:
    m, n, k = (problem.fields[name] for name in "mnk")

    def compute(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        left = a.reshape(m, k) if problem.layout[0] == "r" else a.reshape(k, m).T
        right = b.reshape(k, n) if problem.layout[1] == "r" else b.reshape(n, k).T
        return left @ right

    return Reference(m * k, k * n, compute)


MEASURABLE_OPS = {
    "gemm_universal": MeasurableOp("gemm", "gemm", lambda gemm: gemm.fields, _gemm_reference),
    "grouped_conv": MeasurableOp("conv", "conv_fwd", _conv_arguments, _conv_reference),
}
