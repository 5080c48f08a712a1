"""The one place in the UI that shows all models: the metadata of the `report` asset."""

import dagster as dg

from kernel_pipeline.defs.metadata import as_markdown, table, wide_table
from kernel_pipeline.defs.project import Project
from kernel_pipeline.defs.views import Metadata, View, page_of
from kernel_pipeline.report.evaluations import headlines
from kernel_pipeline.report.tables import Row, held_out_mean, on_hardware
from kernel_pipeline.workspace.reports import REPORT_ADDRESS, report_path, report_stamp
from kernel_pipeline.workspace.status import ModelStatus, read_status

_LINE = (
    "{model} version {version}. Held out: {held out}. On hardware: {on hardware}."
    " Ship? {ship?}. {why}"
)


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
