"""The picture of an evaluation: the total times, and where each problem gains or loses."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from kernel_pipeline.common.text import counted
from kernel_pipeline.common.text import figure as as_figure
from kernel_pipeline.report.analysis.drawing import GREY, PALETTE, figure, log_axis, png
from kernel_pipeline.training.evaluation_record import BASELINE, ORACLE, Evaluation

_MAX_POINTS = 4000


def evaluation_image(evaluation: Evaluation, table: pd.DataFrame) -> bytes:
    """Draws it from the table of each problem's picks."""
    page = figure(9.6, 3.6)
    totals, problems = page.subplots(1, 2, width_ratios=[2, 3])
    names = [each.name for each in evaluation.results]
    colours = {name: PALETTE[place % len(PALETTE)] for place, name in enumerate(names)}
    colours |= {BASELINE: GREY, ORACLE: "#cccccc"}
    _totals(totals, table, [*names, ORACLE], colours)
    against = BASELINE if BASELINE in names else names[0] if len(names) > 1 else ORACLE
    _problems(problems, table, [name for name in names if name != against], against, colours)
    return png(page)


def _totals(axes: Axes, table: pd.DataFrame, names: list[str], colours: dict[str, str]) -> None:
    times = table[[f"{name} ms" for name in names]].to_numpy(float)
    common = np.isfinite(times).all(axis=1)
    totals = table["weight"].to_numpy()[common] @ times[common]
    bars = axes.barh(names, totals, color=[colours[name] for name in names])
    axes.bar_label(bars, [as_figure(total) for total in totals], padding=3)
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
    shown = {n: (table[f"{against} ms"] / table[f"{n} ms"])[cost.index].dropna() for n in names}
    ratios = np.concatenate([[1.0], *(each[each > 0] for each in shown.values())])
    low, high = ratios.min() / 1.15, ratios.max() * 1.15
    for name, ratio in shown.items():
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
