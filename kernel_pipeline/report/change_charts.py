"""The pictures of a change in speed: old against new, and a model's nights."""

from collections.abc import Mapping
from itertools import groupby
from os.path import commonprefix

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from kernel_pipeline.report.charts import (
    BLUE,
    GREY,
    ORANGE,
    PALETTE,
    log_axis,
    new_figure,
    png,
    shortened,
)
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.timings.comparing.compare import Compared
from kernel_pipeline.workspace.speed_history import SpeedHistory

_MOST_MODELS = 6
_MOST_POINTS = 4000
_MOST_NAMED = 4
_MOST_LABELS = 6


def changes_figure(models: Mapping[str, Compared]) -> Figure:
    """Draws a row for each of the models whose best times rose most."""
    shown = [compared for compared in models.values() if compared.changes.best]
    shown = sorted(shown, key=lambda compared: -compared.best_change.mean())[:_MOST_MODELS]
    page = new_figure(9.6, 3.9 * max(len(shown), 1))
    if not shown:
        page.text(0.5, 0.5, "No problem has a time on both sides.", ha="center")
        return page
    for compared, row in zip(shown, page.subfigures(len(shown), squeeze=False)[:, 0], strict=True):
        row.suptitle(compared.changes.key)
        best, pairs = row.subplots(1, 2, width_ratios=[2, 3])
        unit = " (ms)" if compared.new.about.has_times else " (1 / TFLOPS)"
        _best_times(best, compared, unit)
        if len(compared.pairs):
            _pairs(pairs, compared, unit)
            if pairs.get_legend_handles_labels()[0]:
                row.legend(loc="outside lower center", ncols=2, fontsize=8)
        else:
            pairs.remove()
    return page


def _best_times(axes: Axes, compared: Compared, unit: str) -> None:
    old, new = (ms[:_MOST_POINTS] for ms in compared.best_ms)
    span = (min(old.min(), new.min()) / 1.3, max(old.max(), new.max()) * 1.3)
    axes.plot(span, span, color=GREY, linewidth=1)
    axes.scatter(old, new, 12, BLUE, alpha=0.7, linewidths=0)
    axes.set(
        xlim=span, ylim=span, xlabel=f"each problem's old best time{unit}", ylabel=f"new{unit}"
    )
    log_axis(axes, "x", "y")


def _pairs(axes: Axes, compared: Compared, unit: str) -> None:
    old, ratio = compared.pairs.old["latency_ms"].to_numpy(), np.exp(compared.pairs.change)
    random = np.random.default_rng(0)
    sample = random.permutation(len(old))[:_MOST_POINTS]
    axes.axhline(1, color=GREY, linewidth=1)
    axes.scatter(old[sample], ratio[sample], 8, "#aaaaaa", alpha=0.6, linewidths=0)
    named = [*compared.changes.slower, *compared.changes.faster][:_MOST_NAMED]
    for shift, colour in zip(named, PALETTE[1:], strict=False):
        kernel = compared.new.kernels.index.get_loc(shift.kernel)
        rows = np.flatnonzero(compared.pairs.kernel == kernel)[:_MOST_POINTS]
        label = shortened(shift.kernel, 64).lstrip("_")
        axes.scatter(old[rows], ratio[rows], 12, colour, linewidths=0, label=label)
        sample = np.append(sample, rows)
    low, high = min(ratio[sample].min(), 1) / 1.1, max(ratio[sample].max(), 1) * 1.1
    axes.set(xlim=(old.min() / 1.3, old.max() * 1.3), ylim=(low, high))
    axes.set(xlabel=f"each pair's old time{unit}", ylabel="new time over old")
    log_axis(axes, *(("x", "y") if high > 3 * low else "x"))


def speed_history_image(history: SpeedHistory) -> bytes:
    """Draws each night's best times, and marks where the toolchain changed."""
    page = new_figure(8.0, 3.0)  # what the UI's dialog shows whole
    axes = page.add_subplot()
    points = history.points
    ms = np.array([point.ms for point in points])
    axes.plot(ms, "o-", color=BLUE, markersize=4 if len(ms) < 100 else 2, linewidth=1)
    if slow := [place for place, point in enumerate(points) if point.is_slow]:
        axes.plot(slow, ms[slow], "o", color=ORANGE, markersize=5, label="slower past the limit")
        axes.legend(loc="lower right")
    # Several drops may have one date, so the nights are evenly spaced.
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True))
    axes.xaxis.set_major_formatter(
        lambda x, _: f"{points[int(x)].time:%Y-%m-%d}" if 0 <= x < len(points) else ""
    )
    margin = max(0.05 * ms.max(), 0.3 * np.ptp(ms))
    axes.set(ylim=(max(ms.min() - margin, 0), ms.max() + margin), ylabel="best time (ms)")
    axes.set(xlabel=f"each night, as the geometric mean of {counted(history.problems, 'problem')}")

    runs = groupby(range(len(points)), lambda place: points[place].toolchain or "")
    starts = [(next(places), name) for name, places in runs]
    same = commonprefix([name for _, name in starts if name]).rpartition(",")[0]
    for place, _ in starts[1:]:
        axes.axvline(place - 0.5, color=GREY, linewidth=1, linestyle="--")
    for order, (place, name) in enumerate(starts[-_MOST_LABELS:]):
        label = shortened(name.removeprefix(same).strip(", "), 32)
        is_late = place > 0.85 * len(points)
        axes.text(
            max(place - 0.5, 0),
            0.97 - 0.07 * (order % 2),
            f" {label} {'→ ' if is_late and label else ''}",
            transform=axes.get_xaxis_transform(),
            ha="right" if is_late else "left",
            va="top",
            fontsize=8,
        )
    return png(page)
