import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

from kernel_pipeline import PipelineError, Selector
from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.libraries.ck.building.builder import _first_error, reports_by_kernel
from kernel_pipeline.libraries.ck.building.checkout import Checkout
from kernel_pipeline.measure.runner import Kernel, NotPrepared
from kernel_pipeline.pipeline.targets import choose_target
from kernel_pipeline.pipeline.validation.validate import validate
from kernel_pipeline_tests.stand_ins import make_ck_checkout
from kernel_pipeline_tests.support import (
    call,
    catch_up,
    ck_gemm,
    configure,
    drop,
    slow_but_the_first,
)
from kernel_pipeline_tests.timings.samples import CK, FORMATS, conv_csv, driver_rows

GEMM = {"m": 64, "n": 128, "k": 256}
CONV = {"N": 2, "C": 8, "K": 8, "Hi": 9, "Wi": 9, "Y": 3, "X": 3}


@pytest.fixture
def checkout(workspace, tmp_path):
    configure(workspace, ck=make_ck_checkout(tmp_path / "ck"), validation={"run_seconds": 3})
    return tmp_path / "ck"


def calls(checkout):
    return (checkout / "dispatcher/build/calls.log").read_text().split()


def build(workspace, op, names, device="mi300x"):
    target = choose_target(workspace, "ck", op)
    task = (target.problem(CONV if op == "conv" else GEMM), [*map(Kernel.named, names)])
    return target.family.build(Catalog.load(workspace.settings).named(device), [task], Observer())


def test_one_call_builds_all_and_the_cache_follows_arch_sources_and_compiler(workspace, checkout):
    names = [ck_gemm(), ck_gemm("64x64x64", "mem")]
    config = json.loads(build(workspace, "gemm", names)[names[0]].read_text())
    assert not config["pad_m"]
    assert config["dtype_c"] == "bf16"
    assert config["gfx_arch"] == "gfx942"
    build(workspace, "gemm", [name.replace("_universal", "") for name in names])
    assert calls(checkout) == ["2"]
    build(workspace, "gemm", names, "mi355x")
    (checkout / "dispatcher/codegen/new.py").write_text("")
    build(workspace, "gemm", names[:1])
    (checkout / "hipcc").write_text("#!/bin/sh\necho 'HIP version: 7.2.0'\n")
    build(workspace, "gemm", names[:1])
    assert calls(checkout) == ["2", "2", "1", "1"]


@pytest.mark.slow
def test_builds_on_one_checkout_wait_for_each_other(workspace, checkout, monkeypatch):
    monkeypatch.setenv("STAND_IN_BUILD_SECONDS", "1")
    with ThreadPoolExecutor(2) as pool:
        built = list(
            pool.map(
                lambda tile: build(workspace, "gemm", [ck_gemm(tile)]), ["64x64x64", "128x64x64"]
            )
        )
    assert all(isinstance(path, Path) for results in built for path in results.values())


def test_waves_come_from_the_checkouts_table(workspace, checkout):
    name = "grouped_conv_forward_bf16_2d_64x64x64_mem_interwave_gm2_dsb"
    assert (
        "64x64x64_1x4x1_16x16x16_mem_interwave_gm2_dsb"
        in build(workspace, "conv", [name])[name].name
    )


@pytest.mark.parametrize(
    ("op", "name"),
    [
        ("conv", "grouped_conv_bwd_data_bf16_2d_64x64x64_compv5_intrawave"),
        ("conv", "grouped_conv_forward_bf16_2d_64x64x64_compv3_interwave"),
        ("conv", "grouped_conv_forward_bf16_2d_128x128x64_mem_intrawave"),
        ("gemm", ck_gemm(padded=True) + "_vec2_2_8"),
    ],
)
def test_a_substituted_kernel_is_refused(workspace, checkout, op, name):
    assert "substituted" in build(workspace, op, [name])[name].detail


def test_an_old_name_is_built_only_if_it_can_be_resolved(workspace, checkout):
    old = "grouped_conv_forward_bf16_2d_64x64x64_"
    assert isinstance(build(workspace, "conv", [old + "compv3"])[old + "compv3"], Path)
    with pytest.raises(PipelineError, match="do not tell which kernel"):
        build(workspace, "conv", [old + "compv4"])


def test_each_failed_build_has_its_own_reason_and_names_the_whole_log(workspace, checkout):
    start = "grouped_conv_forward_bf16_2d_64x64x64_"
    reasons = {
        "invalid_intrawave": "config remains invalid",
        "broken_intrawave": f"pipeline.hpp:7:1: error: no such pipeline in {start}broken_intrawave (",
        "unknown_intrawave": "KeyError: 'unknown'",
        "broken_intrawave_dsb": f"no such pipeline in {start}broken_intrawave_dsb (",
        "silent_intrawave": "gave no reason",
    }
    built = build(workspace, "conv", [start + end for end in (*reasons, "mem_intrawave")])
    (log,) = workspace.build_cache.glob("ck/*.log")
    for end, words in reasons.items():
        assert words in built[start + end].detail
        assert str(log) in built[start + end].detail
    assert log.read_text().count("in instantiation") == 600
    assert built[f"{start}mem_intrawave"].is_file()


