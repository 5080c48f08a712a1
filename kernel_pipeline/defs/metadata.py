"""What the UI shows of each asset, as Dagster metadata. Numbers at the top level plot over time."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import dagster as dg

from kernel_pipeline.common.text import data_url, efficiency_text, exact_percent, percent
from kernel_pipeline.defs.project import Project
from kernel_pipeline.defs.wording import in_ui_terms
from kernel_pipeline.pipeline.status import REPORT_ADDRESS, cached_charts, report_entry, report_path
from kernel_pipeline.pipeline.training_inputs import TrainingInputs, training_set
from kernel_pipeline.pipeline.workload import workload_shares
from kernel_pipeline.report import changes, status, tables
from kernel_pipeline.report.findings import sets_valid
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.timings.drop_ref import DropRef
from kernel_pipeline.workspace.ledger import IngestResult, Ledger
from kernel_pipeline.workspace.snapshot import ModelSnapshot, Snapshot
from kernel_pipeline.workspace.validation_record import Validation
from kernel_pipeline.workspace.version import Version
from kernel_pipeline.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kernel_pipeline.report.analysis_metrics import Analysis

DATA_VERSION = "dagster/data_version"
UNFED = "no file in the inbox feeds this model, or none that is outside quarantine"
UNSERVED = "no version is in service"
Metadata = dict[str, Any]
_MAX_ROWS = 200
_DETAILED_FILES = 20
_PLOTS = ("roofline.png", "Occupancy_vs_perfconfig_params.png")
_INLINE_MARKDOWN = 1000  # Dagster draws a shorter text in place
_MARKDOWN = re.compile(r"[\\\[\]<*~&|]|(?<!\w)_|_(?!\w)")
_LINKED_ASSETS = {
    "training_set": "Training set",
    "hardware_validation": "On hardware",
    "exports": "Exports",
}
_OVERVIEW_LINE = (
    "{model} version {version}. Held out: {held out}. On hardware: {on hardware}."
    " Ship? {ship?}. {why}"
)


@dataclass(frozen=True)
class View:
    """An asset's metadata, which is built only if it is to be shown."""

    data_version: str
    """Changes whenever the metadata would."""
    metadata: Callable[[], Metadata]

    def result(self) -> dg.MaterializeResult:
        version = dg.DataVersion(self.data_version)
        return dg.MaterializeResult(metadata=self.metadata(), data_version=version)

    def event(self, asset: dg.AssetKey, partition: str | None = None) -> dg.AssetMaterialization:
        """Returns the event for a change that was made outside the asset's step."""
        tags = {DATA_VERSION: self.data_version}
        return dg.AssetMaterialization(
            asset, metadata=self.metadata(), partition=partition, tags=tags
        )


def empty_view(label: str, reason: str) -> View:
    return View("none", lambda: {label: reason})


def inbox_metadata(workspace: Workspace, changed: Sequence[str]) -> Metadata:
    return {
        "path": dg.MetadataValue.path(workspace.inbox),
        "new or changed": len(changed),
        "which": bullets("file", changed),
    }


def batch_metadata(
    workspace: Workspace, ledger: Ledger, drops: Mapping[str, IngestResult], refused: list[str]
) -> Metadata:
    summaries = {
        result.name: summary
        for drop, result in drops.items()
        if result.status == "ingested" and (summary := workspace.drops.stored_summary(drop))
    }
    warnings = [
        f"{name}: {warning}" for name, summary in summaries.items() for warning in summary.warnings
    ]
    return {
        "dagster/row_count": sum(summary.rows for summary in summaries.values()),
        "valid rows": sum(summary.valid_rows for summary in summaries.values()),
        "rows changed by the pad fix-up": sum(
            summary.pad_fixup_rows for summary in summaries.values()
        ),
        "files in the inbox": len(ledger.files.keys() | ledger.unread.keys()),
        "drops": table(
            {
                "file": name,
                "format": summary.format,
                "rows": f"{summary.rows:,}",
                "valid": f"{summary.valid_rows:,}",
                "problems": f"{summary.problems:,}",
                "kernels": f"{summary.kernels:,}",
            }
            for name, summary in summaries.items()
        ),
        "refused": bullets("file and cause", refused),
        "warnings": bullets("warning", warnings),
        "summaries": table(
            {"file": "" if number else name, "summary": line}
            for name, summary in list(summaries.items())[:_DETAILED_FILES]
            for number, line in enumerate(summary.lines())
        ),
    }


def training_set_view(workspace: Workspace, inputs: TrainingInputs | None) -> View:
    if inputs is None:
        return empty_view("nothing to train on", f"{UNFED}. A version in service keeps serving")

    def metadata() -> Metadata:
        data = training_set(workspace, inputs)
        return {
            "dagster/row_count": len(data.pairs),
            "problems": len(data.problems),
            "kernels": len(data.kernels),
            "failed pairs": int((~data.works).sum()),
            "drops": _drops_table(inputs.drops),
            "remarks": bullets("remark", data.about.quality.remarks()),
        }

    return View(inputs.data_digest, metadata)


