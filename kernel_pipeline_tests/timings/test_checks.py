"""Which rows were checked and right, and which gave wrong numbers."""

import numpy as np
import pandas as pd
import pytest
import yaml

from kernel_pipeline import PipelineError, read
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.pipeline.tables import read_frame
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline_tests.libraries import library_samples
from kernel_pipeline_tests.support import KERNELS, call, normalize, timings

FOUR = timings(1)[:4]


def verdicts(rows):
    if "verified" not in rows:
        return None
    return [None if pd.isna(cell) else bool(cell) for cell in rows["verified"]]


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("correct", ["True", "False", "", "n/a"], [True, False, None, None]),
        ("mismatch", ["no", "yes", "", "0"], [True, False, None, True]),
        (
            "Disposition",
            ["passed", "incorrect", "not_verified", "failed"],
            [True, False, None, None],
        ),
        ("errRatio", ["0.0", "0.41", "-", "n/a"], [True, False, None, None]),
        ("error", ["", "wrong result: off by 2", "", "timeout"], [True, False, True, None]),
        ("status", ["ok", "mismatch", "unchecked", "crash"], [True, False, None, None]),
        ("verified", ["", "False", "", "True"], [None, False, None, True]),
        ("error", ["", "timeout", "", ""], None),
        ("status", ["ok", "success", "ok", "crash"], None),
        ("success", ["True", "True", "False", "True"], None),
        ("non_zero", ["9", "0", "9", "9"], None),
        ("correct", ["", "n/a", "skipped", ""], None),
    ],
)
def test_a_row_is_verified_only_where_its_output_was_checked(tmp_path, name, cells, expected):
    path, converted = tmp_path / "t.csv", tmp_path / "t.parquet"
    FOUR.assign(**{name: cells}).to_csv(path, index=False)
    frame = read(path, device="mi300x")
    assert verdicts(frame) == expected
    assert call("convert", "--input", path, "--output", converted, "--device", "mi300x").code == 0
    for again in (
        read(converted),
        read_frame(frame, Sidecar(), Settings(), pytest.fail).to_frame(),
    ):
        assert verdicts(again) == expected
        assert again["error"].fillna("").tolist() == frame["error"].fillna("").tolist()


def test_a_row_that_passed_but_has_no_time_is_not_verified(tmp_path):
    table = FOUR.assign(correct=True, latency_ms=[1, 0, np.nan, 1])
    rows = normalize(tmp_path, table.to_csv(index=False)).rows
    assert verdicts(rows) == [True, None, None, True]


@pytest.mark.parametrize("library", ["aiter", "cutlass", "ckprofiler"])
def test_the_valid_rows_of_a_library_that_checked_are_verified(tmp_path, library):
    rows = normalize(tmp_path, library_samples.SAMPLES[library]()).rows
    assert rows["verified"].fillna(False).tolist() == rows["is_valid"].tolist()


def test_a_log_with_no_complaint_shows_no_check(tmp_path):
    quiet = library_samples.ck_profiler().replace("Error: Incorrect results!\n", "")
    for log in (quiet, library_samples.hipblaslt()):
        assert "verified" not in normalize(tmp_path, log).rows


TABLE = timings(12)
IS_BAD = (TABLE["kernel"] == KERNELS[3]).to_numpy()
NOISE = np.random.default_rng(0).lognormal(0, 0.4, len(TABLE))
GROWTH = (TABLE["k"] / 128).to_numpy() ** 2
EVERY_OTHER = np.arange(len(TABLE)) % 2


def through(form, tmp_path, table, **source):
    """Reads a table as a CSV or as a DataFrame."""
    if form == "frame":
        return read_frame(table, Sidecar(device="mi300x", **source), Settings(), pytest.fail)
    return normalize(tmp_path, table.to_csv(index=False), **source)


def wrong(table):
    return table.rows["error"].astype("str").str.startswith("wrong result").fillna(False).tolist()


