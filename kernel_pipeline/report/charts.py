"""The charts of versions and evaluations, as PNG, and the style that every plot shares.

No window is opened, and no text is taken for a formula.
"""

import io
import os
import warnings
from typing import TYPE_CHECKING

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter
from PIL import Image, PngImagePlugin

from kernel_pipeline.common.text import figure
from kernel_pipeline.report.tables import METHODS
from kernel_pipeline.runtime.model import Model
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.timings.frames import columns_of
from kernel_pipeline.timings.sidecar import SearchCurve
from kernel_pipeline.training.evaluation_record import BASELINE, ORACLE, EvaluationRecord
from kernel_pipeline.workspace.version import Version

if TYPE_CHECKING:
    from kernel_pipeline.workspace.snapshot import HeldOutPicks

BLUE = "#0072b2"
ORANGE = "#d55e00"
GREEN = "#009e73"
GREY = "#777777"
PALETTE = (BLUE, ORANGE, GREEN, "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_METHOD_COLOURS = {"model": BLUE, "fixed": GREY, "nearest": ORANGE}
_MAX_POINTS = 4000

matplotlib.rc("font", size=9)
matplotlib.rc("text", parse_math=False, hinting="no_hinting")
matplotlib.rc("axes", grid=True, axisbelow=True)
matplotlib.rc("axes.spines", top=False, right=False)
matplotlib.rc("grid", alpha=0.25)
matplotlib.rc("legend", frameon=False)


def version_charts(version: Version, held_out: "HeldOutPicks") -> dict[str, bytes]:
    """Draws a version's charts, by name. A chart with nothing to show is left out."""
    pages = {"importance": _importance(held_out.model)}
    if version.figures:
        pages |= {
            "distribution": _distribution(held_out.out_of_fold.picks),
            "top_k": _top_k(version),
            "weakness": _weakness(held_out),
            "winners": _winners(held_out),
        }
    return {name: png(page) for name, page in pages.items() if page}


def held_out_figure(held_out: "HeldOutPicks", title: str) -> Figure:
    """Draws how well a version picks, and where it is weak."""
    page = new_figure(9.6, 3.6, title)
    left, right = page.subplots(1, 2)
    _draw_distribution(left, held_out.out_of_fold.picks)
    _draw_weakness(page, right, held_out)
    return page


def _distribution(picks: pd.DataFrame) -> Figure:
    page, axes = _canvas()
    _draw_distribution(axes, picks)
    return page


def _draw_distribution(axes: Axes, picks: pd.DataFrame) -> None:
    for name, colour in _METHOD_COLOURS.items():
        shares = np.linspace(0, 1, 400)
        if len(scored := picks[f"efficiency_{name}"].dropna()):
            curve = np.quantile(scored, shares, method="lower")
            axes.plot(shares, curve, color=colour, label=METHODS[name])
    axes.set(xlabel="held-out problems, worst first", xlim=(0, 1))
    axes.set(ylabel="efficiency of the first pick")
    _percent(axes, "x", "y")
    axes.legend(loc="lower right")


def _top_k(version: Version) -> Figure:
    page, axes = _canvas()
    for name, figures in version.by_method().items():
        counts, means = zip(*figures.top_k.items(), strict=True)
        axes.plot(counts, means, "o-", color=_METHOD_COLOURS.get(name, GREEN), label=METHODS[name])
    axes.set(xlabel="kernels timed, in the order ranked", xticks=[1, 3, 5, 10])
    axes.set(ylabel="mean efficiency of the best of them")
    _percent(axes, "y")
    axes.legend(loc="lower right")
    return page


def _weakness(held_out: "HeldOutPicks") -> Figure:
    page, axes = _canvas()
    _draw_weakness(page, axes, held_out)
    return page


def _draw_weakness(page: Figure, axes: Axes, held_out: "HeldOutPicks") -> None:
    picks = _sample(held_out.out_of_fold.picks).sort_values("best_of_1", ascending=False)
    sizes = 12 + 250 * np.minimum(1 - picks["best_of_1"], 0.2)
    x, y = _position(axes, held_out, picks)
    dots = axes.scatter(x, y, sizes, picks["best_of_1"], cmap="YlOrRd_r", vmin=0.8, vmax=1)
    dots.set(edgecolor="#999999", linewidth=0.3)
    bar = page.colorbar(dots, format=PercentFormatter(1, 0), label="efficiency", extend="min")
    bar.set_ticks([0.8, 0.85, 0.9, 0.95, 1])


def _winners(held_out: "HeldOutPicks") -> Figure:
    page, axes = _canvas(4.3)
    picks = _sample(held_out.out_of_fold.picks)
    names = pd.Index(held_out.model.kernels.names)
    x, y = _position(axes, held_out, picks)
    counts = picks["oracle"].value_counts().head(len(PALETTE))
    shared = "".join(os.path.commonprefix(list(names)).rpartition("_")[:2])
    if (rest := ~picks["oracle"].isin(counts.index).to_numpy()).any():
        label = f"others ({rest.mean():.0%})"
        axes.scatter(x[rest], y[rest], s=8, color="#cccccc", linewidths=0, label=label)
    labels = [
        shortened(names[kernel].removeprefix(shared)) + f" ({count / len(picks):.0%})"
        for kernel, count in counts.items()
    ]
    for kernel, label, colour in zip(counts.index, labels, PALETTE, strict=False):
        wins = (picks["oracle"] == kernel).to_numpy()
        axes.scatter(x[wins], y[wins], s=14, color=colour, linewidths=0, label=label.lstrip("_"))
    columns = 1 if max(map(len, labels)) > 36 else 2
    page.legend(loc="outside lower center", ncols=columns, fontsize=8)
    return page


def _importance(model: Model) -> Figure | None:
    weights = model.predictor.importance()
    if weights is None or not weights.any():
        return None
    gains = pd.Series(weights / weights.sum(), model.features.names.all())
    top = gains[gains > 0].nlargest(14)[::-1]
    labels = [shortened(name.replace("_", " "), 32) for name in top.index]
    page, axes = _canvas(4.3)
    axes.barh(range(len(top)), top, color=BLUE, tick_label=labels)
    axes.set(xlabel="share of the trees' gain")
    axes.grid(axis="y", visible=False)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))  # long labels narrow it
    _percent(axes, "x")
    return page