def model_view(project: Project, model: ModelSnapshot) -> View | None:
    decisions, number = model.state.decisions, model.current_number
    if not decisions:
        return None
    damage = model.damage_of(number) if number else None

    def metadata() -> Metadata:
        entries: Metadata = {"model": model.key, "decision": plain(decisions[-1].describe())}
        if not number:
            return entries
        state = "in service" if model.served_number else "waits for a passed validation"
        entries |= {"version": number, "state": f"{state}, pinned" if model.state.pinned else state}
        version = model.version_record(number)
        if damage or version is None:
            return entries | {"damage": plain(damage or "its record cannot be read")}
        links = (_link(project, title, asset, model.key) for asset, title in _LINKED_ASSETS.items())
        entries["see also"] = dg.MetadataValue.md(" · ".join(links))
        return entries | _version_metadata(model, version)

    return View(digest(number, len(decisions), damage), metadata)


def _version_metadata(model: ModelSnapshot, version: Version) -> Metadata:
    entries: Metadata = {}
    if caveat := version.caveat():
        entries["caveat"] = plain(caveat)
    if figures := version.figures:
        charts = cached_charts(model, version)
        methods = tables.method_rows(version)
        entries |= {
            **_plotted("efficiency, mean", figures.mean, version.at_most),
            **_plotted("efficiency, P10", figures.p10, version.at_most),
            "partial": version.has_partial_oracles,
            "held-out picks with a timing": percent(version.picks_timed),
            "held-out problems": figures.problems,
            "candidates a problem": figures.candidates,
            "beside the baselines": table(
                {name: row[name] for name in ("method", "mean", "P10")} for row in methods
            ),
            "in full": _wide_table([_escaped(row) for row in methods]),
            "by size": table(tables.slice_rows(version)),
            **_images("plots", {name: charts[name] for name in ("distribution", "weakness")}),
        }
    return entries | {"notes": bullets("note", version.notes), "drops": _drops_table(version.drops)}


def analysis_metadata(analysis: "Analysis", folder: Path) -> Metadata:
    from kernel_pipeline.report.analysis_metrics import best_rows, correlation_rows

    entries: Metadata = {
        "path": dg.MetadataValue.path(folder),
        "best kernels": table(best_rows(analysis, 20)),
    }
    if analysis.parameters:
        entries["correlations"] = table(correlation_rows(analysis))
    plots = {name: (folder / name).read_bytes() for name in _PLOTS if (folder / name).exists()}
    return entries | _images("plots", plots)


def validation_view(model: ModelSnapshot, validation: Validation) -> View:
    """Shows one validation, which may be of a version that is no longer served."""

    def metadata() -> Metadata:
        entries: Metadata = {"model": model.key, "version": validation.version}
        entries["verdict"] = plain(validation.summary())
        number, standing = model.served_number, model.verdict
        if number and (standing is None or standing.time != validation.time):
            verdict = standing.summary() if standing else "not run"
            entries["verdict that stands"] = plain(f"version {number}, in service: {verdict}")
        if validation.efficiency_mean is None:
            return entries
        shared = tables.shared_prefix(validation)
        rows = tables.validation_rows(validation, shared)
        return entries | {
            **_plotted("efficiency on hardware", validation.efficiency_mean, validation.partial),
            "95% interval": tables.interval_text(validation.interval),
            "noise floor (%)": round(100 * (validation.noise_floor or 0), 2),
            "problems": table(
                {
                    "efficiency": row["efficiency"],
                    "grade": row["grade"],
                    "problem": row["problem"].replace(",", ", "),  # so that it can wrap
                }
                for row in rows
            ),
            "kernels and speeds": _wide_table([_escaped(row) for row in rows]),
            **({"their names start with": shared} if shared else {}),
            "remarks": bullets("remark", tables.validation_remarks(validation)),
            "method": bullets("condition", tables.validation_conditions(validation)),
        }

    newest = model.newest_validation
    return View(digest(str(newest.time) if newest else None), metadata)


def newest_validation_view(model: ModelSnapshot) -> View | None:
    return validation_view(model, model.newest_validation) if model.newest_validation else None


