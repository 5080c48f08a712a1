"""The HTML report: one file that needs no network and runs no script."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from kernel_pipeline.common.text import (
    data_url,
    efficiency_text,
    figure,
    is_figure,
    milliseconds,
    percent,
)
from kernel_pipeline.report import changes, status, tables
from kernel_pipeline.report.tables import Row
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.runtime.problems import describe
from kernel_pipeline.timings.sidecar import SearchCurve
from kernel_pipeline.training.evaluation_record import Result
from kernel_pipeline.workspace.snapshot import ModelSnapshot, Snapshot
from kernel_pipeline.workspace.state import Decision
from kernel_pipeline.workspace.version import Version

_MAX_ROWS = 50
_NEWEST_NIGHTS = 7


@dataclass
class _Section:
    """One model's part of the page."""

    model: ModelSnapshot
    version: Version | None = None
    """The served version, if it is intact."""
    images: dict[str, str] = field(default_factory=dict)
    """Data URLs, by the chart's name."""
    rows: dict[str, list[Row]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    quality_remarks: list[str] = field(default_factory=list)
    validation_remarks: list[str] = field(default_factory=list)
    comparison_caveats: list[str] = field(default_factory=list)
    regressions_title: str = ""
    slowdown: changes.Section | None = None


def render_page(
    snapshot: Snapshot, charts: Mapping[str, Mapping[str, bytes]], workload_notes: Sequence[str]
) -> str:
    """Returns the HTML. `charts` has those of each intact served version, by model key."""
    return _template().render(
        written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        total_saving=_total_saving(snapshot.models),
        sections=[_section(model, charts.get(model.key, {})) for model in snapshot.models],
        notes=[*workload_notes, *status.unused_baselines(snapshot)],
        troubled_drops=[
            {"file": drop.path, "status": drop.status, "why": drop.reason}
            for drop in snapshot.drops
            if drop.status != "ingested"
        ],
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.globals |= {"changes": changes, "status": status, "tables": tables}
    environment.filters |= {
        "counted": counted,
        "efficiency": efficiency_text,
        "interval": tables.interval_text,
        "is_figure": is_figure,
        "percent": percent,
        "prose": _prose,
        "breakable": _breakable,
    }
    return environment.get_template("page.html.j2")


def _prose(message: object) -> Markup:
    """Escapes a message, and sets the commands that it quotes in backticks as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(message))))


def _breakable(name: str) -> Markup:
    """Lets a long name break between its parts, and nowhere else."""
    return Markup("<wbr>").join(re.split(r"(?<=[_,/|:])(?=.{4})", name))


def _total_saving(models: list[ModelSnapshot]) -> str | None:
    """Sums up the time saved on the workload, where it has several models of one device."""
    by_device: dict[str, list[Result]] = {}
    kinds = set()
    for model in models:
        comparison = model.served_comparison
        if not (comparison and comparison.served):
            continue
        result = comparison.of_version(model.served_number)
        if result and result.speedup:
            kind, device, _ = model.key.rsplit(".", 2)
            if (kind, device) in kinds:  # two families serve the same calls, and only one will run
                return None
            kinds.add((kind, device))
            by_device.setdefault(device, []).append(result)
    lines = []
    for device, results in by_device.items():
        saved = sum(result.saved_ms for result in results)
        baseline = sum(result.against_ms for result in results)
        if len(results) > 1:
            lines.append(
                f"On {device}, {len(results)} models together {'save' if saved >= 0 else 'lose'}"
                f" {milliseconds(abs(saved))} of the baseline's {milliseconds(baseline)}."
            )
    return " ".join(lines) or None


def _history_image(versions: list[Version]) -> bytes | None:
    if sum(bool(version.figures) for version in versions) < 2:
        return None
    from kernel_pipeline.report.charts import history_image  # a slow import

    return history_image(versions)


def _search_image(curve: SearchCurve) -> bytes:
    from kernel_pipeline.report.charts import search_image  # a slow import

    return search_image(curve)


def _section(model: ModelSnapshot, charts: Mapping[str, bytes]) -> _Section:
    section = _Section(model)
    numbers = range(1, model.state.latest + 1)[-_MAX_ROWS:]
    versions = [version for number in numbers if (version := model.version_record(number))]
    section.rows["history"] = _history_rows(model, versions)
    images = {"history": _history_image(versions), "speed": model.read_speed_image(), **charts}
    nights = changes.night_rows(model)
    notable = [
        row for row in nights[_NEWEST_NIGHTS:] if row["past the limit"].startswith("accepted")
    ]
    section.rows["nights"] = [*nights[:_NEWEST_NIGHTS], *notable][:_MAX_ROWS]
    if model.speed_history and (slowdowns := model.speed_history.slowdowns):
        assert slowdowns[-1].changes
        section.slowdown = changes.section_of(slowdowns[-1].changes)

    if (version := model.served) and not model.damage:
        section.version = version
        section.quality_remarks = model.quality.remarks()
        section.rows |= {
            "methods": tables.method_rows(version),
            "slices": tables.slice_rows(version),
            "worst": _worst_rows(model, version),
            "drops": _drop_rows(model.snapshot, version),
        }
        curves = model.snapshot.read_search_curves(version)
        searches = zip(("search", "earlier search"), curves, strict=False)
        images |= {name: _search_image(curve) for name, curve in searches}
        if model.verdict and model.verdict.problems:
            section.rows["validation"] = tables.validation_rows(model.verdict)
            section.validation_remarks = tables.validation_remarks(model.verdict)

    comparison, number = model.served_comparison, model.served_number
    if number and comparison and comparison.main and (result := comparison.of_version(number)):
        section.rows["comparison"] = tables.comparison_rows(comparison, number)
        section.rows["regressions"] = tables.regression_rows(result)
        section.regressions_title = tables.regressions_title(result)
        section.comparison_caveats = tables.caveats(comparison.main)
        images["comparison"] = model.read_comparison_image()

    shown_below = {*section.quality_remarks, *section.validation_remarks}
    section.notes = [
        note.text for note in status.model_notes(model) if note.text not in shown_below
    ]
    section.images = {name: data_url(image) for name, image in images.items() if image}
    return section


def _last_decisions(decisions: Sequence[Decision]) -> dict[int | None, str]:
    """Says what last became of each version. A rollback's reason is about the one that it ended."""
    texts: dict[int | None, str] = {}
    served = None
    for decision in decisions:
        if decision.action == "rolled back":
            texts[served] = f"taken out by a rollback: {decision.reason}"
            texts[decision.version] = f"back in service, in place of version {served}"
        else:
            texts[decision.version] = f"{decision.action}: {decision.reason}"
        if decision.action in ("promoted", "rolled back"):
            served = decision.version
    return texts


def _history_rows(model: ModelSnapshot, versions: list[Version]) -> list[Row]:
    last_decisions = _last_decisions(model.state.decisions)
    in_service = " (in service, pinned)" if model.state.pinned else " (in service)"
    rows = []
    for version in reversed(versions):
        number = version.number
        verdict = model.verdict_on(number)
        on_hardware = efficiency_text(verdict.efficiency_mean, verdict.partial) if verdict else "–"
        rows.append(
            {
                "version": f"{number}{in_service if number == model.served_number else ''}",
                "trained": f"{version.created_at:%Y-%m-%d %H:%M}",
                "problems": f"{version.problems:,}",
                "mean": tables.held_out_efficiency(version, "mean"),
                "P10": tables.held_out_efficiency(version, "p10"),
                "on hardware": on_hardware,
                **tables.version_cells(model.comparison, number),
                "decision": last_decisions.get(number, "none is on record"),
            }
        )
    return rows


def _worst_rows(model: ModelSnapshot, version: Version) -> list[Row]:
    trained, out_of_fold = model.read_held_out_picks(version)
    picks = out_of_fold.picks
    worst = picks[picks["best_of_1"] < 1].nsmallest(10, "best_of_1") if len(picks) else picks
    names = trained.kernels.names
    return [
        {
            "problem": describe(out_of_fold.problems.loc[row.Index].to_dict(), trained.features.op),
            "efficiency": efficiency_text(row.best_of_1, version.at_most),
            "pick": names[row.pick_1] if row.pick_1 >= 0 else "none",
            "oracle": names[row.oracle],
            "pick (µs)": figure(1e3 * row.pick_ms) if row.best_of_1 else "cannot run",
            "oracle (µs)": figure(1e3 * row.oracle_ms),
        }
        for row in worst.itertuples()
    ]


def _drop_rows(snapshot: Snapshot, version: Version) -> list[Row]:
    rows = []
    for drop in reversed(version.drops[-_MAX_ROWS:]):
        summary = snapshot.read_drop_summary(drop.id)
        failures = summary.failures if summary else {}
        causes = [f"{count:,} × {cause}" for cause, count in failures.items()][:3]
        rows.append(
            {
                "file": drop.name,
                "measured": f"{drop.time:%Y-%m-%d %H:%M}",
                "toolchain": drop.toolchain or "–",
                "valid rows": f"{drop.valid_rows:,}",
                "not valid": "; ".join(causes) or "none",
            }
        )
    return rows
