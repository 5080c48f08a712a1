"""The HTML report: one file that needs no network and runs no script."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from kernel_pipeline.common.files import write_text
from kernel_pipeline.common.text import (
    counted,
    efficiency_text,
    figure,
    is_figure,
    milliseconds,
    percent,
)
from kernel_pipeline.pipeline.status import report_path
from kernel_pipeline.report import tables
from kernel_pipeline.report import tables as evaluations
from kernel_pipeline.report.charts import Charts, data_url, history_image
from kernel_pipeline.report.tables import Row
from kernel_pipeline.runtime.errors import Damaged
from kernel_pipeline.runtime.problems import describe
from kernel_pipeline.timings.training_set import Quality
from kernel_pipeline.training.evaluation_record import Result
from kernel_pipeline.workspace.comparisons import comparison_path, read_comparison
from kernel_pipeline.workspace.normalized import summary_of
from kernel_pipeline.workspace.records import read_record
from kernel_pipeline.workspace.registry import read_entry
from kernel_pipeline.workspace.reports import report_stamp
from kernel_pipeline.workspace.status import ModelStatus, read_status, verdict_on
from kernel_pipeline.workspace.validation_record import Validation
from kernel_pipeline.workspace.version_record import Version
from kernel_pipeline.workspace.versions import read_version, version_folder
from kernel_pipeline.workspace.workspace import Workspace

_CHARTS = ("distribution", "top_k", "weakness", "winners", "importance")
_LISTED = 50


@dataclass
class Section:
    status: ModelStatus
    version: Version | None = None
    validation: Validation | None = None
    images: dict[str, str] = field(default_factory=dict)
    rows: dict[str, list[Row]] = field(default_factory=dict)
    quality: list[str] = field(default_factory=list)
    headlines: list[str] = field(default_factory=list)
    """On the workload, and against the baseline."""
    caveats: list[str] = field(default_factory=list)
    regressions_title: str = ""


def write_report(workspace: Workspace, unserved: list[str]) -> Path:
    """Writes the page. `unserved` tells what is amiss with the workload."""
    with workspace.lock("report"):
        stamp = report_stamp(workspace)
        status = read_status(workspace)
        troubled = [drop for drop in status.drops if drop.status != "ingested"]
        page = _template().render(
            stamp=stamp,
            written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
            saved=_saved(status.models),
            sections=[_section(workspace, model) for model in status.models],
            unserved=[*unserved, *status.notes],
            troubled=[{"file": d.path, "status": d.status, "why": d.reason} for d in troubled],
        )
        write_text(report_path(workspace), page)
    return report_path(workspace)


def _template() -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters |= {"percent": percent, "is_figure": is_figure, "counted": counted}
    templates.filters |= {"efficiency": efficiency_text}
    templates.filters |= {"span": tables.span, "limits": tables.limits_of, "prose": _prose}
    return templates.get_template("page.html.j2")


def _prose(message: object) -> Markup:
    """Escapes a message, and sets the commands that it quotes in backticks as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(message))))


def _saved(models: list[ModelStatus]) -> str | None:
    """Sums up the time saved on the workload, where it has several models of one device."""
    by_device: dict[str, list[Result]] = {}
    kinds = set()
    for model in models:
        comparison = model.comparison
        own = comparison.of_version(model.version) if comparison and comparison.served else None
        if own and own.speedup:
            kind, device, _ = model.key.rsplit(".", 2)
            if (kind, device) in kinds:  # two families serve the same calls, and only one will run
                return None
            kinds.add((kind, device))
            by_device.setdefault(device, []).append(own)
    lines = []
    for device, results in by_device.items():
        saved = sum(each.saved_ms for each in results)
        whole = sum(each.against_ms for each in results)
        if len(results) > 1:
            lines.append(
                f"On {device}, {len(results)} models together {'save' if saved >= 0 else 'lose'}"
                f" {milliseconds(abs(saved))} of the baseline's {milliseconds(whole)}."
            )
    return " ".join(lines) or None