@pytest.mark.parametrize("form", ["csv", "frame"])
@pytest.mark.parametrize(
    ("name", "usual", "bad"),
    [
        ("max_rel", 4e-4 * NOISE, 1.0),
        ("max_rel", 4e-4 * NOISE, np.nan),
        ("relErr", 1e-3 * EVERY_OTHER, 0.3),
        ("norm_error", 4e-4, np.inf),
        ("error", 4e-4 * NOISE, 1.0),
        ("error", 0.0, 1.0),
        ("err", "1.5%", "6.25 %"),
        ("Mismatch (%)", NOISE / 2, 12),
        ("num_mismatches", 0, 3),
        ("max_abs_err", 1e-3 * GROWTH * NOISE, 0.5 * GROWTH),
        ("max_diff", 1e-7 + 1e-3 * EVERY_OTHER, 1.0),
        ("max_rel", "0.001", "nan"),
        ("max_err_vs_cuda", 1e-3 * NOISE, 30),
        ("calc_diff", 1e-5 * NOISE, 0.7),
        ("relative_l2", 1e-3, 0.7),
        ("cos_sim", 1 - 1e-4 * NOISE, -1),
        ("accuracy", 100 - NOISE / 100, 40),
        ("match_ratio", 1.0, 0.6),
        ("snr_db", np.where(EVERY_OTHER, np.inf, 55), 0.1),
    ],
)
def test_errors_that_stand_out_are_wrong_results(tmp_path, form, name, usual, bad):
    table = through(form, tmp_path, TABLE.assign(**{name: np.where(IS_BAD, bad, usual)}))
    assert wrong(table) == IS_BAD.tolist()
    assert verdicts(table.rows) == (~IS_BAD).tolist()
    assert table.problem_columns == [*"mnk", "split_k"]
    again = read_frame(table.to_frame(), Sidecar(), Settings(), pytest.fail)
    assert verdicts(again.rows) == verdicts(table.rows)


@pytest.mark.parametrize(
    ("name", "errors", "source"),
    [
        ("max_abs_err", 1e-3 * IS_BAD, {}),
        ("max_abs_err", 1e-3 * GROWTH * NOISE * np.where(IS_BAD, 4, 1), {}),
        ("rel_err", 0.06 * NOISE, {"dtype": "fp8"}),
        ("rel_err", 0.12 * NOISE, {"compute_dtype": "fp4"}),
    ],
)
def test_rounding_is_no_wrong_result(tmp_path, name, errors, source):
    table = through("csv", tmp_path, TABLE.assign(**{name: errors}), **source)
    assert table.rows["verified"].fillna(False).all()


@pytest.mark.parametrize(
    ("name", "usual", "bad"),
    [
        ("error", "", "AssertionError: Tensor-likes are not close!"),
        ("error", "", "Not equal to tolerance rtol=1e-07, atol=0"),
        ("error", "", "numerical error"),
        ("status", "PASS", "accuracy_fail"),
        ("status", "ok", "NaN output"),
        ("golden", "PASS (1e-3)", "FAIL (0.7)"),
        ("allClose", True, False),
        ("has_nan", False, True),
        ("no_nans", True, False),
        ("verify_failed", 0, 1),
        ("matches_torch", True, False),
        ("check", 1, 0),
    ],
)
def test_verdicts_in_other_words_are_wrong_results(tmp_path, name, usual, bad):
    table = through("csv", tmp_path, TABLE.assign(**{name: np.where(IS_BAD, bad, usual)}))
    assert wrong(table) == IS_BAD.tolist()
    assert table.problem_columns == [*"mnk", "split_k"]


