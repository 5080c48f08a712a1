"""Rows of text, shared by the terminal, the Dagster UI and the HTML page."""

from kernel_pipeline.store.validations import Timed, Validation
from kernel_pipeline.store.versions import Version
from kernel_pipeline.text import figure, percent

Row = dict[str, str]
METHODS = {"model": "model", "fixed": "one fixed ranking", "nearest": "nearest problem"}


def span(interval: tuple[float, float] | None) -> str:
    return f"{100 * interval[0]:.1f}–{interval[1]:.1%}" if interval else "–"


def method_rows(version: Version) -> list[Row]:
    served = "fixed" if version.serves_fixed_ranking else "model"
    every = {served: version.figures, **version.baselines}
    return [
        {
            "method": METHODS[name] + (" (served)" if name == served else ""),
            "mean": percent(each.mean),
            "95% interval": span(each.interval),
            "P10": percent(each.p10),
            "worst": percent(each.worst),
            "hit rate": percent(each.hit_rate),
            **{f"best of {k}": percent(value) for k, value in each.top_k.items() if k > 1},
        }
        for name, each in every.items()
        if each
    ]


def validation_rows(validation: Validation, shared_prefix: str = "") -> list[Row]:
    def speed(side: Timed) -> str:
        return side.failure_kind or figure(side.tflops)

    return [
        {
            "problem": result.problem,
            "pick": result.pick.kernel.removeprefix(shared_prefix) or "none",
            "oracle": result.oracle.kernel.removeprefix(shared_prefix),
            "same": "yes" if result.same_kernel else "no",
            "predicted": figure(result.predicted_tflops),
            "pick TFLOPS": speed(result.pick),
            "oracle TFLOPS": speed(result.oracle),
            "efficiency": percent(result.efficiency),
            "95% interval": "" if result.same_kernel else span(result.interval),
            "grade": (result.grade or "left out") + (" (unclear)" if result.unclear else ""),
        }
        for result in validation.results
    ]
