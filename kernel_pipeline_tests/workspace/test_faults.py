import json
import os
import random
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from kernel_pipeline import Selector
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.defs.launcher import open_launcher
from kernel_pipeline.pipeline.pruning import prune
from kernel_pipeline.pipeline.stages import INGEST, VALIDATE, run_stage, run_until
from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline.pipeline.validation.validate import validate
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.support import (
    KEY,
    TILES,
    call,
    catch_up,
    configure,
    drop,
    free_port,
    scrambled,
    timings,
    wait_for,
)

PROBLEM = {"m": 500, "n": 600, "k": 700}
CPU_KERNELS = [f"cpu_gemm_fp32_rrr_{m // 32}x{n // 2}x{k}" for m, n, k in TILES[:6]]


def on_this_cpu(workspace, name, table):
    drop(workspace, name, table.assign(**{axis: table[axis] // 64 for axis in "mnk"}), device="cpu")


def disturbed(root, how, at):
    command = [sys.executable, "-m", "kernel_pipeline_tests.workspace.disturbed", how, str(at)]
    return subprocess.run(
        command,
        env=os.environ | {"KERNEL_PIPELINE_WORKSPACE": str(root)},
        capture_output=True,
        text=True,
    )


def result(workspace):
    status = read_snapshot(workspace)
    models = [
        (m.key, m.served_number, m.state.latest, m.served.figures.mean, m.verdict.status)
        for m in status.models
    ]
    return models, status.drops, Selector.load(workspace=workspace.root).rank(PROBLEM)


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """A workspace that serves version 1 and has a new drop waiting; its writes; how it should end."""
    before = configure(Workspace.open(tmp_path_factory.mktemp("before")))
    after = tmp_path_factory.mktemp("after") / "w"
    configure(
        before,
        validation={"problems": 2, "good": 0.01, "extra_passes": 0, "timing": {"budget_ms": 1}},
    )
    on_this_cpu(before, "a.csv", timings(12, kernels=CPU_KERNELS))
    run_until(before, VALIDATE)
    on_this_cpu(before, "b.csv", timings(6, seed=1, kernels=CPU_KERNELS))
    shutil.copytree(before.root, after)
    return before.root, int(disturbed(after, "kill", 0).stdout), result(Workspace.open(after))


@pytest.mark.parametrize("part", range(6))
def test_after_a_kill_or_a_full_disk_the_next_run_ends_as_an_undisturbed_one(story, tmp_path, part):
    before, writes, expected = story
    workspace = Workspace.open(shutil.copytree(before, tmp_path / "w"))
    how = "full" if part % 3 == 1 else "kill"
    at = writes - 1 if part == 5 else 1 + int(writes * (part + random.Random(part).random()) / 5.1)
    assert disturbed(workspace.root, how, at).returncode == (-9 if how == "kill" else 1)
    assert Selector.load(workspace=workspace.root).best(PROBLEM).kernel in CPU_KERNELS
    run_until(workspace, VALIDATE)
    assert result(workspace) == expected
    assert expected[0][0][1] == 2


def test_a_killed_run_is_ended_and_two_at_once_train_once(workspace):
    drop(workspace, "a.csv", timings(10))
    command = [sys.executable, "-m", "kernel_pipeline", "run", "--no-validate"]
    with workspace.lock("intake"), subprocess.Popen(command) as first:
        wait_for(lambda: len(list((workspace.root / "running").glob("*"))) == 2)
        first.kill()
    with subprocess.Popen(command) as second:
        assert call("run", "--no-validate").code == 0
        assert second.wait() == 0
    with open_launcher(workspace, Observer()) as launcher:
        statuses = [run.status.name for run in reversed(launcher.instance.get_runs())]
    assert statuses[0] == "FAILURE"
    assert set(statuses[1:]) == {"SUCCESS"}
    assert workspace.model(KEY).state().latest == 1


def test_pruning_spares_what_serves_its_fallback_and_what_was_kept(workspace):
    configure(workspace, upkeep={"keep_versions": 1})
    for seed in range(6):
        drop(workspace, f"{seed}.csv", timings(3, seed=seed))
        catch_up(workspace)
    call("promote", 1, "--pin")
    call("promote", 3)
    call("promote", 4)
    with workspace.model(KEY).changing_state() as state:
        assert state.served_version == 4
        assert state.fallback == 3
    builds = [workspace.build_cache / "cpu" / name for name in ("old.so", "old.so.json", "used.so")]
    builds[0].parent.mkdir(parents=True)
    for path in builds:
        path.touch()
    os.utime(builds[0], (0, 0))
    prune(workspace)
    assert workspace.model(KEY).version_numbers() == [1, 3, 4, 6]
    assert workspace.model(KEY).version(2).problems == 6
    assert [path.exists() for path in builds] == [False, False, True]
    assert call("report").code == 0


@pytest.fixture
def webhook(workspace, monkeypatch):
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        configure(workspace, upkeep={"webhook_url": f"http://127.0.0.1:{server.server_port}/"})
        yield received
        server.shutdown()


def test_each_kind_of_trouble_reaches_the_webhook_once(workspace, webhook, monkeypatch):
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
    assert [notice["event"] for notice in webhook] == [
        "drop_refused",
        "promotion_refused",
        "validation_failed",
        "run_failed",
    ]
    assert "division by zero" in webhook[-1]["text"]


def test_a_webhook_that_is_down_stops_nothing(workspace, caplog):
    configure(workspace, upkeep={"webhook_url": f"http://127.0.0.1:{free_port()}/secret"})
    (workspace.inbox / "broken.csv").touch()
    drop(workspace, "a.csv", timings(5))
    assert len(catch_up(workspace)) == 1
    assert "did not take" in caplog.text and "secret" not in caplog.text
