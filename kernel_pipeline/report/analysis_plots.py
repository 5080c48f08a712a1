"""The analysis plots. The first four have the file names of rocMLIR's script."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kernel_pipeline.report.analysis_metrics import Analysis
from kernel_pipeline.report.charts import BLUE, GREY, log_axis, new_figure, png

_METRIC_PLOTS = {
    "ai": ("ArithmeticIntensity", "arithmetic_intensity", "arithmetic intensity (FLOPs a byte)"),
    "oc": ("Occupancy", "occupancy", "occupancy (waves a SIMD)"),
    "wi": ("WorkImbalance", "work_imbalance", "idle share of the last round"),
}
_SUFFIX = "_vs_perfconfig_params.png"
_MAX_POINTS = 3000
_MAX_PARAMETERS = 8


def draw_plots(analysis: Analysis, wanted: str) -> dict[str, bytes]:
    """Draws the roofline and the `wanted` plot, or "all", by file name. Empty ones are left out."""
    return {name: png(page) for name, page in _plots(analysis, wanted)}


def _plots(analysis: Analysis, wanted: str) -> Iterator[tuple[str, Figure]]:
    rows = analysis.rows.sample(min(len(analysis.rows), _MAX_POINTS), random_state=0)
    tiles = [name for name in ("tile_m", "tile_n") if name in rows]
    parameters = analysis.parameters[:_MAX_PARAMETERS] or tiles
    title = str(analysis.key)
    if parameters and "gemm_m" in rows:
        for name, (stem, metric, label) in _METRIC_PLOTS.items():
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
    lines = [parameters[start : start + across] for start in range(0, len(parameters), across)]
    page, bands = _bands(2.7 * across, len(lines), title)
    for axes, names in zip(bands, lines, strict=True):
        _strips(axes, rows[names], rows[metric], across)
        axes.set_ylabel(label)
        if metric != "work_imbalance":
            log_axis(axes, "y")
    return page


def _sizes(rows: pd.DataFrame, parameters: list[str], title: str) -> Figure:
    page, bands = _bands(2.1 * len(parameters), 3, title)
    for axes, axis in zip(bands, "nmk", strict=True):
        _strips(axes, rows[parameters], rows[f"gemm_{axis}"], len(parameters))
        axes.set_ylabel(axis)
        log_axis(axes, "y")
    return page


def _bands(width: float, count: int, title: str) -> tuple[Figure, list[Axes]]:
    """Returns a page of axes, one above the other. Fitting its margins would double the time."""
    width = max(6, width + 0.9)
    height = 2.7 * count + 0.4
    page = new_figure(width, height)
    page.set_layout_engine(None)
    page.suptitle(title, y=1 - 0.1 / height)
    places = ((2.7 * above + 0.55) / height for above in reversed(range(count)))
    return page, [page.add_axes((0.8 / width, y, 1 - 0.9 / width, 2.1 / height)) for y in places]


def _strips(axes: Axes, parameters: pd.DataFrame, values: pd.Series, across: int) -> None:
    """Draws a strip plot for each parameter: a column of jittered points for each of its values.

    They share one set of axes, and have text for ticks, since both are slow to make.
    """
    below: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "ha": "center", "va": "top"}
    for place, (name, parameter) in enumerate(parameters.items()):
        codes, levels = pd.factorize(parameter, sort=True)
        step = 0.9 / max(len(levels), 1)
        centres = place + 0.05 + step * (np.arange(len(levels)) + 0.5)
        known = codes >= 0
        x = centres[codes[known]] + step * np.random.default_rng(0).uniform(
            -0.25, 0.25, known.sum()
        )
        axes.plot(x, values[known], "o", markersize=3, markeredgewidth=0, alpha=0.5, color=BLUE)
        for index in range(0, len(levels), -(-len(levels) // 6) or 1):
            axes.text(centres[index], -0.03, f"{float(levels[index]):g}", **below)
        axes.text(place + 0.5, -0.13, str(name), **below)
        axes.axvline(place, color=GREY, linewidth=0.8)
    axes.set(xlim=(0, across), xticks=[])


def _roofline(analysis: Analysis, rows: pd.DataFrame) -> Figure:
    page = new_figure(7, 4.2, str(analysis.key))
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
    axes.set(xlabel=_METRIC_PLOTS["ai"][2], ylabel="TFLOPS")
    log_axis(axes, "x", "y")
    axes.legend(loc="lower right")
    return page
