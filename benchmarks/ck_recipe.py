"""Composable Kernel's training recipe, written afresh from its description: the peer to beat.

Columns that are constant within one device's data (the hardware's, and traits that these kernels
lack) are left out, since no tree can split on them. Triton's stages stand in for CK's pipeline,
and its warps for CK's, so that the recipe can tell all the kernels apart.
"""

import lightgbm
import numpy as np
import pandas as pd

from kernel_pipeline.runtime.ops import output_sizes
from kernel_pipeline.timings.training_set import TrainingSet

TREES = 2000
SETTINGS = {
    "objective": "regression",
    "metric": ["rmse", "mae"],
    "num_leaves": 255,
    "max_depth": 15,
    "learning_rate": 0.02,
    "min_child_samples": 10,
    "subsample": 0.85,
    "colsample_bytree": 0.85,
    "reg_alpha": 0.05,
    "reg_lambda": 0.5,
    "verbose": -1,
    "seed": 42,
}


def features(data: TrainingSet, rows: np.ndarray) -> np.ndarray:
    """The first column is the pipeline, which is categorical."""
    p = {name: column.to_numpy(float)[data.problem[rows]] for name, column in data.problems.items()}
    kernels = data.kernels
    device = data.about.device
    pipeline = kernels["pipeline"] if "pipeline" in kernels else kernels["num_stages"]
    tile = [kernels[f"tile_{axis}"].to_numpy(float)[data.kernel[rows]] for axis in "mnk"]
    warps = (
        kernels["num_warps"].to_numpy(float)[data.kernel[rows]]
        if "num_warps" in kernels
        else tile[0] / 4
    )
    if "m" in p:
        sizes = [p[axis] for axis in "mnk"]
        problem = _gemm(p)
    else:  # CK reads a convolution's tile in this order
        sizes, problem = _conv(p)
        tile = [tile[1], tile[2], tile[0]]
    counts = [np.ceil(size / edge) for size, edge in zip(sizes, tile, strict=True)]
    last = [
        np.where(size % edge, size % edge / edge, 1) for size, edge in zip(sizes, tile, strict=True)
    ]
    ratios = [size / edge for size, edge in zip(sizes, tile, strict=True)]
    small = [ratio < 1 for ratio in ratios]
    lds = 2 * tile[2] * (tile[0] + tile[1])
    halved = (pipeline == "compv4").to_numpy()[data.kernel[rows]]
    columns = [pd.factorize(pipeline)[0][data.kernel[rows]], *problem, *tile, warps]
    columns += [
        np.prod(tile, axis=0),
        tile[0] * tile[1],
        lds,
        lds / np.where(halved, 32768, device.lds_capacity),
    ]
    columns += [
        *counts,
        counts[0] * counts[1],
        *last,
        np.prod(last, axis=0),
        counts[0] * counts[1] / device.num_cus,
    ]
    columns += [*ratios, *small]
    if "m" in p:
        ragged = [share < 1 for share in last]
        columns += [np.any(small, axis=0), *ragged, *ragged, np.any(ragged, axis=0)]
    else:
        columns += [
            tile[0] / tile[2],
            tile[1] / tile[2],
            np.minimum(*tile[:2]) / np.maximum(*tile[:2]),
        ]
    return np.column_stack(columns)


def fit(data: TrainingSet, rows: np.ndarray, stop_on: np.ndarray | None = None) -> lightgbm.Booster:
    """In cross-validation the recipe stops early on the very fold that it scores."""
    speed = np.log1p((data.pairs["gflop"] / data.pairs["latency_ms"]).to_numpy())
    train = lightgbm.Dataset(features(data, rows), speed[rows], categorical_feature=[0])
    if stop_on is None:
        return lightgbm.train(SETTINGS, train, TREES)
    watched = train.create_valid(features(data, stop_on), speed[stop_on])
    return lightgbm.train(
        SETTINGS, train, TREES, [watched], callbacks=[lightgbm.early_stopping(50, verbose=False)]
    )


def _gemm(p: dict[str, np.ndarray]) -> list[np.ndarray]:
    m, n, k = (p[axis] for axis in "mnk")
    return [
        m,
        n,
        k,
        *np.log2([m, n, k, m * n * k]),
        m * n * k / (m * k + k * n + m * n),
        m / n,
        m / k,
        n / k,
    ]


def _conv(p: dict[str, np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    _, height, width = output_sizes(p)
    n = p["N"]
    groups = p["G"]
    c = p["C"] / groups
    k = p["K"] / groups
    image = p["Hi"] * p["Wi"]
    taps = p["Y"] * p["X"]
    out = height * width
    moved = n * p["C"] * image + p["K"] * c * taps + n * p["K"] * out
    sizes = [n * out, p["K"], np.floor(c * taps)]
    columns = [
        *p.values(),
        height,
        width,
        *np.log2([n, p["C"], p["K"], groups, p["Hi"], p["Wi"], image, taps, out, c, k]),
    ]
    columns += [
        n * p["K"] * out * c * taps / moved,
        taps,
        taps == 1,
        (p["Y"] == 3) & (p["X"] == 3),
        c,
    ]
    columns += [
        p["Hi"] / p["Wi"],
        p["Y"] / p["X"],
        (c == 1) & (k == 1),
        groups / p["C"],
        (c < 16) | (k < 16),
    ]
    return sizes, [*columns, c * k, n * groups, (n < 8) & (groups > 1), *sizes]
