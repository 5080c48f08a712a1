"""Dagster's web server, with the report as one more page. A page may not link to a file."""

from typing import Any

from dagster_webserver import app, cli
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from kernel_pipeline.store.reports import REPORT_ADDRESS, report_path
from kernel_pipeline.store.workspace import Workspace


def _report(_: Request) -> Response:
    path = report_path(Workspace.at())
    if not path.is_file():
        return PlainTextResponse("There is no report yet. The job update_all writes it.", 404)
    return HTMLResponse(path.read_bytes(), headers={"Cache-Control": "no-store"})


class _WithReport(app.DagsterWebserver):
    def build_routes(self) -> list[Any]:
        return [Route(REPORT_ADDRESS, _report), *super().build_routes()]


if __name__ == "__main__":
    app.DagsterWebserver = _WithReport  # type: ignore[misc]
    cli.main()