def _sample(picks: pd.DataFrame) -> pd.DataFrame:
    """Takes the first problems in the order of their hashes, which are a fair sample."""
    return picks.dropna(subset="best_of_1").head(_MAX_POINTS)


def _position(
    axes: Axes, held_out: "HeldOutPicks", picks: pd.DataFrame
) -> tuple[np.ndarray, np.ndarray]:
    """Sets the axes and places each problem: as a GEMM, or by its two most varied fields."""
    features = held_out.model.features
    fields = columns_of(held_out.out_of_fold.problems.loc[picks.index], features.text_columns)
    if view := features.problems(fields).view:
        outputs = view.batch * view.m * view.n
        spans = {"outputs (m × n × batch)": outputs, "reduction length (k)": view.k}
    else:
        sizes = {
            name: column
            for name, column in fields.items()
            if column.dtype != object and (column > 0).all()
        }
        spans = dict(sorted(sizes.items(), key=lambda item: -len(np.unique(item[1])))[:2])
        spans["the oracle's time (ms)"] = picks["oracle_ms"].to_numpy()
        spans["problem"] = np.arange(len(picks)) + 1.0
    (x_label, x), (y_label, y) = list(spans.items())[:2]
    axes.set(xlabel=shortened(x_label), xlim=(x.min() / 1.5, x.max() * 1.5))
    axes.set(ylabel=shortened(y_label), ylim=(y.min() / 1.5, y.max() * 1.5))
    log_axis(axes, "x", "y")
    return x, y


def history_image(versions: list[Version]) -> bytes:
    scored = {version.number: version.figures for version in versions if version.figures}
    page, axes = _canvas()
    axes.plot(
        list(scored), [figures.mean for figures in scored.values()], "o-", color=BLUE, label="mean"
    )
    axes.plot(
        list(scored), [figures.p10 for figures in scored.values()], "o-", color=ORANGE, label="P10"
    )
    axes.set(xlabel="version", ylabel="held-out efficiency")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _percent(axes, "y")
    axes.legend()
    return png(page)


def search_image(curve: SearchCurve) -> bytes:
    page, axes = _canvas()
    axes.step(curve.builds, curve.ms, "o-", where="post", color=BLUE, markersize=3)
    axes.set(xlabel="configurations built", ylabel=f"{shortened(curve.measure, 40)} (ms)")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.ticklabel_format(axis="y", useOffset=False)
    # The first few builds may be many times slower, and would flatten the rest.
    if max(curve.ms) > 2 * min(curve.ms):
        axes.set_ylim(0.95 * min(curve.ms), 2 * min(curve.ms))
    return png(page)


