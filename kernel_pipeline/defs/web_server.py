"""Dagster's web server, behind a token, and with the report as one more page."""

import hmac
import html
import os
from collections.abc import Collection
from typing import Any
from urllib.parse import urlencode, urlsplit

from dagster_webserver import app, cli
from graphql import GraphQLError, OperationDefinitionNode, OperationType, parse
from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kernel_pipeline.defs.assets import ASSETS
from kernel_pipeline.defs.project import Project
from kernel_pipeline.defs.server import TOKEN_VARIABLE, current_token
from kernel_pipeline.pipeline.status import REPORT_ADDRESS, report_path
from kernel_pipeline.workspace.workspace import Workspace

HOSTS_VARIABLE = "KERNEL_PIPELINE_UI_HOSTS"
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_HOW_TO_GET_IN = (
    "Open the address that `kernel-pipeline ui` printed, which ends in ?token=…, or send the header"
    f" `Authorization: Bearer TOKEN`. The token is that of {TOKEN_VARIABLE}, or else in the file"
    " ui-token in the workspace."
)


class OwnerOnly:
    """ASGI middleware that admits only the token's holder, and only from the UI's pages."""

    def __init__(self, app: ASGIApp, token: str, hosts: Collection[str] = ()) -> None:
        """`hosts` are the names under which a proxy serves the UI."""
        self._app = app
        self._token = token.encode()
        self._hosts = {host.lower() for host in hosts}
        self._cookie = hmac.new(self._token, b"cookie", "sha256").hexdigest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request = HTTPConnection(scope)
        if refusal := self._refusal(request):
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close", "code": 1008})
            return await refusal(scope, receive, send)
        if not self._is_token(request.query_params.get("token")):
            return await self._app(scope, receive, send)

        async def with_cookie(message: Message) -> None:
            if message["type"] == "http.response.start":
                cookie = f"{_cookie_name(request)}={self._cookie}; Path=/; HttpOnly; SameSite=Lax"
                MutableHeaders(scope=message).append("Set-Cookie", cookie)
            await send(message)

        app = self._app
        if scope.get("method") == "GET" and "text/html" in request.headers.get("accept", ""):
            # The token must not stay in the address bar. Two slashes would name another host.
            bare = request.url.remove_query_params("token")
            app = RedirectResponse(f"/{bare.path.lstrip('/')}?{bare.query}".rstrip("?"), 303)
        return await app(scope, receive, with_cookie)

    def _refusal(self, request: HTTPConnection) -> Response | None:
        if _host_name(f"//{request.headers.get('host', '')}") not in {*_LOOPBACK, *self._hosts}:
            return _page(403, f"The UI is not served under this name. {HOSTS_VARIABLE} adds names.")
        if not self._is_same_origin(request):
            return _page(403, "The UI takes no request from another site's page.")
        if not self._has_token(request):
            return _page(401, _HOW_TO_GET_IN)
        if request.scope.get("method") != "POST" and _is_mutation(request):
            return _page(403, "A mutation needs a POST.")
        return None

    def _is_same_origin(self, request: HTTPConnection) -> bool:
        """Goes by the browser's headers, since it sends the cookie from any port of this host."""
        headers = request.headers
        if (origin := headers.get("origin")) is not None:
            is_same = origin.partition("://")[2].lower() == headers["host"].lower()
            return is_same or _host_name(origin) in self._hosts
        is_get = request.scope.get("method") == "GET"
        is_link = is_get and headers.get("sec-fetch-dest") == "document"
        return is_link or headers.get("sec-fetch-site", "none") in ("none", "same-origin")

    def _has_token(self, request: HTTPConnection) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        cookie = request.cookies.get(_cookie_name(request), "")
        return (
            (scheme.lower() == "bearer" and self._is_token(token.strip()))
            or self._is_token(request.query_params.get("token"))
            or hmac.compare_digest(cookie.encode(), self._cookie.encode())
        )

    def _is_token(self, token: str | None) -> bool:
        return bool(token) and hmac.compare_digest(str(token).encode(), self._token)


def _cookie_name(request: HTTPConnection) -> str:
    """Names the port, since two UIs on one host would else overwrite each other's cookie."""
    port = request.headers["host"].rpartition(":")[2]
    return f"kernel-pipeline-{port if port.isdigit() else 'ui'}"


def _host_name(address: str) -> str | None:
    try:
        parts = urlsplit(address)
    except ValueError:
        return None
    return None if "@" in parts.netloc else parts.hostname


def _is_mutation(request: HTTPConnection) -> bool:
    try:
        definitions = parse(request.query_params.get("query", "")).definitions
    except (GraphQLError, RecursionError):  # the server cannot parse it either
        return False
    operations = (node for node in definitions if isinstance(node, OperationDefinitionNode))
    return any(node.operation == OperationType.MUTATION for node in operations)


def _page(status: int, text: str) -> Response:
    page = f"<!doctype html><title>kernel-pipeline</title><p>{html.escape(text)}"
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return HTMLResponse(page, status, headers)


def _report(_: Request) -> Response:
    """Serves the file, since a page may not link to one."""
    path = report_path(Workspace.at())
    if not path.is_file():
        return PlainTextResponse("There is no report yet. The job update_all writes it.", 404)
    return HTMLResponse(path.read_bytes(), headers={"Cache-Control": "no-store"})


def _graph(_: Request) -> Response:
    """Leads to the asset graph with its groups open, in place of an empty timeline."""
    project = Project(Workspace.at())
    groups = {spec.group_name for define in ASSETS for spec in define(project).specs}
    expanded = ",".join(sorted(f"global@global:{group}" for group in groups))
    return RedirectResponse(f"/asset-groups?{urlencode({'expanded': expanded})}")


class _Webserver(app.DagsterWebserver):
    def build_middleware(self) -> list[Middleware]:
        hosts = os.environ.get(HOSTS_VARIABLE, "").replace(",", " ").split()
        access = Middleware(OwnerOnly, current_token(Workspace.at()), hosts)
        return [access, *super().build_middleware()]

    def build_routes(self) -> list[Any]:
        return [Route("/", _graph), Route(REPORT_ADDRESS, _report), *super().build_routes()]


if __name__ == "__main__":
    app.DagsterWebserver = _Webserver  # type: ignore[misc]
    cli.main()
