"""Which columns are part of the problem, whatever their names suggest."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline_tests.support import normalize


def table_of(tmp_path, frame, **source):
    return normalize(tmp_path, frame.to_csv(index=False), **source)


def grid(**axes):
    frame = pd.DataFrame(product(*axes.values()), columns=list(axes))
    noise = np.random.default_rng(0).lognormal(0, 0.01, len(frame))
    return frame.assign(latency_ms=frame["tokens"] / 100 * noise)


@pytest.mark.parametrize(
    ("name", "values"), [("rank", (8, 16, 64)), ("temperature", (1, 2, 3)), ("iters", (1, 10))]
)
def test_a_swept_column_that_changes_the_times_is_a_field(tmp_path, name, values):
    frame = grid(kernel=("lora_a", "lora_b"), tokens=(16, 64, 256, 1024), **{name: values})
    frame["latency_ms"] *= frame[name] ** 0.5
    assert table_of(tmp_path, frame).problem_columns == ["tokens", name]


@pytest.mark.parametrize("name", ["rank", "seed", "trial", "iters"])
def test_one_that_only_repeats_them_is_not(tmp_path, name):
    frame = grid(kernel=("lora_a", "lora_b"), tokens=(16, 64, 256, 1024), **{name: range(4)})
    assert table_of(tmp_path, frame).problem_columns == ["tokens"]


def test_rivals_meet_whatever_describes_them_and_however_they_are_named(tmp_path):
    frame = grid(kernel=("asm_fmoe_32", "ck_moe_64", "triton_moe_16"), tokens=(16, 64, 256))
    frame["backend"] = frame["kernel"].str.split("_").str[0]
    frame["tile_m"] = frame["kernel"].str[-2:]
    table = table_of(tmp_path, frame)
    assert table.problem_columns == ["tokens"]
    assert [key.op_type for key, _ in table.by_key()] == ["moe"]


def test_an_unknown_column_that_parts_kernels_is_named_and_can_be_declared(tmp_path):
    frame = grid(kernel=("scan_a", "scan_b", "scan_c", "scan_d"), tokens=(16, 64, 256))
    frame["flavour"] = np.where(frame["kernel"] < "scan_c", "x", "y")
    assert "differ in flavour are taken to solve" in " ".join(table_of(tmp_path, frame).warnings)
    declared = table_of(tmp_path, frame, kernel_parameters=["flavour"])
    assert declared.problem_columns == ["tokens"]
    assert "flavour" not in " ".join(declared.warnings)


def test_two_ops_on_the_same_sizes_stay_apart(tmp_path):
    frame = grid(kernel=("softmax_a", "softmax_b", "rmsnorm_a"), tokens=(16, 64))
    assert {key.op_type for key, _ in table_of(tmp_path, frame).by_key()} == {"softmax", "rmsnorm"}


def test_hundreds_of_columns_are_read_with_no_warning_of_pandas(tmp_path):
    frame = grid(kernel=("a", "b"), tokens=(16, 64, 256)).assign(m=64, n=64, k=64)
    frame = frame.join(pd.DataFrame({f"f{n}": frame["tokens"] for n in range(300)}))
    with warnings.catch_warnings(action="error"):
        assert len(table_of(tmp_path, frame).rows) == 6