@pytest.mark.parametrize(
    ("name", "usual", "bad", "kind"),
    [
        ("status", "ok", "garbled", "unreadable"),
        ("compile", "PASS", "FAIL", "failed"),
        ("error", "", "Check failed: smem <= limit", "failed"),
        ("error", "", "hipErrorInvalidValue: no info on the result", "failed"),
    ],
)
def test_other_words_cost_only_their_rows(tmp_path, name, usual, bad, kind):
    rows = through("csv", tmp_path, FOUR.assign(**{name: [usual, bad, usual, usual]})).rows
    assert rows["is_valid"].tolist() == [True, False, True, True]
    assert rows["error"][1].startswith(kind) and "verified" not in rows


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("causal", [True, False]),
        ("pass", ["fwd", "bwd"]),
        ("pass", [0, 1]),
        ("bounds_check", [True, False]),
        ("propagate_nan", [True, False]),
        ("residual", [True, False]),
        ("delta", [0.001, 1.5]),
        ("epilogue_op", ["pass", "relu"]),
    ],
)
def test_fields_stay_fields(tmp_path, name, values):
    table = through("csv", tmp_path, pd.concat(TABLE.assign(**{name: value}) for value in values))
    assert name in table.problem_columns and table.rows["is_valid"].all()


@pytest.mark.parametrize(
    "name", ["hip_error", "std_err", "latency_err", "err_ms", "error_code", "err_tol"]
)
def test_other_errors_check_no_output(tmp_path, name):
    rows = through("csv", tmp_path, TABLE.assign(**{name: np.where(IS_BAD, 9.5, 0.001)})).rows
    assert rows["is_valid"].all() and "verified" not in rows


def test_an_error_code_is_a_failure_and_no_check(tmp_path):
    rows = through("csv", tmp_path, FOUR.assign(error=[0, 700, 0, 0])).rows
    assert rows["error"].dropna().tolist() == ["failed: 700"] and "verified" not in rows


def test_most_rows_may_be_wrong(tmp_path):
    table = through("csv", tmp_path, TABLE.assign(max_rel=np.where(IS_BAD, 4e-4, 1.0)))
    assert wrong(table) == (~IS_BAD).tolist()


@pytest.mark.parametrize(
    ("name", "errors"),
    [
        ("max_rel", 1.0),
        ("error", 0.9 * NOISE),
        ("error", "40%"),
        ("cos_sim", 1 - 0.06 * NOISE),
        ("snr_db", 24 * NOISE**0.2),
        ("rel_error", 0.06 * NOISE),
        ("max_abs_err", np.where(IS_BAD, 4e-4, 1.0)),
        ("max_abs_err", np.where(IS_BAD, 1.0, 0.0)),
        ("max_abs_err", np.where(IS_BAD, 2.5, 0.1)),
    ],
)
def test_with_no_clear_limit_a_file_is_refused_with_its_sidecar(tmp_path, name, errors):
    table = TABLE.assign(**{name: errors})
    with pytest.raises(PipelineError, match=f"column {name} holds errors") as refusal:
        through("csv", tmp_path, table)
    sidecar = yaml.safe_load(str(refusal.value).partition("\n")[2])
    assert any(wrong(through("csv", tmp_path, table, **sidecar)))
    assert through("csv", tmp_path, table, ignore=[name]).rows["is_valid"].all()
    assert through("csv", tmp_path, table.assign(correct=True)).rows["verified"].all()


@pytest.mark.parametrize("source", [{}, {"wrong_result": {"column": "error", "limit": "5%"}}])
def test_percentages_mix_with_words(tmp_path, source):
    table = FOUR.assign(error=["4.99%", "5.01%", "failed", "n/a"], latency_ms=[1, 1, np.inf, 1])
    rows = through("csv", tmp_path, table, **source).rows
    assert rows["error"].dropna().tolist() == ["wrong result: error is above 5%", "failed: failed"]
    assert verdicts(rows) == [True, False, None, None]


def test_a_kernel_that_did_not_run_gave_no_wrong_result(tmp_path):
    table = FOUR.assign(errRatio=[0, 1, 1, 0.4], latency_ms=[1, -1, 1, np.nan])
    assert wrong(through("csv", tmp_path, table)) == [False, False, True, True]


