import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import dagster as dg
import pytest

from kernel_pipeline import PipelineError
from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline.workspace.leases import has_worker_for, hold_lease
from kernel_pipeline_tests.support import (
    REAL_TIMINGS,
    call,
    configure,
    drop,
    free_port,
    timings,
    wait_for,
)

CLI = [sys.executable, "-m", "kernel_pipeline"]


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def start():
    with ExitStack() as started:

        def run(*command, stop=subprocess.Popen.kill, **options):
            process = started.enter_context(subprocess.Popen(list(map(str, command)), **options))
            started.callback(stop, process)
            return process

        yield run


@pytest.fixture
def scratch():
    """PostgreSQL will not run as root, and must be able to reach its folder."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        Path(folder).chmod(0o777)
        yield Path(folder)


@pytest.fixture
def cluster(workspace, scratch, start):
    pytest.importorskip("dagster_celery")
    initdb = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    if not (initdb and shutil.which("redis-server")):
        pytest.skip("needs redis-server and PostgreSQL")
    redis = free_port()
    postgres = free_port()
    quiet = {"cwd": scratch, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    owner = quiet | {"user": "nobody" if os.geteuid() == 0 else None}
    subprocess.run(
        [initdb, "-A", "trust", "-U", "test", "-E", "UTF8", "--no-sync", "data"],
        check=True,
        **owner,
    )
    server = [
        Path(initdb).with_name("postgres"),
        "-D",
        "data",
        "-p",
        postgres,
        "-h",
        "127.0.0.1",
        "-k",
        scratch,
        "-F",
    ]
    start(*server, stop=lambda process: process.send_signal(3), **owner)
    start("redis-server", "--bind", "127.0.0.1", "--port", redis, "--save", "", **quiet)
    wait_for(lambda: answers(redis) and answers(postgres))
    urls = {
        "broker_url": f"redis://127.0.0.1:{redis}/0",
        "database_url": f"postgresql://test@127.0.0.1:{postgres}/postgres",
    }
    return configure(
        workspace, cluster={"enabled": True, **urls}, validation={"problems": 3, **REAL_TIMINGS}
    )


@pytest.mark.slow
def test_steps_go_to_the_right_worker_and_outlive_a_killed_one(
    cluster, start, tmp_path, mi300x, monkeypatch
):
    measurer = start(*CLI, "worker", "--devices-only")
    monkeypatch.setenv("STAND_IN_CARDS", "0")
    doomed = start(*CLI, "worker", "--cpu-only")
    wait_for(lambda: has_worker_for(cluster, "mi300x") and has_worker_for(cluster, None))

    (tmp_path / "p.csv").write_text("m,n,k\n" + "".join(f"{m},24,40\n" for m in range(1, 9)))
    flags = ["--family", "triton", "--op", "gemm", "--device", "mi300x", "--limit", 1]
    swept = call("sweep", *flags, "--problems", tmp_path / "p.csv")
    assert swept.code == 0
    assert Path(swept.out.strip()).parent.name == "mi300x"
    (families := cluster.root / "assets_config" / "families").mkdir()
    (families / "own.yaml").write_text(
        "{op: own, runs_on: gpu, problem: {size: [1, 2], mode: up}, parameters: {FAST: [true]},"
        " run: [echo, '{mode} {size}{FAST} us'], time_pattern: 'up ([0-9]+)', time_unit: us}"
    )
    echoed = Path(call("sweep", "--family", "own", "--device", "mi300x").out.strip())
    assert "own:FAST=true,2,up,0.021," in echoed.read_text()
    echoed.unlink()
    search = ["--builds", 5, "--problem", "size=2"]
    searched = call("sweep", "--family", "own", "--device", "mi300x", *search)
    assert "own:FAST=true" in searched.err
    Path(searched.out.strip()).unlink()
    drop(cluster, "elsewhere.csv", timings(10), device="mi100")

    with cluster.lock("intake"):  # holds the first step up, so the kill lands in the middle of it
        run = start(*CLI, "run")
        leases = "????????-????-????-????-????????????.????????"
        wait_for(lambda: len(list((cluster.root / "running").glob(leases))) >= 3)
        doomed.kill()
        trainer = start(*CLI, "worker", "--cpu-only")
    assert run.wait(300) == 0

    assert [model.verdict.status for model in read_snapshot(cluster).models] == [
        "not_run",
        "passed",
    ]
    places = {}
    with dg.DagsterInstance.from_config(str(cluster.dagster_home())) as instance:
        for recorded in instance.get_runs():
            for entry in instance.all_logs(recorded.run_id, dg.DagsterEventType.ENGINE_EVENT):
                if worker := entry.dagster_event.engine_event_data.metadata.get("Celery worker"):
                    on_card = ".mi300x." in recorded.tags.get("dagster/partition", "")
                    places.setdefault(int(worker.value.split("@")[0].split("-")[1]), set()).add(
                        (entry.step_key, on_card)
                    )
    assert places[doomed.pid] == {("raw", False)}
    assert places[measurer.pid] == {("hardware_validation", True)}
    assert {
        ("raw", False),
        ("model", True),
        ("exports", True),
        ("hardware_validation", False),
    } <= places[trainer.pid]
    assert not list((cluster.root / "dagster").rglob("*.db"))


@pytest.mark.slow
def test_a_late_worker_runs_no_task_that_was_given_up(workspace, start, tmp_path):
    pytest.importorskip("dagster_celery")
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server")
    from celery import Celery
    from dagster._grpc.types import ExecuteStepArgs
    from dagster._serdes import pack_value

    from kernel_pipeline.defs.cluster.executor import RetriedTask, celery_settings

    port = free_port()
    server = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
    start(*server, cwd=tmp_path, stdout=subprocess.DEVNULL)
    wait_for(lambda: answers(port))
    broker = f"redis://127.0.0.1:{port}/0"
    configure(
        workspace, cluster={"enabled": True, "broker_url": broker, "worker_wait_seconds": 1e-6}
    )
    app = Celery(config_source=celery_settings(workspace), set_as_current=False)
    job = dg.build_reconstructable_job(
        "kernel_pipeline.defs.assembly", "job_named", (str(workspace.root), "ingest")
    )
    origin = job.get_python_origin()
    sent = []

    def send_step(run_id):
        # It lacks an argument, so a worker that begins it fails in other words.
        step = {"execute_step_args_packed": pack_value(ExecuteStepArgs(origin, run_id, ["raw"]))}

        def submit(queue):
            sent.append(app.send_task("execute_plan", [], step, queue=queue))
            return sent[-1]

        return RetriedTask(workspace, submit, None)

    with hold_lease(workspace, "living-run"):
        timed_out = send_step("living-run")
        wait_for(timed_out.ready)
        with pytest.raises(PipelineError, match="no worker takes CPU steps"):
            timed_out.get()
        send_step("living-run").revoke()
        send_step("killed-run")
        send_step("living-run")
        start(*CLI, "worker", "--cpu-only")
        wait_for(lambda: all(result.ready() for result in sent))
    causes = [str(result.result) for result in sent]
    assert "was cancelled" in causes[0]
    assert "was cancelled" in causes[1]
    assert "run ended" in causes[2]
    assert "executable_dict" in causes[3]
