"""The webhook, against a receiver on the loopback interface."""

import base64
import errno
import json
import threading
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import dagster as dg
import pytest

from kernel_pipeline import Selector
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.definitions import build_definitions
from kernel_pipeline.defs.launcher import open_launcher
from kernel_pipeline.pipeline import notify as notices
from kernel_pipeline.pipeline.notify import notify, send_queued
from kernel_pipeline.pipeline.speed_history import update_histories
from kernel_pipeline.pipeline.stages import INGEST, run_stage, run_until
from kernel_pipeline.pipeline.validation.validate import validate
from kernel_pipeline_tests.pipeline.validating import CPU_KERNELS, on_this_cpu
from kernel_pipeline_tests.support import (
    call,
    catch_up,
    configure,
    drop,
    free_port,
    scrambled,
    tick,
    timings,
)


class Receiver(BaseHTTPRequestHandler):
    """Sends the server's `answers` in turn, and then takes everything."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.posts.append((body["text"], self.headers["Authorization"]))
        status, headers = self.server.answers.pop(0) if self.server.answers else (204, {})
        if status == 204:
            self.server.taken.append(body["text"])
            self.server.events.append(body["event"])
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()


class Clock:
    def __init__(self):
        self.now = notices.time.time()
        self.pauses = []

    def sleep(self, seconds):
        self.pauses.append(seconds)
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(notices, "time", SimpleNamespace(time=lambda: clock.now, sleep=clock.sleep))
    return clock


@pytest.fixture
def receiver(workspace, monkeypatch, clock):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.posts = []
        server.taken = []
        server.events = []
        server.answers = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        point_at(workspace, server.server_port)
        yield server
        server.shutdown()


def point_at(workspace, port):
    url = f"http://ann:s%C3%A9cret%40x@127.0.0.1:{port}/secret?token=secret"
    configure(workspace, upkeep={"webhook_url": url})


def test_a_login_in_the_address_is_sent_as_a_header_and_never_logged(workspace, receiver, caplog):
    receiver.answers = [(401, {})]
    notify(workspace, "run_failed", "a")
    assert receiver.posts == [("a", f"Basic {base64.b64encode('ann:sécret@x'.encode()).decode()}")]
    point_at(workspace, free_port())
    notify(workspace, "run_failed", "b")
    assert "answered 401" in caplog.text
    assert "cannot be reached" in caplog.text
    assert "cret" not in caplog.text


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirect_does_not_count_as_sent(workspace, receiver, caplog, status):
    receiver.answers = [(status, {"Location": "/moved"})]
    notify(workspace, "run_failed", "a")
    assert not receiver.taken
    assert "a redirect; set webhook_url" in caplog.text
    send_queued(workspace, early=True)
    assert receiver.taken == ["a"]


@pytest.mark.parametrize(("retry_after", "pause"), [("3", 3), ("soon", 1)])
def test_the_second_try_comes_after_a_pause(workspace, receiver, clock, retry_after, pause):
    receiver.answers = [(429, {"Retry-After": retry_after})]
    notify(workspace, "run_failed", "a")
    assert clock.pauses == [pause]
    assert receiver.taken == ["a"]


@pytest.mark.parametrize("as_date", [False, True])
def test_a_long_retry_after_holds_every_notice_and_no_work(workspace, receiver, clock, as_date):
    retry_after = formatdate(clock.now + 600, usegmt=True) if as_date else "600"
    receiver.answers = [(503, {"Retry-After": retry_after})]
    notify(workspace, "run_failed", "a")
    clock.now += 300
    notify(workspace, "run_failed", "b")
    send_queued(workspace, early=True)
    assert len(receiver.posts) == 1
    assert not clock.pauses
    clock.now += 301
    send_queued(workspace)
    assert receiver.taken == ["a", "b"]


def test_the_daemon_tries_a_missed_notice_with_a_growing_wait(workspace, receiver, clock):
    receiver.answers = [(500, {})] * 3
    notify(workspace, "run_failed", "a")
    tries = []
    definitions = build_definitions()
    with dg.instance_for_test() as instance:
        for _ in range(5):
            clock.now += 61
            tick(definitions, "upkeep_sensor", instance)
            tries.append(len(receiver.posts))
    assert tries == [3, 3, 4, 4, 4]
    notify(workspace, "run_failed", "a")
    assert receiver.taken == ["a"]


def test_the_next_run_sends_what_was_missed(workspace, receiver):
    point_at(workspace, free_port())
    notify(workspace, "run_failed", "a")
    point_at(workspace, receiver.server_port)
    assert call("run").code == 0
    assert receiver.taken == ["a"]


def test_a_notice_that_is_never_taken_holds_up_no_other_and_is_given_up(
    workspace, receiver, clock, caplog
):
    receiver.answers = [(400, {})] * 2
    notify(workspace, "run_failed", "a")
    clock.now += 61
    notify(workspace, "run_failed", "b")
    clock.now += 8 * 24 * 3600
    send_queued(workspace)
    assert receiver.taken == ["b"]
    assert "given up" in caplog.text


def test_a_notice_goes_out_although_the_disk_is_full(workspace, receiver, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("kernel_pipeline.runtime.files._sync", full)
    notify(workspace, "run_failed", "a")
    assert receiver.taken == ["a"]


def test_each_kind_of_trouble_reaches_the_webhook_once(workspace, receiver, monkeypatch):
    drop(workspace, "a.csv", timings())
    # Every pick is one of the kernels that cannot be built, and so counts 0.
    on_this_cpu(
        workspace,
        "cpu.csv",
        timings(12, kernels=[CPU_KERNELS[0], "cpu_gemm_fp32_rrr_99x16x64"]).assign(
            latency_ms=lambda t: 1 + (t.index % 2 == (t.index < 4))
        ),
    )
    (workspace.inbox / "broken.csv").touch()
    catch_up(workspace)
    drop(workspace, "bad.csv", scrambled(timings(seed=1)))
    (workspace.inbox / "broken.csv").touch()
    catch_up(workspace)
    validate(workspace, Selector.load("cpu").key, Observer(), problems=12)
    drop(workspace, "b.csv", timings(5, seed=2))
    monkeypatch.setattr("kernel_pipeline.pipeline.ingestion.receive", lambda *_: 1 / 0)
    with open_launcher(workspace, Observer()) as launcher:
        run_stage(workspace, INGEST, launcher.execute_all)
    assert receiver.events == [
        "drop_refused",
        "promotion_refused",
        "validation_failed",
        "run_failed",
    ]
    assert "division by zero" in receiver.taken[-1]


def test_a_webhook_that_is_down_stops_nothing(workspace, caplog, clock):
    configure(workspace, upkeep={"webhook_url": f"http://127.0.0.1:{free_port()}/secret"})
    (workspace.inbox / "broken.csv").touch()
    drop(workspace, "a.csv", timings(5))
    assert len(catch_up(workspace)) == 1
    assert "did not take" in caplog.text and "secret" not in caplog.text


def test_a_slowdown_is_posted_once_and_again_only_if_it_grows(workspace, receiver):
    for night, factor in enumerate([1, 1.3, 1.3, 1.3, 1.6]):
        table = timings(20, night=night)
        drop(workspace, f"night{night}.csv", table.assign(latency_ms=table.latency_ms * factor))
        run_until(workspace, INGEST)
        update_histories(workspace)
    assert receiver.events == ["slowdown", "slowdown"]
    assert "night1.csv is slower than before: the best times are 30% slower" in receiver.taken[0]
    assert "night4.csv" in receiver.taken[1]