def test_a_report_by_number_goes_to_no_kernel_if_ck_merged_some():
    log = "Generating {} grouped-conv kernels\n  FAIL [1] codegen: no\n  OK [0] codegen: a.hpp\n"
    assert reports_by_kernel(log.format(3), ["a", "b", "c"]) == {"b": "FAIL [1] codegen: no"}
    assert reports_by_kernel(log.format(2), ["a", "b", "c"]) == {}


def test_a_report_runs_on_over_the_generators_own_log_lines():
    log = "  FAIL [0] codegen: INFO: start\nERROR: no such tile\nERROR building b: no disk\n"
    reports = reports_by_kernel(log, ["a", "b"])
    assert [_first_error(reports[name]) for name in "ab"] == [
        "ERROR: no such tile",
        "ERROR building b: no disk",
    ]


def test_the_time_limit_of_a_build_reaches_ck_where_it_takes_one(workspace, checkout):
    slow = ck_gemm(pipeline="slow")
    assert build(workspace, "gemm", [slow])[slow].is_file()
    assert not list(workspace.build_cache.glob("ck/*.log"))
    batched = slow.replace("_universal", "") + "_batched"
    failure = build(workspace, "batched_gemm", [batched])[batched]
    assert failure.detail.startswith("Timeout: compile exceeded 300 s")


@pytest.mark.slow
def test_each_fault_costs_only_its_own_kernel(workspace, checkout, mi300x, monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "5")
    kinds = {
        "broken": "build",
        "crashes": "crash",
        "mem": None,
        "hangs": "timeout",
        "quits": "crash",
        "wrong": "wrong result",
        "zeros": "wrong result",
        "rejects": "unsupported",
        "unfit": "unsupported",
        "fails": "launch",
        "compv3": None,
    }
    target = choose_target(workspace, "ck", "gemm", dtype="bf16")
    task = (target.problem(GEMM), [Kernel.named(ck_gemm(pipeline=name)) for name in kinds])
    with target.family.open(target.cards(Catalog.load(workspace.settings)), [task], Observer()) as (
        runner,
    ):
        measurements = runner.measure(*task, workspace.settings.validation.timing)
    assert [timed.failure and timed.failure.kind for timed in measurements] == list(kinds.values())
    assert "no such pipeline" in measurements[0].failure.detail
    assert "a HIP call or the launch failed" in measurements[-2].failure.detail
    assert len(measurements[2].samples_ms) == len(measurements[-1].samples_ms) == 5
    assert set((checkout / "cards.log").read_text().split()) == {"5"}


def measure(workspace, names, fields=GEMM):
    target = choose_target(workspace, "ck", "gemm", dtype="bf16")
    task = (target.problem(fields), [*map(Kernel.named, names)])
    cards = target.cards(Catalog.load(workspace.settings))
    with target.family.open(cards, [task], Observer()) as (runner,):
        return runner.measure(*task, workspace.settings.validation.timing)


def test_a_stream_k_budget_comes_from_the_name_alone(workspace, checkout, mi300x, monkeypatch):
    monkeypatch.setenv("CK_TILE_STREAMK_BUDGET_PCT", "10")
    names = [ck_gemm(), ck_gemm() + "_streamk", ck_gemm() + "_streamk|budget_pct=25"]
    plain, full, quarter = (timed.latency_ms for timed in measure(workspace, names))
    assert [full, quarter] == pytest.approx([plain, 4 * plain])
    assert calls(checkout) == ["2"]
    for worker in checkout.glob("tile_engine/ops/gemm/*.py"):
        worker.write_text("")
    with pytest.raises(PipelineError, match="ignores CK_TILE_STREAMK_BUDGET_PCT"):
        build(workspace, "gemm", names)


@pytest.mark.slow
def test_time_on_the_host_is_charged_to_no_kernel(workspace, checkout, mi300x, monkeypatch):
    configure(workspace, validation={"run_seconds": 1})
    monkeypatch.setenv("STAND_IN_PREPARE_SECONDS", "1.5")
    names = [ck_gemm(), ck_gemm(pipeline="mem")]
    large = {"m": 64, "n": 32768, "k": 4096}
    assert [timed.failure for timed in measure(workspace, names, large)] == [None, None]
    with pytest.raises(NotPrepared, match="could not set it up"):
        measure(workspace, names)


