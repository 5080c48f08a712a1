"""What the UI shows of a version and of a validation. Numbers at the top plot over time."""

from typing import Any

from kernel_pipeline.common.text import percent
from kernel_pipeline.data.versions import Version
from kernel_pipeline.defs.metadata import bullets, images, table
from kernel_pipeline.pipeline.validation.dispatch import Validated
from kernel_pipeline.report.tables import method_rows, slice_rows, span, validation_rows
from kernel_pipeline.store.damage import damage_of
from kernel_pipeline.store.workspace import Workspace


def of_version(workspace: Workspace, version: Version) -> dict[str, Any]:
    from kernel_pipeline.report.charts import Charts

    shown: dict[str, Any] = {"version": version.number}
    if caveat := version.caveat():
        shown["caveat"] = caveat
    if damage := damage_of(workspace, version.key, version.number):
        return shown | {"damage": damage}
    if figures := version.figures:
        shown |= {
            "partial": version.partial,
            "held-out picks with a timing": percent(version.picks_timed),
            "efficiency, mean (%)": round(100 * figures.mean, 2),
            "efficiency, P10 (%)": round(100 * figures.p10, 2),
            "held-out problems": figures.problems + figures.unscored,
            "candidates a problem": figures.candidates,
            "beside the baselines": table(method_rows(version)),
            "by size": table(slice_rows(version)),
        }
        charts = Charts(workspace, version)
        shown |= images(
            "plots", {name: charts.image(name) for name in ("distribution", "weakness")}
        )
    return shown | {"notes": bullets(version.notes)}


def of_validation(done: Validated) -> dict[str, Any]:
    validation = done.validation
    shown: dict[str, Any] = {"verdict": validation.summary(), "version": validation.version}
    if validation.efficiency_mean is not None:
        shown |= {
            "efficiency on hardware (%)": round(100 * validation.efficiency_mean, 2),
            "95% interval": span(validation.interval),
            "noise floor (%)": round(100 * (validation.noise_floor or 0), 2),
            "problems": table(validation_rows(validation)),
            "remarks": bullets(validation.remarks()),
            "method": bullets(validation.conditions()),
        }
    return shown | {"verdict that stands": done.standing.summary()}