def evaluation_figure(evaluation: EvaluationRecord, table: pd.DataFrame) -> Figure:
    """Draws the total times, and where each problem gains or loses. `table` has a row a problem."""
    page = new_figure(9.6, 3.6)
    totals, problems = page.subplots(1, 2, width_ratios=[2, 3])
    names = [result.name for result in evaluation.results]
    colours = {name: PALETTE[place % len(PALETTE)] for place, name in enumerate(names)}
    colours |= {BASELINE: GREY, ORACLE: "#cccccc"}
    _totals(totals, table, [*names, ORACLE], colours)
    against = BASELINE if BASELINE in names else names[0] if len(names) > 1 else ORACLE
    _problems(problems, table, [name for name in names if name != against], against, colours)
    return page


def _totals(axes: Axes, table: pd.DataFrame, names: list[str], colours: dict[str, str]) -> None:
    times = table[[f"{name} ms" for name in names]].to_numpy(float)
    common = np.isfinite(times).all(axis=1)
    totals = table["weight"].to_numpy()[common] @ times[common]
    bars = axes.barh(names, totals, color=[colours[name] for name in names])
    axes.bar_label(bars, [figure(total) for total in totals], padding=3)
    which = "" if common.all() else " on which all have a time"
    axes.set(xlabel=f"total ms, over {counted(int(common.sum()), 'problem')}{which}")
    axes.margins(x=0.18)
    axes.invert_yaxis()
    axes.grid(axis="y", visible=False)


def _problems(
    axes: Axes, table: pd.DataFrame, names: list[str], against: str, colours: dict[str, str]
) -> None:
    cost = (table["weight"] * table[f"{against} ms"]).replace([0, np.inf], np.nan).dropna()
    cost = cost.nlargest(_MAX_POINTS)
    axes.axhline(1, color=GREY, linewidth=1)
    speedups = {
        name: (table[f"{against} ms"] / table[f"{name} ms"])[cost.index].dropna() for name in names
    }
    ratios = np.concatenate([[1.0], *(values[values > 0] for values in speedups.values())])
    low, high = ratios.min() / 1.15, ratios.max() * 1.15
    for name, ratio in speedups.items():
        runs, fails = ratio.index[ratio > 0], ratio.index[ratio == 0]
        axes.scatter(
            cost[runs], ratio[runs], 14, colours[name], alpha=0.7, linewidths=0, label=name
        )
        if len(fails):
            floor = np.full(len(fails), low * 1.05)
            axes.scatter(cost[fails], floor, 30, colours[name], marker="x", label=f"{name} fails")
    axes.set(xlabel=f"each problem's weighted time with {against} (ms)", ylim=(low, high))
    axes.set(ylabel=f"speed-up over {against}")
    if len(cost):
        axes.set(xlim=(cost.min() / 1.5, cost.max() * 1.5))
        log_axis(axes, "x", "y")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4)


class _Page(Figure):
    """A notebook draws a figure that pyplot did not make only if it can draw itself."""

    def _repr_png_(self) -> bytes:
        return png(self)


def new_figure(width: float, height: float, title: str = "") -> Figure:
    page = _Page((width, height), dpi=120, layout="constrained")
    if title:
        page.suptitle(title)
    return page


def log_axis(axes: Axes, *which: str) -> None:
    for name in which:
        axes.set(**{f"{name}scale": "log"})
        axis = getattr(axes, f"{name}axis")
        low, high = sorted(axis.get_view_interval())
        steps = (1,) if high > 100 * low else (1, 2, 5) if high > 4 * low else range(1, 10)
        axis.set_major_locator(LogLocator(subs=steps))
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(FuncFormatter(lambda value, _: _short(value)))


def png(page: Figure) -> bytes:
    """Draws a page in 256 colours, which halves both its size and the time to save it."""
    canvas = FigureCanvasAgg(page)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas.draw()  # `savefig` would draw it twice, first for the layout
    picture = Image.fromarray(np.asarray(canvas.buffer_rgba())).quantize()
    info = PngImagePlugin.PngInfo()
    info.add_text("Software", "kernel-pipeline")
    content = io.BytesIO()
    picture.save(content, "png", pnginfo=info, compress_level=2)
    return content.getvalue()


def _canvas(height: float = 3.3) -> tuple[Figure, Axes]:
    page = new_figure(5.2, height)
    return page, page.add_subplot()


def _percent(axes: Axes, *which: str) -> None:
    for name in which:
        getattr(axes, f"{name}axis").set_major_formatter(PercentFormatter(1))


def _short(value: float) -> str:
    for size, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def shortened(text: str, max_length: int = 70) -> str:
    text = " ".join(text.split())
    return (
        text
        if len(text) <= max_length
        else f"{text[: max_length // 2 - 1]}…{text[-max_length // 2 :]}"
    )
