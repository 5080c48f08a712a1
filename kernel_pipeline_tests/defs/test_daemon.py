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

from kernel_pipeline.pipeline.stages import stale_report
from kernel_pipeline.store.reports import report_path
from kernel_pipeline.store.status import read_status
from kernel_pipeline_tests.support import call, configure, free_port, wait_for


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_dropped_files_become_a_validated_model_with_nobody_pressing_anything(workspace, tmp_path):
    configure(
        workspace,
        ingest={"settle_seconds": 1},
        schedule={"sensor_seconds": 3},
        validation={"problems": 4, "good": 0.01},  # real timings must not decide the outcome
    )
    swept = call(
        "sweep",
        "--family",
        "cpu",
        "--op",
        "gemm",
        "--limit",
        6,
        "--workspace",
        tmp_path / "elsewhere",
    ).out.strip()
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
                any(m.validation.problems for m in read_status(workspace).models)
                and not stale_report(workspace)
            )
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}/server_info"
        ) as answer:
            assert answer.status == 200
        assert call("select", "--problem", "m=64,n=64,k=64").code == 0
    finally:
        ui.send_signal(signal.SIGTERM)
        assert ui.wait(60) == 0
    status = read_status(workspace)
    assert [
        (model.version, model.problems, model.validation.problems) for model in status.models
    ] == [(1, 80, 4)]
    assert [each.status for each in status.drops] == ["ingested", "ingested", "refused"]
    assert (workspace.inbox / "cpu" / "broken.csv").exists()
    assert (workspace.root / "exports" / status.models[0].key / "selector.hpp").exists()
    assert status.models[0].key in report_path(workspace).read_text()
    with dg.DagsterInstance.from_config(os.fspath(workspace.dagster_home())) as instance:
        jobs = [run.job_name for run in instance.get_runs()]
    assert [jobs.count(name) for name in ("ingest", "train", "validate")] == [1, 1, 1]
    with socket.socket() as again, pytest.raises(ConnectionRefusedError):
        again.connect(("127.0.0.1", port))