@pytest.mark.slow
def test_a_kernel_that_hangs_first_differs_from_a_slow_host(workspace, checkout, mi300x):
    configure(workspace, validation={"run_seconds": 2})
    hung, working = measure(workspace, [ck_gemm(pipeline="hangs"), ck_gemm()])
    assert (hung.failure.kind, working.failure) == ("timeout", None)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    slow_but_the_first(
        ["driver CSV", "batched", "conv forward", "conv bwd_data 3-D", "conv bwd_weight"]
    ),
)
@pytest.mark.usefixtures("good_models")
def test_a_drop_of_cks_is_validated_through_the_checkout(workspace, checkout, mi300x, name):
    text, key = FORMATS[name]
    (workspace.inbox / "mi300x").mkdir()
    (workspace.inbox / "mi300x" / "drop.csv").write_text(text)
    catch_up(workspace)
    result, _ = validate(workspace, key, Observer(), problems=2)
    assert result.problems == 2
    assert result.failed_picks == {}
    assert len(calls(checkout)) == 1
    assert ("NOT checked" in result.method) == ("conv" in name)
    assert "caches warm" in result.method
    assert "flush" not in result.method
    assert "HIP 7.1.0" in result.toolchain


def test_unresolved_names_and_a_missing_checkout_give_not_run(workspace, mi300x, tmp_path):
    drop(workspace, "gemm.csv", pd.DataFrame(driver_rows()))
    (workspace.inbox / "mi300x" / "old.csv").write_text(
        conv_csv("forward").replace("mem_interwave_gm2_dsb", "compv4")
    )
    catch_up(workspace)
    result, _ = validate(workspace, CK, Observer())
    assert result.status == "not_run"
    assert "ck.yaml" in result.reason
    configure(workspace, ck=make_ck_checkout(tmp_path / "ck"))
    result, _ = validate(workspace, FORMATS["conv forward"][1], Observer())
    assert result.status == "not_run"
    assert "do not tell" in result.reason


@pytest.mark.slow
def test_a_sweep_takes_a_kernel_set_and_uses_every_card(
    workspace, checkout, mi300x, tmp_path, monkeypatch
):
    monkeypatch.setenv("STAND_IN_CARDS", "2")
    (tmp_path / "p.json").write_text(
        json.dumps([{"M": 64 * i, "N": 64, "K": 64} for i in range(1, 5)])
    )
    flags = ["--config", "sample", "--limit", 3, "--problems", tmp_path / "p.json"]
    called = call("sweep", "--family", "ck", "--op", "gemm_universal", *flags)
    rows = pd.read_csv(called.out.strip())
    assert len(rows) == 12
    assert rows["is_valid"].all()
    assert set((checkout / "cards.log").read_text().split()) == {"0", "1"}
    assert call("sweep", "--family", "ck", "--op", "gemm_universal").code == 2
    catch_up(workspace)
    assert "it knows only 3 of its family's" in Selector.load().caveat


def test_doctor_names_each_missing_prerequisite(workspace, checkout):
    for name in (
        "hipcc",
        "dispatcher/build/libck_tile_dispatcher.a",
        "dispatcher/python/batched_gemm_utils.py",
    ):
        (checkout / name).unlink()
    missing = [line for line in call("doctor").out.splitlines() if line.startswith("missing  ck")]
    for remedy, line in zip(("install ROCm", "cmake", "update it"), missing, strict=True):
        assert remedy in line


def test_what_only_some_runs_need_is_named_but_stops_no_build(workspace, checkout, tmp_path):
    python = tmp_path / "python"
    python.write_text(
        f'#!/bin/sh\ncase "$2" in *ml_dtypes*|*libamdhip64*) exit 1;; esac\nexec {sys.executable} "$@"\n'
    )
    python.chmod(0o755)
    lacking = Checkout(workspace.settings.ck.model_copy(update={"python": str(python)}))
    (runtime,) = lacking.missing(None)
    assert "libamdhip64.so" in runtime
    with (checkout / "dispatcher/python/gemm_utils.py").open("a") as module:
        module.write("def to_fp8():\n    import ml_dtypes\n")
    assert "ml_dtypes" in lacking.missing(None)[0]
    assert lacking.missing("gemm_universal") == lacking.missing("grouped_conv") == []


def test_the_runtime_is_found_through_rocm_path(workspace, checkout, mi300x):
    assert Checkout(workspace.settings.ck).missing(None) == []


def test_batched_gemm_needs_no_dispatcher_library(workspace, checkout):
    shutil.rmtree(checkout / "dispatcher/build")
    assert Checkout(workspace.settings.ck).missing("batched_gemm") == []
    assert "cmake" in Checkout(workspace.settings.ck).missing("gemm_universal")[0]
    name = ck_gemm().replace("_universal", "") + "_batched"
    assert build(workspace, "batched_gemm", [name])[name].is_file()
