"""An export's predicted times are no measurements, whatever has saved the file since."""

import io

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline.common.settings import Settings
from kernel_pipeline.pipeline.tables import read_frame
from kernel_pipeline.timings.predicted_time_marker import are_predicted, predicted_text
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline_tests.libraries import library_samples as samples
from kernel_pipeline_tests.support import normalize


@pytest.mark.parametrize("filler", [np.nan, 0])
def test_rounded_aiter_rows_are_told_from_those_measured_since(tmp_path, filler):
    table = pd.read_csv(io.StringIO(samples.aiter(1)))[:4]
    table["tflops"] = [21.5, 21.5, np.nan, 21.5]
    # Exported, measured, and two rows as some shipped tables have them.
    table["bw"] = [filler, 500, filler, 500]
    table["errRatio"] = [filler, 0, filler, filler]
    text = table.to_csv(index=False)
    for source in ({}, {"ignore": ["bw"]}):
        rows = normalize(tmp_path, text, **source).rows
        assert rows["is_valid"].tolist() == [False, True, True, True]
    frame = read_frame(table[:1], Sidecar(device="mi300x"), Settings(), lambda _: None)
    assert frame.rows["error"].str.startswith("not measured").all()


def test_rounded_hipblaslt_rows_are_told_from_those_measured_since(tmp_path):
    text = samples.tuning_file().replace(",512,1,1,", ",512,1,0,", 1)
    assert normalize(tmp_path, text).rows["is_valid"].tolist() == [False, True]


def test_rounded_find_db_entries_are_told_from_those_measured_since(tmp_path):
    text = samples.find_db(1).replace(",0,", ",00,") + samples.find_db(2).split()[1] + "\n"
    rows = normalize(tmp_path, text, samples.FIND_DB).rows
    assert rows["is_valid"].tolist() == [False, True, True, True]


def test_times_that_a_spreadsheet_cut_short_keep_their_mark():
    measured = np.random.default_rng(0).lognormal(0, 3, 100_000)
    for digits in (9, 10, 11):
        saved = np.array([float(f"{float(predicted_text(ms)):.{digits}g}") for ms in measured[:50]])
        assert are_predicted(np.append(saved, [1.25] * 50)).tolist() == [True] * 50 + [False] * 50
        assert not are_predicted(np.array([float(f"{ms:.{digits}g}") for ms in measured])).any()
