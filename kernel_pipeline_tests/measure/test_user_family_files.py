"""The YAML file of a user's family: its mistakes, its edits and its space."""

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_pipeline import Selector
from kernel_pipeline.measure.families.user.file import FamilyFile
from kernel_pipeline.measure.families.user.space import sample_configurations
from kernel_pipeline_tests.measure.user_families import (
    BENCH,
    FUNCTION,
    family,
    problems,
    sweep,
    swept_family,
)
from kernel_pipeline_tests.support import call, catch_up

pytestmark = pytest.mark.usefixtures("quick_timing")


def test_a_value_that_is_taken_out_of_the_file_is_picked_no_more(workspace, stored, tmp_path):
    stored(swept_family)
    family(workspace, parameters={"BLOCK": [8, 32, 128, 256]})
    assert not catch_up(workspace)
    family(workspace, parameters={"BLOCK": [8, 32]})
    catch_up(workspace)
    assert Selector.load().best({"rows": 20, "cols": 1024}).parameters == {"BLOCK": 32}
    (tmp_path / "k.txt").write_text("scan:BLOCK=128")
    assert (
        "does not allow '128'"
        in call("sweep", "--family", "mine", "--config", tmp_path / "k.txt").err
    )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"run": "./bench {rows}"}, "run: give a list"),
        ({"run": [{"output": None}]}, "run.0: an argument with braces needs quotes"),
        ({"run": ["{output}", "{row}"]}, "run.1: row is no problem field or parameter"),
        ({"run": ["./{cols}"]}, "run.0: {cols} may not be part of the program's name"),
        ({"run": ["{output}", "{rows.__class__}"]}, "run.1: 'rows.__class__' is not allowed"),
        ({"build": ["cc", "bench.c"]}, "build: it must write to {output}"),
        ({"build": None}, "run.0: {output} is what `build` makes"),
        ({"run": None}, "run: a family needs run, or python"),
        ({"python": "a.py:f"}, "build: it is for a command"),
        (FUNCTION | {"python": "a.f"}, "python: 'a.f' is not of the form"),
        (FUNCTION, "no such file as"),
        ({"runs_on": "cpu"}, "runs_on: Input should be 'host' or 'gpu'"),
        ({"parameter": {}}, "parameter: unknown key"),
        ({"parameters": {"BLOCK": []}}, "parameters.BLOCK: give a value"),
        ({"parameters": {"BLOCK": 8, "rows": 1}}, "parameters.rows: it is a problem field too"),
        ({"problem": {"rows": {"min": 9, "max": 1}}}, "problem.rows: min (9) is above max (1)"),
        ({"problem": {"rows": {"min": 1, "maks": 9}}}, "problem.rows.maks: unknown key"),
        ({"problem": {"dtype": ["fp16"]}}, "problem.dtype: each has its own model"),
        ({"where": "__import__('os').system('x')"}, "where: "),
        ({"where": "BLOCK > 9 ** 9 ** 9"}, "where: of 3 configurations, it allows none"),
        ({"where": "rows < 0"}, "problem: none was found"),
        ({"as_gemm": {"tile_m": "BLOK"}}, "as_gemm.tile_m: BLOK is no problem field"),
        ({"as_gemm": {"m": "cdiv(rows"}}, "as_gemm.m: 'cdiv(rows' is cut off"),
        ({"time_pattern": "(", "time_unit": "ms"}, "time_pattern: not a regular expression"),
        ({"time_pattern": "(.*)"}, "time_unit: time_pattern needs it"),
        ({"build": ["no-such-cc", "{output}"]}, "build.0: there is no program no-such-cc"),
    ],
)
def test_a_mistake_in_the_file_is_named_by_its_key_path(workspace, changes, cause):
    family(workspace, **changes)
    called = call("sweep", "--family", "mine")
    assert called.code == 1
    assert "families/mine.yaml: " in called.err
    assert cause in called.err


def test_a_wrong_file_stops_only_its_own_family_and_a_new_as_gemm_retrains(workspace, stored):
    family(stored(swept_family), "other", where="(")
    family(workspace, as_gemm={"m": "rows", "k": "cols", "tile_m": 1, "tile_k": "BLOCK"})
    catch_up(workspace)
    assert "other.yaml: where" in call("status").err
    tiling = Selector.load(version=2).features.tiling
    assert (tiling.expressions["tile_k"], tiling.is_inferred) == ("BLOCK", False)


def test_a_huge_space_is_counted_and_sampled(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr("kernel_pipeline.measure.families.user.space.MAX_TRIED", 2**22)
    parameters = {f"P{n}": {"min": 1, "max": 10**6} for n in range(6)} | BENCH["parameters"]
    family(workspace, parameters=parameters, where="P0 == P1 + 1 or P0 < 1000 and P5 % 1000 == 0")
    called = call("sweep", "--family", "mine", "--limit", 4, *problems(tmp_path))
    assert "3.0e+36 configurations" in called.err
    family(workspace, parameters=parameters, where="P0 < 1000 and P1 < 1000 and P5 % 1000 == 0")
    assert len(sweep("--budget", 7, *problems(tmp_path, 2))) == 7


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 7), min_size=3, max_size=3), st.integers(0, 12), st.integers(1, 400))
def test_a_small_space_is_counted_exactly(sizes, limit, most):
    axes = {name: {"min": 1, "max": size} for name, size in zip("ABC", sizes, strict=True)}
    content = BENCH | FUNCTION | {"parameters": axes, "where": f"C * B <= {limit} and A != B"}
    file = FamilyFile.model_validate(
        yaml.load(yaml.safe_dump({k: v for k, v in content.items() if v}), yaml.BaseLoader)
    )
    a, b, c = (range(1, size + 1) for size in sizes)
    every = {(i, j, k) for i in a for j in b for k in c if k * j <= limit and i != j}
    sample = sample_configurations(file, most)
    drawn = {tuple(configuration.values()) for configuration in sample.configurations}
    assert drawn <= every
    assert (sample.allowed, len(drawn)) == (len(every), min(most, len(every)))