def _section(workspace: Workspace, model: ModelStatus) -> Section:
    entry = read_entry(workspace, model.key)
    validation = verdict_on(workspace, model.key, model.version) if model.version else None
    section = Section(model, validation=validation)
    versions = []
    for number in range(max(1, entry.latest - _LISTED + 1), entry.latest + 1):
        with suppress(Damaged):
            versions.append(read_version(workspace, model.key, number))
    last_word = {each.version: f"{each.action}: {each.reason}" for each in entry.decisions}
    comparison = read_comparison(workspace, entry)
    section.rows["history"] = [
        _history_row(workspace, v, model)
        | evaluations.version_cells(comparison, v.number)
        | {"decision": last_word.get(v.number, "none is on record")}
        for v in reversed(versions)
    ]
    images = {"history": history_image(versions)}
    if model.version and not model.damage:
        version = section.version = read_version(workspace, model.key, model.version)
        charts = Charts(workspace, version)
        images |= {name: charts.image(name) for name in _CHARTS}
        folder = version_folder(workspace, model.key, model.version)
        section.quality = read_record(Quality, folder / "quality.json").remarks()
        section.rows |= {
            "methods": tables.method_rows(version),
            "slices": tables.slice_rows(version),
            "worst": _worst_rows(charts, version),
            "validation": tables.validation_rows(validation) if validation else [],
            "drops": _drop_rows(workspace, version),
        }
    section.headlines = evaluations.headlines(model)
    own = model.comparison and model.comparison.of_version(model.version)
    if model.comparison and model.comparison.main and own:
        section.rows["comparison"] = evaluations.comparison_rows(model.comparison, model.version)
        section.rows["regressions"] = evaluations.regression_rows(own)
        section.regressions_title = evaluations.regressions_title(own)
        section.caveats = evaluations.caveats(model.comparison.main)
        with suppress(FileNotFoundError):
            images["comparison"] = comparison_path(workspace, model.key, ".png").read_bytes()
    section.images = {name: data_url(image) for name, image in images.items() if image}
    return section


def _history_row(workspace: Workspace, version: Version, model: ModelStatus) -> Row:
    figures = version.figures
    validation = verdict_on(workspace, version.key, version.number)
    on_hardware = validation and efficiency_text(validation.efficiency_mean, validation.partial)
    return {
        "version": f"{version.number}{' (in service)' if version.number == model.version else ''}",
        "trained": f"{version.created_at:%Y-%m-%d %H:%M}",
        "problems": f"{version.problems:,}",
        "mean": efficiency_text(figures.mean if figures else None, version.at_most),
        "P10": efficiency_text(figures.p10 if figures else None, version.at_most),
        "on hardware": on_hardware or "–",
    }


def _worst_rows(charts: Charts, version: Version) -> list[Row]:
    picks = charts.out_of_fold.picks
    worst = picks[picks["best_of_1"] < 1].nsmallest(10, "best_of_1") if len(picks) else picks
    names = charts.model.kernels.names
    op = charts.model.features.op
    return [
        {
            "problem": describe(charts.out_of_fold.problems.loc[row.Index].to_dict(), op),
            "efficiency": efficiency_text(row.best_of_1, version.at_most),
            "pick": names[row.pick_1] if row.pick_1 >= 0 else "none",
            "oracle": names[row.oracle],
            "pick (µs)": figure(1e3 * row.pick_ms) if row.best_of_1 else "cannot run",
            "oracle (µs)": figure(1e3 * row.oracle_ms),
        }
        for row in worst.itertuples()
    ]


def _drop_rows(workspace: Workspace, version: Version) -> list[Row]:
    rows = []
    for drop in version.drops[: -_LISTED - 1 : -1]:
        summary = summary_of(workspace, drop.id)
        failures = summary.failures if summary else {}
        faults = [f"{count:,} × {cause}" for cause, count in failures.items()][:3]
        rows.append(
            {
                "file": drop.name,
                "measured": f"{drop.time:%Y-%m-%d %H:%M}",
                "toolchain": drop.toolchain or "–",
                "valid rows": f"{drop.valid_rows:,}",
                "not valid": "; ".join(faults) or "none",
            }
        )
    return rows
