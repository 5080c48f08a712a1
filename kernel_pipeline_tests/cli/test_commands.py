import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

from kernel_pipeline_tests.support import REAL_TIMINGS, call, configure, timings
from kernel_pipeline_tests.timings.samples import FORMATS

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def test_convert_has_the_defaults_and_output_names_of_cks_scripts(tmp_path):
    for name in ("sweep JSON", "conv forward"):
        (tmp_path / name).write_text(FORMATS[name][0])
    called = call(
        "convert", "--input", tmp_path / "conv forward", "--output", tmp_path / "conv.parquet"
    )
    assert called.code == 0
    assert "gfx950" in called.err
    assert "84 valid" in called.out
    flags = ["--input", tmp_path / "sweep JSON", "--output", tmp_path / "new" / "g.parquet"]
    merged = [tmp_path / "conv.parquet"] * 2
    assert call("convert", *flags, "--arch", "gfx942", "--merge_with", *merged).code == 0
    rows = pd.read_parquet(tmp_path / "new" / "g_merged.parquet")
    assert rows["device"].tolist() == ["mi300a"] * 84 + ["mi355x"] * 168
    assert rows["hw_num_xcd"][0] == 6
    assert rows["hw_lds_capacity"][84] == 163840
    assert rows["block_size"][84] == 32
    assert not (tmp_path / "workspace").exists()


def test_convert_imports_no_dagster_and_spares_its_input(tmp_path):
    (tmp_path / "a.csv").write_text(FORMATS["driver CSV"][0])
    command = [sys.executable, "-X", "importtime", "-m", "kernel_pipeline", "convert"]
    command += ["--input", "a.csv", "--output", "a.parquet"]
    imports = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stderr
    assert "pyarrow" in imports and "dagster" not in imports
    assert call("convert", "--input", tmp_path / "a.csv", "--output", tmp_path / "a.csv").code == 1


@pytest.mark.slow
def test_run_refuses_a_broken_file_and_goes_on(workspace, tmp_path):
    timings(12).to_csv(tmp_path / "good.csv", index=False)
    (tmp_path / "broken.csv").write_text("kernel,latency_ms\n")
    files = [tmp_path / name for name in ("broken.csv", "good.csv", "absent.csv")]
    called = call("run", *files, "--device", "mi100")
    assert called.code == 1
    assert "broken.csv is refused" in called.err
    assert "absent.csv: no such file" in called.err
    status = json.loads(call("status", "--json").out)
    assert [(drop["name"], drop["status"]) for drop in status["drops"]] == [
        ("broken.csv", "refused"),
        ("good.csv", "ingested"),
    ]
    (model,) = status["models"]
    assert model["version"] == 1
    assert model["problems"] == 12
    assert model["validation"]["status"] == "not_run"
    assert "mi100 is not attached" in model["validation"]["reason"]
    assert call("run").code == 0
    assert json.loads(call("status", "--json").out) == status


def test_a_refused_file_is_fixed_by_running_it_with_its_device(workspace, tmp_path):
    timings(3).to_csv(tmp_path / "a.csv", index=False)
    assert "Pass --device" in call("run", tmp_path / "a.csv").err
    assert call("run", tmp_path / "a.csv", "--device", "mi100", "--no-validate").code == 0
    assert [drop["status"] for drop in json.loads(call("status", "--json").out)["drops"]] == [
        "ingested"
    ]


def test_a_newer_workspace_and_a_mistaken_setting_are_refused_by_name(workspace):
    configure(workspace, validation={"problem": 3})
    assert "validation.yaml: problem: unknown key" in call("ui").err
    (workspace.root / "workspace.json").write_text('{"format": 99}')
    called = call("status")
    assert called.code == 1
    assert "format 99" in called.err


@needs_cc
@pytest.mark.slow
def test_a_budget_sweep_of_convolutions_is_validated_three_ways(workspace):
    configure(workspace, validation={"timing": {"budget_ms": 2}, **REAL_TIMINGS})
    swept = pd.read_csv(
        call(
            "sweep", "--family", "cpu", "--op", "grouped_conv", "--limit", 8, "--budget", 150
        ).out.strip()
    )
    assert len(swept.drop_duplicates(list(swept)[:-4])) == 150
    assert swept["is_valid"].all()
    call("run", "--no-validate")
    samples = {}
    for flags in (["--problems", 3], ["--problems", 3, "--training"], ["--fresh", 3]):
        (validation,) = json.loads(call("validate", "--json", *flags).out)
        assert validation["status"] == "passed"
        assert validation["problems"] == 3
        assert all(
            r["pick"]["tflops"] > 0 < r["predicted_tflops"] and r["interval"]
            for r in validation["results"]
        )
        samples[validation["sample"]] = {result["problem"] for result in validation["results"]}
    assert samples["held_out"] == samples["training"]
    assert not samples["fresh"] & samples["training"]


@needs_cc
@pytest.mark.slow
def test_a_killed_sweep_frees_its_device_and_resumes_without_repeating(workspace):
    command = [sys.executable, "-m", "kernel_pipeline", "sweep"]
    command += ["--family", "cpu", "--op", "gemm", "--limit", "4"]
    with subprocess.Popen(command) as first:
        while not any(
            path.read_text().count("\n") > 8 for path in workspace.root.glob("sweeps/*.csv")
        ):
            assert first.poll() is None
            time.sleep(0.01)
        first.kill()
    (journal,) = workspace.root.glob("sweeps/*.csv")
    journaled = journal.read_text().rpartition("\n")[0]
    called = call(*command[3:])
    text = Path(called.out.strip()).read_text()
    assert "resuming" in called.err
    assert text.startswith(journaled)
    assert text.count("\n") == 1 + 160 * 4
