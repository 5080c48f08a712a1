import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import dagster as dg
import pytest

from kernel_pipeline.defs.server import current_token
from kernel_pipeline.pipeline.scheduling import stale_report
from kernel_pipeline.pipeline.status import read_snapshot, report_path
from kernel_pipeline.report.status import scored_problems
from kernel_pipeline_tests.support import (
    KEY,
    REAL_TIMINGS,
    call,
    configure,
    drop,
    free_port,
    ingest,
    timings,
    wait_for,
)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_dropped_files_become_a_validated_model_with_nobody_pressing_anything(workspace, tmp_path):
    configure(
        workspace,
        ingest={"settle_seconds": 1},
        schedule={"sensor_seconds": 3},
        validation={"problems": 4, **REAL_TIMINGS},
    )
    flags = ["--family", "cpu", "--op", "gemm", "--limit", 6]
    swept = call("sweep", *flags, "--workspace", tmp_path / "elsewhere").out.strip()
    port = free_port()
    header, *rows = Path(swept).read_text().splitlines(keepends=True)
    (workspace.inbox / "cpu").mkdir()
    for name, part in (
        ("a.csv", rows[:240]),
        ("copy of a.csv", rows[:240]),
        ("b.csv", rows[240:480]),
        ("broken.csv", []),
    ):
        (workspace.inbox / "cpu" / name).write_text("".join([header, *part]))
    ui = subprocess.Popen([sys.executable, "-m", "kernel_pipeline", "ui", "--port", str(port)])
    try:
        wait_for(
            lambda: (
                any(m.verdict and m.verdict.problems for m in read_snapshot(workspace).models)
                and not stale_report(workspace)
            )
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}/server_info?token={current_token(workspace)}"
        ) as answer:
            assert answer.status == 200
        assert call("select", "--problem", "m=64,n=64,k=64").code == 0
    finally:
        ui.send_signal(signal.SIGTERM)
        assert ui.wait(60) == 0
    status = read_snapshot(workspace)
    assert [
        (model.served_number, scored_problems(model), model.verdict.problems)
        for model in status.models
    ] == [(1, 80, 4)]
    assert [file.status for file in status.drops] == ["ingested", "ingested", "refused"]
    assert (workspace.inbox / "cpu" / "broken.csv").exists()
    assert (workspace.root / "exports" / status.models[0].key / "selector.hpp").exists()
    assert status.models[0].key in report_path(workspace).read_text()
    with dg.DagsterInstance.from_config(os.fspath(workspace.dagster_home())) as instance:
        jobs = [run.job_name for run in instance.get_runs()]
    assert [jobs.count(name) for name in ("ingest", "train", "validate")] == [1, 1, 1]
    with socket.socket() as again, pytest.raises(ConnectionRefusedError):
        again.connect(("127.0.0.1", port))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_real_schedule_ticks_train_and_validate_again_and_the_link_opens_the_report(
    workspace, tmp_path, device
):
    configure(workspace, validation={"problems": 2, **REAL_TIMINGS}, exports={"formats": ["model"]})
    assert call("sweep", "--family", "cpu", "--op", "gemm", "--limit", 5).code == 0
    assert call("run").code == 0
    (on_host,) = read_snapshot(workspace).models
    drop(workspace, "a.csv", timings(10))
    ingest(workspace)
    night = {"train_only_at_night": True, "revalidate_after_days": 1e-6}
    configure(workspace, schedule={"nightly_cron": "* * * * *", **night})
    port = free_port()
    with (tmp_path / "terminal").open("w") as terminal:
        command = [sys.executable, "-m", "kernel_pipeline", "ui", "--port", str(port)]
        ui = subprocess.Popen(command, stderr=terminal)
    try:
        wait_for(
            lambda: (
                len(workspace.model(on_host.key).validations(1).history()[0]) > 1
                and KEY in report_path(workspace).read_text()
            )
        )
        browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        browser.addheaders = [("Authorization", f"Bearer {current_token(workspace)}")]
        assert KEY in browser.open(f"http://127.0.0.1:{port}/report.html").read().decode()
        launch = """mutation { launchRun(executionParams: {selector: {jobName: "update_all",
            repositoryName: "__repository__",
            repositoryLocationName: "kernel_pipeline.definitions"}}) { __typename } }"""
        as_json = {"Content-Type": "application/json"}
        query = json.dumps({"query": launch}).encode()
        browser.open(urllib.request.Request(f"http://127.0.0.1:{port}/graphql", query, as_json))
        with dg.DagsterInstance.from_config(os.fspath(workspace.dagster_home())) as instance:
            wait_for(lambda: instance.get_runs(dg.RunsFilter(job_name="update_all"))[0].is_success)
            by_night = {
                (run.job_name, run.tags["dagster/partition"])
                for run in instance.get_runs()
                if "dagster/schedule_name" in run.tags
            }
    finally:
        ui.send_signal(signal.SIGTERM)
        assert ui.wait(60) == 0
    assert {("train", KEY), ("validate", on_host.key)} <= by_night
    assert " DEBUG " not in (tmp_path / "terminal").read_text()
