"""One look for every plot. No window is opened, and no text is taken for a formula."""

import base64
import io
import warnings

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

BLUE = "#0072b2"
ORANGE = "#d55e00"
GREEN = "#009e73"
GREY = "#777777"
PALETTE = (BLUE, ORANGE, GREEN, "#cc79a7", "#e69f00", "#56b4e9", "#000000")

matplotlib.rc("font", size=9)
matplotlib.rc("text", parse_math=False)
matplotlib.rc("axes", grid=True, axisbelow=True)
matplotlib.rc("axes.spines", top=False, right=False)
matplotlib.rc("grid", alpha=0.25)
matplotlib.rc("legend", frameon=False)


def figure(width: float, height: float, title: str = "") -> Figure:
    page = Figure((width, height), dpi=120, layout="constrained")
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
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        page.savefig(image, format="png")
    return image.getvalue()


def data_url(image: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(image).decode()}"


def _short(value: float) -> str:
    for size, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"
