"""Text, tables and pictures as the Dagster UI shows them."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import dagster as dg

from kernel_pipeline.common.text import counted, efficiency_text, exact_percent, percent
from kernel_pipeline.defs.project import Project
from kernel_pipeline.pipeline.inputs import Inputs, training_set
from kernel_pipeline.pipeline.outputs import check_kernel_sets
from kernel_pipeline.pipeline.status import REPORT_ADDRESS, report_path
from kernel_pipeline.report import tables
from kernel_pipeline.report.tables import Row, headlines, held_out_mean, on_hardware
from kernel_pipeline.runtime.errors import Damaged
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.timings.drop_ref import DropRef
from kernel_pipeline.workspace.damage import damage_of
from kernel_pipeline.workspace.exports import exports_folder, read_published
from kernel_pipeline.workspace.inbox import scan
from kernel_pipeline.workspace.named_sets import sets_stamp
from kernel_pipeline.workspace.registry import read_entry
from kernel_pipeline.workspace.reports import report_stamp
from kernel_pipeline.workspace.status import ModelStatus, read_status
from kernel_pipeline.workspace.validation_record import Validation
from kernel_pipeline.workspace.validations import read_validations, standing_validation
from kernel_pipeline.workspace.version_record import Version
from kernel_pipeline.workspace.versions import read_version
from kernel_pipeline.workspace.workspace import Workspace

MAX_ROWS = 200
_INLINE_MARKDOWN = 1000  # Dagster draws a shorter text in place
_MARKDOWN = re.compile(r"[\\\[\]<*~&|]|(?<!\w)_|_(?!\w)")
DATA_VERSION = "dagster/data_version"
UNFED = "no file in the inbox feeds this model, or none that is outside quarantine"
UNSERVED = "no version is in service"
Metadata = dict[str, Any]
_LINE = (
    "{model} version {version}. Held out: {held out}. On hardware: {on hardware}."
    " Ship? {ship?}. {why}"
)


def table(rows: Iterable[Mapping[str, object]], most: int | None = MAX_ROWS) -> dg.MetadataValue:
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


def wide_table(rows: Sequence[Mapping[str, str]]) -> dg.MetadataValue:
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
    """Turns the backticks around a command into quotation marks, where no Markdown is drawn."""
    return re.sub("`([^`]+)`", r"“\1”", message)


def as_markdown(message: str) -> str:
    """Escapes a message, so that a file's name in it makes no link, image or emphasis."""
    return _MARKDOWN.sub(r"\\\g<0>", plain(message).replace("`", "'").replace("\n", " "))


def images(title: str, pictures: Mapping[str, bytes | None]) -> dict[str, dg.MetadataValue]:
    """Shows pictures inside Markdown, since Dagster has no image type."""
    from kernel_pipeline.report.charts import data_url

    parts = [f"![{name}]({data_url(image)})" for name, image in pictures.items() if image]
    return {title: dg.MetadataValue.md("\n\n".join(parts))} if parts else {}


@dataclass(frozen=True)
class View:
    stamp: str
    """It changes when the metadata would. Dagster keeps it as the data version."""
    metadata: Callable[[], Metadata]

    def result(self) -> dg.MaterializeResult:
        version = dg.DataVersion(self.stamp)
        return dg.MaterializeResult(metadata=self.metadata(), data_version=version)

    def event(self, asset: dg.AssetKey, partition: str | None = None) -> dg.AssetMaterialization:
        """Gives the same for a change that was made outside the asset's own step."""
        return dg.AssetMaterialization(
            asset, metadata=self.metadata(), partition=partition, tags={DATA_VERSION: self.stamp}
        )


def empty_view(what: str, why: str) -> View:
    return View("none", lambda: {what: why})


def page_of(project: Project, asset: str, key: str) -> str:
    """Gives the address of an asset's page for one model."""
    path = project.key(asset).to_user_string()
    return f"/assets/{path}?view=partitions&partition={quote(key)}"


def inbox_metadata(workspace: Workspace, changed: Sequence[str]) -> Metadata:
    return {
        "path": dg.MetadataValue.path(workspace.inbox),
        "files": len(scan(workspace)),
        "new or changed": len(changed),
        "which": bullets("file", changed),
    }


