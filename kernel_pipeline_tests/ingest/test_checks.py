"""Which rows were checked and right, and which gave wrong numbers."""

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline import read
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.data.source import Source
from kernel_pipeline.pipeline.tables import read_frame
from kernel_pipeline_tests.ingest import library_samples
from kernel_pipeline_tests.support import call, normalize, timings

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
        ("errRatio", ["0.0", "0.41", "", "n/a"], [True, False, None, None]),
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
    for again in (read(converted), read_frame(frame, Source(), Settings(), pytest.fail).to_frame()):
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
