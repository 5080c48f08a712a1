"""A GEMM's column `batch` counts the GEMMs, or is part of m already."""

import numpy as np
import pytest
import yaml

from kernel_pipeline import PipelineError
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.pipeline.tables import read_frame
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline_tests.support import normalize, timings


def gemms(batches, *, counts, columns=("latency_ms",), name="batch"):
    """Makes a table by one meaning. Every m is a multiple of every batch, so that tells nothing."""
    table = timings(40)
    batch = np.resize(batches, 40)[table.groupby(list("mnk")).ngroup()]
    count = batch if counts else 1
    table["latency_ms"] *= count
    table["tflops"] = 2e-9 * count * table.m * table.n * table.k / table["latency_ms"]
    return table[["kernel", *"mnk", *columns]].assign(**{name: batch}), table


def read(tmp_path, table, **source):
    return normalize(tmp_path, table.to_csv(index=False), **source)


def assert_is_true(normalized, truth):
    assert not normalized.warnings
    for name in ("latency_ms", "tflops"):
        assert normalized.rows[name].tolist() == pytest.approx(truth[name].tolist())


@pytest.mark.parametrize("counts", [True, False])
@pytest.mark.parametrize(
    ("batches", "columns", "name"),
    [
        ([16], ("latency_ms", "tflops"), "Batch Size"),
        ([1, 2, 4], ("latency_ms",), "B"),
        ([1, 2, 4], ("latency_ms",), "groups"),
        ([16], ("latency_ms", "tflops"), "L"),
    ],
)
def test_the_timings_tell_which_it_is(tmp_path, counts, batches, columns, name):
    table, truth = gemms(batches, counts=counts, columns=columns, name=name)
    normalized = read(tmp_path, table)
    assert ("batch_count" if counts else name) in normalized.problem_columns
    assert_is_true(normalized, truth)


@pytest.mark.parametrize("name", ["batch", "BatchSize", "batchCount"])
def test_a_batch_that_does_not_divide_m_counts_gemms(tmp_path, name):
    table, truth = gemms([48], counts=True, columns=["tflops"], name=name)
    assert_is_true(read(tmp_path, table), truth)


def test_groups_that_do_not_divide_m_may_still_be_something_else(tmp_path):
    table, _ = gemms([48], counts=True, columns=["tflops"], name="G")
    with pytest.raises(PipelineError, match="column G counts the GEMMs"):
        read(tmp_path, table)


def test_a_batch_that_the_device_could_not_do_in_that_time_is_in_m(tmp_path):
    table, truth = gemms([64], counts=False)
    assert_is_true(read(tmp_path, table), truth)


@pytest.mark.parametrize("batches", [[16], [1, 4, 16]])
def test_where_nothing_tells_a_sidecar_must(tmp_path, batches):
    table, truth = gemms(batches, counts=True, columns=["tflops"])
    with pytest.raises(PipelineError, match="column batch counts the GEMMs") as refusal:
        read(tmp_path, table)
    assert_is_true(
        read(tmp_path, table, **yaml.safe_load(str(refusal.value).partition("\n")[2])), truth
    )
    normalized = read(tmp_path, table, batch_is="in_m")
    assert normalized.rows["latency_ms"].tolist() == pytest.approx(
        truth["latency_ms"] / table["batch"]
    )
    again = read_frame(normalized.to_frame(), Sidecar(), Settings(), pytest.fail)
    assert again.problem_columns == normalized.problem_columns


def test_a_flag_named_b_is_no_batch(tmp_path):
    normalized = read(tmp_path, gemms([0, 1], counts=False, name="b")[0])
    assert "b" in normalized.problem_columns and normalized.rows["is_valid"].all()


def test_the_fields_of_a_family_keep_their_names(tmp_path):
    table, _ = gemms([1, 4, 16], counts=True)
    normalized = read(tmp_path, table, family="mine", problem_columns=["batch", *"mnk"])
    assert "batch" in normalized.problem_columns
