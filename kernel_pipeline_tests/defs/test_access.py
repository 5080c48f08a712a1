"""Access to the UI: each rule alone, and then the real server in a real browser."""

import json
import re
import signal
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

import anyio
import dagster as dg
import pytest
from starlette.responses import PlainTextResponse

from kernel_pipeline.defs.web_server import OwnerOnly
from kernel_pipeline_tests.support import free_port, wait_for

OWNER = {"authorization": "Bearer secret"}
LAUNCH = """mutation { launchRun(executionParams: {selector: {jobName: "update_all",
    repositoryName: "__repository__",
    repositoryLocationName: "kernel_pipeline.definitions"}}) { __typename } }"""


def send_request(query=None, kind="http", method="GET", **headers):
    """Returns the status of one request, and its answer's headers. A closed websocket is 403."""
    headers = {"host": "127.0.0.1:3000"} | {n.replace("_", "-"): v for n, v in headers.items()}
    scope = {"type": kind, "path": "/graphql", "query_string": urlencode(query or {}).encode()}
    scope["headers"] = [(name.encode(), value.encode()) for name, value in headers.items()]
    scope |= {"method": method} if kind == "http" else {}
    sent = []

    async def send(message):
        sent.append(message)

    anyio.run(OwnerOnly(PlainTextResponse("in"), "secret", ["ui.test"]), scope, None, send)
    return sent[0].get("status", 403), dict(sent[0].get("headers", ()))


@pytest.mark.parametrize(
    ("request_parts", "status"),
    [
        ({}, 401),
        ({"authorization": "Bearer other"}, 401),
        ({"query": {"token": ""}, "cookie": "kernel-pipeline-3000=secret"}, 401),
        (OWNER, 200),
        (OWNER | {"host": "localhost:8000"}, 200),
        (OWNER | {"host": "ui.test", "origin": "https://ui.test"}, 200),
        (OWNER | {"host": "rebound.test:3000"}, 403),
        (OWNER | {"origin": "http://127.0.0.1:3000"}, 200),
        (OWNER | {"origin": "http://127.0.0.1:3001"}, 403),
        (OWNER | {"origin": "null"}, 403),
        (OWNER | {"sec_fetch_site": "same-site", "sec_fetch_dest": "image"}, 403),
        (OWNER | {"sec_fetch_site": "cross-site", "sec_fetch_dest": "document"}, 200),
        (OWNER | {"query": {"query": "{ version }"}}, 200),
        (OWNER | {"query": {"query": LAUNCH}}, 403),
        (OWNER | {"query": {"query": f"query a {{ version }} {LAUNCH}"}}, 403),
        (OWNER | {"query": {"query": LAUNCH}, "method": "POST"}, 200),
        ({"kind": "websocket"}, 403),
        (OWNER | {"kind": "websocket"}, 200),
        (OWNER | {"kind": "websocket", "origin": "http://127.0.0.1:3001"}, 403),
    ],
)
def test_who_gets_in(request_parts, status):
    assert send_request(**request_parts)[0] == status


def test_the_address_sets_a_cookie_that_does_not_give_the_token_away():
    status, headers = send_request({"token": "secret"}, accept="text/html")
    assert (status, headers[b"location"]) == (303, b"/graphql")
    cookie = headers[b"set-cookie"].decode()
    assert "HttpOnly" in cookie and "secret" not in cookie
    assert send_request(cookie=cookie.partition(";")[0])[0] == 200


@pytest.fixture
def address(workspace, tmp_path, monkeypatch):
    """Starts the UI, and yields the address that it prints."""
    monkeypatch.setenv("PRIVATE", "do-not-echo")
    terminal = tmp_path / "terminal"
    command = [sys.executable, "-m", "kernel_pipeline", "ui", "--port", str(free_port())]
    with terminal.open("w") as file:
        ui = subprocess.Popen(command, stderr=file)
    try:
        wait_for(lambda: "All models" in terminal.read_text())
        yield re.search(r"Open (\S+)", terminal.read_text())[1]
    finally:
        ui.send_signal(signal.SIGTERM)
        ui.wait(60)


@pytest.fixture
def other_site(tmp_path):
    (tmp_path / "site").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


TRY_EVERYTHING = """
const [ui, query, done] = arguments, url = `${ui}/graphql?query=${encodeURIComponent(query)}`;
const sent = {credentials: "include", mode: "no-cors"};
const socket = new WebSocket(`${ui.replace("http", "ws")}/graphql`, "graphql-ws");
Promise.all([
    new Promise(end => { socket.onopen = () => end("open"); socket.onerror = () => end("shut") }),
    new Promise(end => Object.assign(new Image(), {onerror: end, onload: end, src: url})),
    fetch(url, sent),
    fetch(url, {...sent, method: "POST"}),
]).then(results => done(results[0]));
"""


@pytest.mark.slow
def test_the_owner_gets_in_by_the_printed_address_and_another_page_does_not(
    workspace, browser, address, other_site
):
    ui, _, token = address.partition("/?token=")
    assert (workspace.root / "ui-token").stat().st_mode & 0o777 == 0o600
    browser.get(ui)
    assert "?token=" in browser.find_element("tag name", "body").text
    browser.set_window_size(1366, 900)
    browser.get(address)
    wait_for(lambda: "training_set" in browser.find_element("tag name", "body").text, 60)
    assert token not in browser.current_url
    assert browser.execute_async_script(TRY_EVERYTHING, ui, "{ version }") == "open"

    browser.get(other_site)
    assert browser.execute_async_script(TRY_EVERYTHING, ui, LAUNCH) == "shut"
    browser.get(f"{ui}/graphql?{urlencode({'query': LAUNCH})}")
    assert "needs a POST" in browser.page_source

    def post(query, **variables):
        body = json.dumps({"query": query, "variables": variables}).encode()
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {token}"}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return opener.open(urllib.request.Request(f"{ui}/graphql", body, headers)).read()
        except urllib.error.HTTPError as error:
            return error.read()

    rollback = LAUNCH.replace("update_all", "rollback").replace(
        "mutation", "mutation($c: RunConfigData)"
    )
    rollback = rollback.replace("{selector", "{runConfigData: $c, selector")
    answer = post(rollback, c={"ops": {"rollback": {"config": {"model": {"env": "PRIVATE"}}}}})
    assert b"RunConfigValidationInvalid" in answer and b"do-not-echo" not in answer
    with dg.DagsterInstance.from_config(str(workspace.dagster_home())) as instance:
        launched = partial(instance.get_runs, dg.RunsFilter(job_name="update_all"))
        assert not launched()
        post(LAUNCH)
        assert launched()
