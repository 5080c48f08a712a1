"""The analysis plots. The first four have the file names of rocMLIR's script."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kernel_pipeline.common.files import atomic
from kernel_pipeline.report.analysis.drawing import BLUE, GREY, figure, log_axis, png
from kernel_pipeline.report.analysis.metrics import Analysis

PLOTS = {
    "ai": ("ArithmeticIntensity", "arithmetic_intensity", "arithmetic intensity (FLOPs a byte)"),
    "oc": ("Occupancy", "occupancy", "occupancy (waves a SIMD)"),
    "wi": ("WorkImbalance", "work_imbalance", "idle share of the last round"),
}
_SUFFIX = "_vs_perfconfig_params.png"
_MAX_POINTS = 3000
_MAX_PARAMETERS = 8


def write_plots(analysis: Analysis, wanted: str, folder: Path) -> list[Path]:
    """Writes the roofline, and the `wanted` plot or "all". It skips those that lack data."""
    written = []
    for name, page in _plots(analysis, wanted):
        with atomic(folder / name) as draft:
            draft.write_bytes(png(page))
        written.append(folder / name)
    return written


def _plots(analysis: Analysis, wanted: str) -> Iterator[tuple[str, Figure]]:
    rows = analysis.rows.sample(min(len(analysis.rows), _MAX_POINTS), random_state=0)
    tiles = [name for name in ("tile_m", "tile_n") if name in rows]
    parameters = analysis.parameters[:_MAX_PARAMETERS] or tiles
    title = str(analysis.key)
    if parameters and "gemm_m" in rows:
        for name, (stem, metric, label) in PLOTS.items():
            if wanted in (name, "all") and rows[metric].notna().any():
                yield stem + _SUFFIX, _metric(rows, parameters, metric, label, title)
        if wanted in ("nmk", "all"):
            yield "NMK" + _SUFFIX, _sizes(rows, parameters, title)
    if rows["arithmetic_intensity"].notna().any() and rows["tflops"].notna().any():
        yield "roofline.png", _roofline(analysis, rows)


def _metric(
    rows: pd.DataFrame, parameters: list[str], metric: str, label: str, title: str
) -> Figure:
    across = min(4, len(parameters))
    down = -(-len(parameters) // across)
    page = figure(max(6, 2.7 * across + 0.6), 2.5 * down + 0.5, title)
    for index, name in enumerate(parameters, 1):
        axes = page.add_subplot(down, across, index)
        _strip(axes, rows[name], rows[metric], logarithmic=metric != "work_imbalance")
        axes.set(xlabel=name, ylabel=label if index % across == 1 or across == 1 else "")
    return page


def _sizes(rows: pd.DataFrame, parameters: list[str], title: str) -> Figure:
    page = figure(max(6, 2.1 * len(parameters) + 0.6), 6.6, title)
    grid = page.subplots(3, len(parameters), sharey="row", sharex="col", squeeze=False)
    for line, axis in zip(grid, "nmk", strict=True):
        for axes, name in zip(line, parameters, strict=True):
            _strip(axes, rows[name], rows[f"gemm_{axis}"], logarithmic=True)
            axes.set_xlabel(name if axis == "k" else "")
            axes.set_ylabel(axis if name == parameters[0] else "")
    return page


def _strip(axes: Axes, parameter: pd.Series, values: pd.Series, *, logarithmic: bool) -> None:
    """Draws a strip plot: a column for each of a parameter's few values, with jittered points."""
    codes, levels = pd.factorize(parameter, sort=True)
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(codes))
    known = codes >= 0
    axes.scatter((codes + jitter)[known], values[known], s=9, alpha=0.5, color=BLUE, linewidths=0)
    shown = range(0, len(levels), -(-len(levels) // 6) or 1)
    axes.set_xticks(shown, [f"{float(levels[index]):g}" for index in shown])
    if logarithmic:
        log_axis(axes, "y")


def _roofline(analysis: Analysis, rows: pd.DataFrame) -> Figure:
    page = figure(7, 4.2, str(analysis.key))
    axes = page.add_subplot()
    x = rows["arithmetic_intensity"]
    axes.scatter(x, rows["tflops"], s=12, alpha=0.6, color=BLUE, linewidths=0, label="best kernels")
    bandwidth = analysis.device.memory_gb_s
    peak = analysis.device.peak(analysis.key.dtype)
    if bandwidth or peak:
        span = np.geomspace(x.min() / 1.5, x.max() * 1.5, 200)
        roof = np.minimum(span * (bandwidth or np.inf) / 1e3, peak or np.inf)
        limits = {"GB/s": bandwidth, "TFLOPS": peak}
        label = ", ".join(f"{value:,.0f} {unit}" for unit, value in limits.items() if value)
        axes.plot(span, roof, color=GREY, label=f"{analysis.device.name}: {label}")
    axes.set(xlabel=PLOTS["ai"][2], ylabel="TFLOPS")
    log_axis(axes, "x", "y")
    axes.legend(loc="lower right")
    return page
