"""The libraries' readers together, and the DataFrames that go through them."""

import json
import tempfile

import pandas as pd
import pytest

from kernel_pipeline import PipelineError
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.libraries import modules_for
from kernel_pipeline.pipeline.tables import read_frame
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline_tests.libraries import library_samples
from kernel_pipeline_tests.support import normalize, timings
from kernel_pipeline_tests.timings import samples

TEXTS = {name: text for name, (text, _) in samples.FORMATS.items()}
TEXTS |= {name: write() for name, write in library_samples.SAMPLES.items()}


@pytest.mark.parametrize("name", TEXTS)
def test_the_order_of_the_libraries_decides_no_files_format(name):
    libraries = [
        module.__name__
        for module in modules_for("timings")
        if any(reader.recognises(TEXTS[name], Sidecar()) for reader in module.FORMATS.readers)
    ]
    assert len(libraries) <= 1


def test_json_may_hold_nan_and_infinity(tmp_path):
    results = samples.sweep_results()
    first, second, *_ = results[0]["benchmarks"]
    first.update(avg_time_ms=float("nan"), tflops=float("nan"))
    second.update(avg_time_ms=float("inf"), tflops=0)
    rows = normalize(tmp_path, json.dumps(results)).rows
    assert rows["is_valid"].tolist()[:3] == [False, False, True]


def test_a_frame_reads_as_its_parquet_and_writes_no_file(tmp_path, monkeypatch):
    frame = timings(4).assign(host="a", repeat=pd.Categorical([1] * len(timings(4))), done=True)
    expected = normalize(tmp_path, frame.to_parquet(index=False))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    binned = frame.assign(size_class=pd.cut(frame["m"], 2))
    table = read_frame(binned, Sidecar(device="mi300x"), Settings(), lambda _: None)
    pd.testing.assert_frame_equal(table.to_frame(), expected.to_frame())


def test_a_frame_with_a_column_of_mixed_types_is_refused():
    frame = timings(1)[:2].assign(note=[1, "a"])
    with pytest.raises(PipelineError, match="the table cannot be read"):
        read_frame(frame, Sidecar(device="mi300x"), Settings(), lambda _: None)