def test_a_limit_that_was_given_survives_conversion(tmp_path):
    rule = {"column": "errRatio", "limit": "0.5"}
    table = through("csv", tmp_path, FOUR.assign(errRatio=[0, 0.3, 0.6, 0]), wrong_result=rule)
    again = read_frame(table.to_frame(), Sidecar(), Settings(), pytest.fail)
    assert verdicts(again.rows) == [True, True, False, True]


def test_gaps_on_whole_problems_are_checks_that_were_not_run(tmp_path):
    is_large = (TABLE["m"] > TABLE["m"].median()).to_numpy()
    rows = through("frame", tmp_path, TABLE.assign(max_rel=np.where(is_large, np.nan, 1e-3))).rows
    assert rows["is_valid"].all() and rows["verified"].isna().tolist() == is_large.tolist()


def test_a_wide_tables_errors_belong_to_their_own_kernels(tmp_path):
    text = "m,n,k,ck_ms,ck_rel_err,ck_v2_ms,ck_v2_rel_err,ref_ms\n64,64,64,1,0.001,1,0.97,1\n"
    table = normalize(tmp_path, text, time_columns=["ck_ms", "ck_v2_ms", "ref_ms"])
    assert verdicts(table.rows) == [True, False, None]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("name,m,n,k,latency(ms),tflops(TFlops)", "k{},1000,1000,1000,1,2"),
        ("DataType,Chip,TransA,TransB,G,M,K,N,PerfConfig,TFlops", "f16,gfx942,0,0,1,8,8,8,v{},2"),
    ],
    ids=["tile_engine", "rocMLIR"],
)
def test_a_column_of_errors_counts_in_a_format_that_has_none_of_its_own(tmp_path, header, row):
    lines = [f"{row.format(place)},{error}" for place, error in enumerate([0.001, 0.002, 1.0])]
    text = "\n".join([f"{header},max_rel", *lines, ""])
    assert wrong(normalize(tmp_path, text)) == [False, False, True]
    rule = {"column": "max_rel", "limit": "0.0015"}
    assert wrong(normalize(tmp_path, text, wrong_result=rule)) == [False, True, True]


COMPLAINT = "Error: Incorrect results!\n"
PROFILER = library_samples.ck_profiler(1)


@pytest.mark.parametrize(
    "text",
    [
        PROFILER.replace(COMPLAINT, "") + COMPLAINT,
        PROFILER.replace(COMPLAINT, COMPLAINT * 2),
        PROFILER.replace(f"{COMPLAINT}Perf: ", f"{COMPLAINT}Perf: cut off\nPerf: "),
        library_samples.hipblaslt(1) + COMPLAINT,
        FOUR.to_csv(index=False) + COMPLAINT,
        FOUR.to_csv(index=False) + "MISMATCH at 3, got 1, not 2\n",
        '{"name": "a", "problem": {"m": 8, "n": 8, "k": 8}, "perf_result": {"latency(ms)": 1}}\n'
        "Verification failed, skip kernel: b\n",
    ],
    ids=["streams apart", "in a lump", "damaged line", "hipBLASLt", "table", "with commas", "CK"],
)
def test_a_complaint_that_matches_no_row_refuses_the_file(tmp_path, text):
    with pytest.raises(PipelineError, match=r"1 complaint of a wrong result .* \(line [0-9]+\)"):
        normalize(tmp_path, text)


def test_a_run_whose_command_turned_the_check_off_is_not_verified(tmp_path):
    command = "+ ckProfiler gemm_universal 2 1 {} 1 0 1\n"
    text = command.format(1) + PROFILER + command.format(0) + PROFILER.replace(COMPLAINT, "")
    rows = normalize(tmp_path, text).rows
    checked, unchecked = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    assert checked["verified"].sum() == checked["is_valid"].sum() > 0
    assert unchecked["verified"].isna().all()