def exports_view(model: ModelSnapshot) -> View | None:
    exports = model.exports
    if exports is None:
        return None

    def metadata() -> Metadata:
        entries: Metadata = {"model": model.key}
        if not exports.files:
            return entries | {"nothing to export": plain(exports.problem or "no format is set")}
        entries |= {
            "version": exports.version,
            "path": dg.MetadataValue.path(model.exports_folder),
            "files": ", ".join(exports.files),
        }
        if exports.problem:
            entries["problem"] = plain(exports.problem)
        if exports.header and "selector.hpp" in exports.files:
            entries["the header"] = exports.header.describe()
            entries["kernels that the header scores"] = exports.shortlist
        if exports.kernels:
            within = exact_percent(float(exports.options.get("within") or 0))
            entries[f"kernels that keep every problem within {within}"] = len(exports.kernels)
            entries["chosen by"] = exports.chosen_by or "every scored problem"
        if version := model.version_record(exports.version):
            if exports.kernels:
                curve = tables.curve_rows(exports.curve, version)
                entries["efficiency against kernels"] = table(curve)
            if caveat := version.caveat():
                entries["caveat"] = plain(caveat)
        return entries

    return View(exports.inputs_digest, metadata)


def kernel_sets_view(snapshot: Snapshot) -> View:
    def metadata() -> Metadata:
        rows = (
            {
                "set": kernel_set.name,
                "targets": ", ".join(kernel_set.targets),
                "kernels": f"{kernel_set.kernels:,}",
                "valid": f"{kernel_set.valid:,}",
                "commonest fault": kernel_set.commonest_fault,
            }
            for kernel_set in snapshot.kernel_sets
            if not kernel_set.error
        )
        faults = (finding.text for finding in sets_valid(snapshot).findings)
        return {"sets": table(rows), "faults": bullets("fault", faults)}

    return View(snapshot.kernel_sets_digest, metadata)


def workload_view(snapshot: Snapshot) -> View:
    if not snapshot.workload_digest:
        return empty_view("no workload", "name a trace or a log under files in workload.yaml")

    def metadata() -> Metadata:
        try:
            workload, shares = snapshot.workload, workload_shares(snapshot.workspace)
        except PipelineError as error:
            return {"it cannot be read": plain(str(error))}
        assert workload is not None
        return {
            "files": ", ".join(snapshot.settings.workload.files),
            "problems": sum(len(share.rows) for share in shares),
            "calls": workload.counts.sum().item(),
            "kinds": table(
                {
                    "kind": str(share.kind),
                    "share of the calls": percent(share.calls),
                    "model": some_of(share.models) or "none",
                }
                for share in shares
            ),
            "remarks": bullets("remark", [*workload.errors, *workload.notes]),
        }

    served = {model.key: model.served_number for model in snapshot.all_models}
    return View(digest(snapshot.workload_digest, served), metadata)


def baseline_view(snapshot: Snapshot) -> View:
    if not snapshot.baseline_digest:
        return empty_view("no baseline", "name a kernel or a file of picks in workload.yaml")

    def metadata() -> Metadata:
        try:
            baseline = snapshot.settings.workload.baseline
        except PipelineError as error:
            return {"it cannot be read": plain(str(error))}
        versions = [
            _escaped({"model": model.key, "version": str(number), "over the baseline": speedup})
            for model in snapshot.all_models
            for number in reversed(model.stored_numbers)
            if (speedup := tables.version_cells(model.comparison, number).get("over the baseline"))
        ]
        return {
            "baseline": ", ".join(baseline),
            "in service": table(
                {"model": " ".join([f"{model.key}:", *lines])}
                for model in snapshot.models
                if (lines := status.headlines(model))
            ),
            "every version": _wide_table(versions),
            "remarks": bullets("remark", status.unused_baselines(snapshot)),
        }

    comparisons = [
        (model.comparison.inputs_digest, model.comparison.error)
        for model in snapshot.all_models
        if model.comparison
    ]
    return View(digest(snapshot.baseline_digest, comparisons), metadata)


def speed_view(snapshot: Snapshot) -> View:
    models = [model for model in snapshot.fed_models if model.speed_history]
    if not models:
        return empty_view("nothing to compare", "no model has two drops yet")

    def metadata() -> Metadata:
        histories = {model.key: model.speed_history for model in models if model.speed_history}
        slow_first = sorted(models, key=lambda model: not histories[model.key].slowdowns)
        shown = slow_first[:_DETAILED_FILES]
        pictures = {m.key: image for m in shown if (image := m.read_speed_image())}
        nights = [
            _escaped({"model": model.key} | row)
            for model in shown
            for row in changes.night_rows(model)[:_DETAILED_FILES]
        ]
        return {
            "models": table(
                {"model": f"{model.key}: {changes.speed_line(model) or 'nothing was timed again'}"}
                for model in slow_first
            ),
            **_images("best times, night by night", pictures),
            "the newest drops": _wide_table(nights),
            # A label with no spaces would not wrap, and push the values out of sight.
            **{
                f"best ms, {key.replace('.', ' ')}": float(f"{history.points[-1].ms:.4g}")
                for key, history in histories.items()
                if history.points
            },
        }

    return View(digest([model.speed_digest for model in models]), metadata)