def training_set_view(workspace: Workspace, inputs: Inputs | None) -> View:
    if inputs is None:
        return empty_view("nothing to train on", f"{UNFED}. A version in service keeps serving")

    def metadata() -> Metadata:
        data = training_set(workspace, inputs)
        return {
            "dagster/row_count": len(data.pairs),
            "problems": len(data.problems),
            "kernels": len(data.kernels),
            "failed pairs": int((~data.works).sum()),
            "drops": _drops(inputs.drops),
            "remarks": bullets("remark", data.about.quality.remarks()),
        }

    return View(inputs.data_fingerprint, metadata)


def of_model(project: Project, key: str) -> View | None:
    workspace = project.workspace
    entry = read_entry(workspace, key)
    if not entry.decisions:
        return None
    number = entry.champion or entry.awaiting_validation
    damage = number and damage_of(workspace, key, number)

    def metadata() -> Metadata:
        shown: Metadata = {"model": key, "decision": plain(entry.decisions[-1].describe())}
        if not number:
            return shown
        state = "in service" if entry.champion else "waits for a passed validation"
        shown |= {"version": number, "state": f"{state}, pinned" if entry.pinned else state}
        if damage:
            return shown | {"damage": plain(damage)}
        version = read_version(workspace, key, number)
        pages = {"training_set": "Training set", "hardware_validation": "On hardware"}
        pages["exports"] = "Exports"
        links = (f"[{title}]({page_of(project, asset, key)})" for asset, title in pages.items())
        shown["see also"] = dg.MetadataValue.md(" · ".join(links))
        return shown | _of_version(workspace, version)

    return View(digest(number, len(entry.decisions), damage), metadata)


def of_validation(project: Project, validation: Validation) -> View:
    """Shows one validation, which may be of a version that is no longer in service."""
    workspace = project.workspace

    def metadata() -> Metadata:
        shown: Metadata = {"model": validation.key, "version": validation.version}
        shown["verdict"] = plain(validation.summary())
        number = read_entry(workspace, validation.key).champion
        standing = standing_validation(workspace, validation.key, number) if number else None
        if number and (standing is None or standing.time != validation.time):
            verdict = standing.summary() if standing else "not run"
            shown["verdict that stands"] = plain(f"version {number}, in service: {verdict}")
        if validation.efficiency_mean is None:
            return shown
        rows = tables.validation_rows(validation)
        return shown | {
            **_plotted("efficiency on hardware", validation.efficiency_mean, validation.partial),
            "95% interval": tables.span(validation.interval),
            "noise floor (%)": round(100 * (validation.noise_floor or 0), 2),
            "problems": table(
                {
                    "efficiency": row["efficiency"],
                    "grade": row["grade"],
                    "problem": row["problem"].replace(",", ", "),  # so that it can wrap
                }
                for row in rows
            ),
            "kernels and speeds": _wide(rows),
            "remarks": bullets("remark", validation.remarks()),
            "method": bullets("condition", validation.conditions()),
        }

    newest = _newest_validation(workspace, validation.key)
    return View(digest(newest and str(newest.time)), metadata)


def of_newest_validation(project: Project, key: str) -> View | None:
    newest = _newest_validation(project.workspace, key)
    return of_validation(project, newest) if newest else None


def of_exports(project: Project, key: str) -> View | None:
    found = read_published(project.workspace, key)
    if found is None:
        return None

    def metadata() -> Metadata:
        if not found.files:
            return {"model": key, "nothing to export": plain(found.problem or "no format is set")}
        shown: Metadata = {
            "model": key,
            "version": found.version,
            "path": dg.MetadataValue.path(exports_folder(project.workspace, key)),
            "files": ", ".join(found.files),
        }
        if found.problem:
            shown["problem"] = plain(found.problem)
        if found.header and "selector.hpp" in found.files:
            shown["the header"] = found.header.describe()
            shown["kernels that the header scores"] = found.shortlist
        if found.kernels:
            within = exact_percent(float(found.options.get("within") or 0))
            shown[f"kernels that keep every problem within {within}"] = len(found.kernels)
            shown["chosen by"] = found.chosen_by or "every scored problem"
        with suppress(Damaged):
            version = read_version(project.workspace, key, found.version)
            if found.kernels:
                shown["efficiency against kernels"] = table(tables.curve_rows(found.curve, version))
            if caveat := version.caveat():
                shown["caveat"] = plain(caveat)
        return shown

    return View(found.stamp, metadata)


