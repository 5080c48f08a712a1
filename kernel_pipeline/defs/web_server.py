"""Dagster's web server, behind a token, and with the report as one more page."""

import os
from typing import Any

from dagster_webserver import app, cli
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from kernel_pipeline.defs.access import HOSTS_VARIABLE, OwnerOnly, current_token
from kernel_pipeline.workspace.reports import REPORT_ADDRESS, report_path
from kernel_pipeline.workspace.workspace import Workspace


def _report(_: Request) -> Response:
    """Serves the file, since a page may not link to one."""
    path = report_path(Workspace.at())
    if not path.is_file():
        return PlainTextResponse("There is no report yet. The job update_all writes it.", 404)
    return HTMLResponse(path.read_bytes(), headers={"Cache-Control": "no-store"})


class _Webserver(app.DagsterWebserver):
    def build_middleware(self) -> list[Middleware]:
        hosts = os.environ.get(HOSTS_VARIABLE, "").replace(",", " ").split()
        access = Middleware(OwnerOnly, current_token(Workspace.at()), hosts)
        return [access, *super().build_middleware()]

    def build_routes(self) -> list[Any]:
        return [Route(REPORT_ADDRESS, _report), *super().build_routes()]


if __name__ == "__main__":
    app.DagsterWebserver = _Webserver  # type: ignore[misc]
    cli.main()