def report_view(project: Project, snapshot: Snapshot) -> View:
    """Shows all models in one table, which no other page of the UI does."""

    def metadata() -> Metadata:
        rows = [_overview_row(model) for model in snapshot.models]
        address = dg.MetadataValue.url(REPORT_ADDRESS)
        link = {"open the report": address} if project.links_report else {}
        return link | {
            # One column, as the page leaves room for no more.
            "models": table(({"model": _OVERVIEW_LINE.format_map(row)} for row in rows), most=None),
            "with links to each": _wide_table(
                [
                    _escaped(row) | {"model": _link(project, row["model"], "model", row["model"])}
                    for row in rows
                ]
            ),
            "refused and in quarantine": table(
                {"drop": f"{drop.path}: {drop.status}: {drop.reason}"}
                for drop in snapshot.drops
                if drop.status != "ingested"
            ),
            "path": dg.MetadataValue.path(report_path(snapshot.workspace)),
        }

    return View(report_entry(snapshot).inputs_digest, metadata)


def _overview_row(model: ModelSnapshot) -> tables.Row:
    ship = status.ship_answer(model)
    return {
        "model": model.key,
        "version": status.version_label(model, absent="none"),
        "held out": status.held_out_mean(model),
        "on hardware": tables.on_hardware(model.verdict),
        "ship?": ship.answer,
        "why": " ".join(
            [ship.reason, *status.headlines(model), changes.speed_line(model) or ""]
        ).strip(),
    }


def _drops_table(drops: Sequence[DropRef]) -> dg.MetadataValue:
    rows = (
        {
            "file": drop.name,
            "about": f"{counted(drop.valid_rows, 'valid row')} of {drop.time:%Y-%m-%d %H:%M},"
            f" toolchain {drop.toolchain or 'not given'}; a copy is in drops/{drop.id}",
        }
        for drop in drops
    )
    return table(rows, most=None)


# Text, tables and pictures as metadata values


def table(rows: Iterable[Mapping[str, object]], most: int | None = _MAX_ROWS) -> dg.MetadataValue:
    listed = [
        {name: "–" if cell is None else plain(str(cell)) for name, cell in row.items()}
        for row in rows
    ]
    if not listed:
        return dg.MetadataValue.text("none")
    if most and len(listed) > most:
        more = dict.fromkeys(listed[0], "")
        more[next(iter(more))] = f"and {len(listed) - most:,} more"
        listed[most:] = [more]
    return dg.MetadataValue.table(
        [dg.TableRecord(row) for row in listed],
        schema=dg.TableSchema([dg.TableColumn(name) for name in listed[0]]),
    )


def _wide_table(rows: Sequence[Mapping[str, str]]) -> dg.MetadataValue:
    """Shows a table of Markdown cells behind a link. In place, it would push text out of view."""
    if not rows:
        return dg.MetadataValue.text("none")
    lines = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
    text = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return dg.MetadataValue.md(text.ljust(_INLINE_MARKDOWN, "\n"))


def bullets(heading: str, lines: Iterable[str]) -> dg.MetadataValue:
    """Shows lines as text or a table. Markdown would be hidden behind a link."""
    listed = list(lines)
    if len(listed) == 1:
        return dg.MetadataValue.text(plain(listed[0]))
    return table({heading: line} for line in listed)


def plain(message: str) -> str:
    """Words a message for the UI, with quotation marks for backticks, as no Markdown is drawn."""
    return re.sub("`([^`]+)`", r"“\1”", in_ui_terms(message))


def as_markdown(message: str) -> str:
    """Escapes a message, so that a file's name in it makes no link, image or emphasis."""
    return _MARKDOWN.sub(r"\\\g<0>", plain(message).replace("`", "'").replace("\n", " "))


def _images(title: str, pictures: Mapping[str, bytes]) -> dict[str, dg.MetadataValue]:
    """Shows pictures inside Markdown, since Dagster has no image type."""
    parts = [f"![{name}]({data_url(image)})" for name, image in pictures.items() if image]
    return {title: dg.MetadataValue.md("\n\n".join(parts))} if parts else {}


def _plotted(label: str, efficiency: float, at_most: bool) -> Metadata:
    """Shows an efficiency as a number, which the UI plots over time, unless it is only a bound."""
    if at_most:
        return {label: efficiency_text(efficiency, at_most)}
    return {f"{label} (%)": round(100 * efficiency, 2)}


def _escaped(row: tables.Row) -> tables.Row:
    return {name: as_markdown(cell) for name, cell in row.items()}


def _link(project: Project, title: str, asset: str, key: str) -> str:
    """Returns a Markdown link to an asset's page for one model."""
    path = project.key(asset).to_user_string()
    return f"[{as_markdown(title)}](/assets/{path}?view=partitions&partition={quote(key)})"
