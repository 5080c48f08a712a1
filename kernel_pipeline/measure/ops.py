"""What each op should give, by numpy, on flat operands in the kernel's own layout."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np

from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.runtime.ops.conv import output_sizes


class Reference(NamedTuple):
    a_size: int
    b_size: int
    compute: Callable[[np.ndarray, np.ndarray], np.ndarray]


def reference_for(work: ProblemSpec) -> Reference:
    return _conv(work.fields) if work.op_type == "grouped_conv" else _gemm(work)


def _conv(f: dict[str, int]) -> Reference:
    """Input NHWGC, filter GKYXC, output NHWGK."""
    groups, (_, height, width) = f["G"], output_sizes(f)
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


def _gemm(work: ProblemSpec) -> Reference:
    m, n, k = (work.fields[name] for name in "mnk")

    def matrix(flat: np.ndarray, rows: int, columns: int, order: str) -> np.ndarray:
        return flat.reshape(rows, columns) if order == "r" else flat.reshape(columns, rows).T

    return Reference(
        m * k, k * n, lambda a, b: matrix(a, m, k, work.layout[0]) @ matrix(b, k, n, work.layout[1])
    )