def of_kernel_sets(workspace: Workspace) -> View:
    def metadata() -> Metadata:
        rows, faults = check_kernel_sets(workspace)
        return {"sets": table(rows), "faults": bullets("fault", faults)}

    return View(sets_stamp(workspace), metadata)


def _newest_validation(workspace: Workspace, key: str) -> Validation | None:
    number = read_entry(workspace, key).to_validate
    found = read_validations(workspace, key, number)[0] if number else []
    return found[-1] if found else None


def _plotted(label: str, efficiency: float, at_most: bool) -> Metadata:
    """Gives an efficiency as a number, which the UI plots over time, unless it is only a bound."""
    if at_most:
        return {label: efficiency_text(efficiency, at_most)}
    return {f"{label} (%)": round(100 * efficiency, 2)}


def _wide(rows: list[tables.Row]) -> dg.MetadataValue:
    return wide_table([{name: as_markdown(cell) for name, cell in row.items()} for row in rows])


def _drops(drops: Sequence[DropRef]) -> dg.MetadataValue:
    rows = (
        {
            "file": drop.name,
            "about": f"{counted(drop.valid_rows, 'valid row')} of {drop.time:%Y-%m-%d %H:%M},"
            f" toolchain {drop.toolchain or 'not given'}; a copy is in drops/{drop.id}",
        }
        for drop in drops
    )
    return table(rows, most=None)


def _of_version(workspace: Workspace, version: Version) -> Metadata:
    from kernel_pipeline.report.charts import Charts

    shown: Metadata = {}
    if caveat := version.caveat():
        shown["caveat"] = plain(caveat)
    if figures := version.figures:
        charts = Charts(workspace, version)
        methods = tables.method_rows(version)
        shown |= {
            **_plotted("efficiency, mean", figures.mean, version.at_most),
            **_plotted("efficiency, P10", figures.p10, version.at_most),
            "partial": version.has_partial_oracles,
            "held-out picks with a timing": percent(version.picks_timed),
            "held-out problems": figures.problems,
            "candidates a problem": figures.candidates,
            "beside the baselines": table(
                {name: row[name] for name in ("method", "mean", "P10")} for row in methods
            ),
            "in full": _wide(methods),
            "by size": table(tables.slice_rows(version)),
            **images("plots", {name: charts.image(name) for name in ("distribution", "weakness")}),
        }
    return shown | {"notes": bullets("note", version.notes), "drops": _drops(version.drops)}


def of_all_models(project: Project) -> View:
    workspace = project.workspace

    def metadata() -> Metadata:
        status = read_status(workspace)
        rows = [_row(model) for model in status.models]
        troubled = [drop for drop in status.drops if drop.status != "ingested"]
        address = dg.MetadataValue.url(REPORT_ADDRESS)
        link = {"open the report": address} if project.links_report else {}
        return link | {
            # One column, as the page leaves room for no more.
            "models": table(({"model": _LINE.format_map(row)} for row in rows), most=None),
            "with links to each": wide_table([_linked(project, row) for row in rows]),
            "refused and in quarantine": table(
                {"drop": f"{drop.path}: {drop.status}: {drop.reason}"} for drop in troubled
            ),
            "path": dg.MetadataValue.path(report_path(workspace)),
        }

    return View(report_stamp(workspace), metadata)


def _row(model: ModelStatus) -> Row:
    return {
        "model": model.key,
        "version": f"{model.version or 'none'}{' (pinned)' if model.pinned else ''}",
        "held out": held_out_mean(model),
        "on hardware": on_hardware(model.validation),
        "ship?": model.ship.answer,
        "why": " ".join([model.ship.reason, *headlines(model)]),
    }


def _linked(project: Project, row: Row) -> Row:
    cells = {name: as_markdown(cell) for name, cell in row.items()}
    return cells | {"model": f"[{cells['model']}]({page_of(project, 'model', row['model'])})"}
