"""Ops that the product does not know: expressions, `as_gemm`, and tables with no name column."""

import shutil
import subprocess
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import kernel_pipeline
from kernel_pipeline import PipelineError, Selector
from kernel_pipeline.pipeline.export import Exporter
from kernel_pipeline.runtime.expressions import Expression
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline.runtime.names.builtin import custom_name
from kernel_pipeline_tests.support import call, catch_up, drop, normalize

PARAMETERS = ["LINES", "CHUNK"]
DECLARED = {
    "batch": "max(1, copies ** 2 / copies)",
    "m": "height - (height > 9999 and 1 or 0)",
    "k": "cdiv(width, 1) + width % 1",
    "tile_m": "LINES",
    "tile_k": "min(CHUNK, -(-width // 16) * 16)",
}
_SIGNS = ["+", "-", "*", "/", "//", "%", "<", ">=", "==", "!=", "and", "or"]
FORMULAS = st.recursive(
    st.sampled_from(["a", "b", "0", "3", "2.5"]),
    lambda inner: st.one_of(
        st.tuples(inner, st.sampled_from(_SIGNS), inner).map(lambda p: "({} {} {})".format(*p)),
        st.tuples(st.sampled_from(["min", "max"]), inner, inner).map(
            lambda p: "{}({}, {})".format(*p)
        ),
        st.tuples(inner, inner, inner).map(lambda p: "({} < {} <= {})".format(*p)),
        inner.map("(not {})".format),
        inner.map("(-{} ** 2)".format),
    ),
    max_leaves=8,
)


def table(problems=60):
    """Makes up the times of a kernel whose workgroups take LINES rows, CHUNK columns at a time."""
    random = np.random.default_rng(0)
    sizes = np.exp(random.uniform(np.log([1, 8, 40]), np.log([9, 3000, 3000]), (problems, 3)))
    rows = [
        (*size, *tile)
        for size in sizes.astype(int)
        for tile in product((1, 4, 16), (64, 256, 1024))
    ]
    t = pd.DataFrame(rows, columns=["copies", "height", "width", *PARAMETERS])
    rounds = np.ceil(t.copies * np.ceil(t.height / t.LINES) / 304)
    return t.assign(
        latency_ms=0.002 + rounds * np.ceil(t.width / t.CHUNK) * (t.LINES * t.CHUNK + 900) * 1e-7
    )


@settings(max_examples=200, deadline=None, derandomize=True)
@given(FORMULAS, st.integers(-9, 9), st.integers(-9, 9))
def test_an_expression_means_what_python_would_make_of_it(text, a, b):
    try:
        expected = float(eval(text, {"a": a, "b": b}))
    except ZeroDivisionError:
        assume(False)
    assert Expression(text)({"a": np.array([a], float), "b": b}) == pytest.approx(expected)


@pytest.mark.parametrize(
    "text",
    [
        "open('x')",
        "a.real",
        "[a]",
        "a[0]",
        "lambda: 1",
        "a if b else 1",
        "(a := 1)",
        "f'{a}'",
        "a << 9",
        "cdiv(a)",
        "min(*a)",
        "1j",
        "9" * 400,
        "-" * 900 + "a",
        "(" * 300,
        "a\0",
        "",
    ],
    ids=range(17),
)
def test_anything_but_arithmetic_is_refused(text):
    with pytest.raises(ValueError, match=r"not allowed|expression|null"):
        Expression(text)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.dictionaries(
        st.text(min_size=1, max_size=5),
        st.booleans() | st.integers(-999, 10**9) | st.sampled_from([0.5, 1e-05, "a:b=c", "50% ü~"]),
        min_size=1,
    )
)
def test_a_name_gives_its_parameters_back(parameters):
    name = custom_name("my op", parameters)
    assert parse_name(name).parameters == parameters
    assert name == custom_name("my op", dict(reversed(parameters.items())))


def test_the_tiling_is_found_from_the_timings(workspace):
    selector = kernel_pipeline.train(table(), device="mi300x", kernel_parameters=PARAMETERS)
    parts = selector.features.tiling.expressions
    covered = {parts[f"tile_{axis}"]: parts[axis] for axis in "mnk"}
    assert ("height" in covered["LINES"], covered["CHUNK"]) == (True, "width")
    assert "as_gemm: {" in selector.record.notes_of("inferred_tiling")[0]

    one_field = table().query("copies == 1").drop(columns=["copies", "width"])
    one_field = pd.concat(one_field.assign(height=one_field["height"] + n) for n in range(3))
    rounds = np.ceil(one_field["height"] / one_field["LINES"] / 304)
    one_field["latency_ms"] = rounds * (one_field["LINES"] + 5 + one_field["CHUNK"] / 999)
    guessed = kernel_pipeline.train(one_field, device="mi300x", kernel_parameters=PARAMETERS)
    assert guessed.features.tiling
    assert guessed.figures["problems"] >= 30
    assert "inferred_tiling" not in guessed.record.note_ids

    noise = table().assign(latency_ms=np.random.default_rng(0).lognormal(size=540))
    assert (
        kernel_pipeline.train(noise, device="mi300x", kernel_parameters=PARAMETERS).features.tiling
        is None
    )


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_as_gemm_lasts_through_parquet_and_reaches_the_header(workspace, tmp_path):
    path = drop(
        workspace, "a.csv", table(), op_type="sum", kernel_parameters=PARAMETERS, as_gemm=DECLARED
    )
    assert call("convert", "--input", path, "--output", path.with_name("b.parquet")).code == 0
    for file in path.parent.glob("a.csv*"):
        file.unlink()
    folder = workspace.root / "assets_config" / "families"
    folder.mkdir()
    (folder / "custom.yaml").write_text(
        "{op: sum, runs_on: gpu, run: [x], problem: {height: 1}, parameters: {LINES: 1},"
        " where: LINES * LINES <= height}"
    )
    catch_up(workspace)
    selector = Selector.load()
    assert selector.features.tiling.expressions.items() >= DECLARED.items()
    assert (
        "tile waste" in call("select", "--problem", "copies=2,height=500,width=70", "--explain").out
    )

    problems = table(90).drop_duplicates(["copies", "height", "width"]).iloc[:, :3]
    student = Exporter(workspace, selector, selector.choose(None)).distillation.student
    expected = student.picks(selector.read_problems(problems))
    assert call("export", "--format", "cpp", "--force", "--output", tmp_path / "s.hpp").code == 0
    assert "std::pow" in (tmp_path / "s.hpp").read_text()
    calls = "".join(
        f"std::puts(kernel_selector::select({{{c}, {h}, {w}}}));" for c, h, w in problems.to_numpy()
    )
    source = f'#include <cstdio>\n#include "s.hpp"\nint main() {{ {calls} }}'
    command = [
        "c++",
        "-std=c++17",
        "-Wall",
        "-Werror",
        "-I",
        tmp_path,
        "-xc++",
        "-",
        "-o",
        tmp_path / "s",
    ]
    subprocess.run(command, input=source, text=True, check=True)
    assert subprocess.check_output([tmp_path / "s"], text=True).split() == expected
    assert len(set(expected)) > 2


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_neither_the_model_nor_its_header_picks_what_where_rules_out(workspace, tmp_path):
    rows = product(range(1, 40), ("up", "down"), ("up", "down", "any"), (2, 3, 5))
    t = pd.DataFrame(rows, columns=["size", "way", "FOR", "STEP"])
    t["is_valid"] = ((t.way == t.FOR) & (t["size"] % t.STEP == 0)) | (t.FOR == "any")
    t["latency_ms"] = t["size"] / t.STEP * np.where(t.FOR == "any", 3, 1)
    drop(workspace, "a.csv", t, op_type="sum", kernel_parameters=["FOR", "STEP"])
    (folder := workspace.root / "assets_config" / "families").mkdir()
    (folder / "custom.yaml").write_text(
        "{op: sum, runs_on: gpu, run: [x], problem: {size: 1, way: up}, parameters: {FOR: any, STEP: 1},"
        " where: FOR == way and size % STEP == 0 or not FOR != 'any'}"
    )
    catch_up(workspace)
    assert call("export", "--format", "cpp", "--force", "--output", tmp_path / "s.hpp").code == 0
    source = """#include <cstdio>
        #include "s.hpp"
        int main() { for (double n = 41; n < 99; n++) std::puts(kernel_selector::select({n, "down"})); }"""
    command = ["c++", "-std=c++17", "-I", tmp_path, "-xc++", "-", "-o", tmp_path / "s"]
    subprocess.run(command, input=source, text=True, check=True)
    picks = list(enumerate(subprocess.check_output([tmp_path / "s"], text=True).split(), 41))
    selector = Selector.load()
    picks += [
        (n, p.kernel) for n in range(41, 99) for p in selector.rank({"size": n, "way": "down"})
    ]
    specialists = [(size, parse_name(name).parameters) for size, name in picks if "any" not in name]
    assert specialists
    assert all(
        values["FOR"] == "down" and size % values["STEP"] == 0 for size, values in specialists
    )


@pytest.mark.parametrize(
    ("as_gemm", "cause"),
    [
        ({"m": "hight"}, "as_gemm.m: hight is no problem field"),
        ({"k": "mode"}, "as_gemm.k: mode is text"),
    ],
)
def test_an_as_gemm_that_does_not_fit_its_table_is_refused(tmp_path, as_gemm, cause):
    text = table(3).assign(mode="up").to_csv(index=False)
    with pytest.raises(PipelineError, match=cause):
        normalize(tmp_path, text, kernel_parameters=PARAMETERS, as_gemm=as_gemm)


def test_a_table_needs_no_name_column_unless_its_parameters_are_in_doubt(tmp_path):
    gemm = "M,N,K,BLOCK_M,num_warps,time_ms\n64,64,64,16,4,0.5\n64,64,64,32.0,4,0.4\n"
    names = normalize(tmp_path, gemm).rows["kernel_name"]
    assert list(names) == [f"gemm_universal:BLOCK_M={m}:num_warps=4" for m in (16, 32)]
    text = table(3).to_csv(index=False)
    with pytest.raises(PipelineError, match=r"kernel_parameters:\s+- LINES\s+- CHUNK"):
        normalize(tmp_path, text)
    by_fields = normalize(tmp_path, text, problem_columns=["copies", "height", "width"])
    noisy = table(3).assign(jitter=np.arange(27) / 7).to_csv(index=False)
    with pytest.raises(PipelineError, match="nearly every row is a kernel"):
        normalize(tmp_path, noisy, problem_columns=["copies", "height", "width"])
    by_parameters = normalize(tmp_path, text, kernel_parameters=["chunk", "lines"])
    assert list(by_fields.rows["kernel_name"]) == list(by_parameters.rows["kernel_name"])
    assert by_parameters.problem_columns == ["copies", "height", "width"]


def test_real_kernels_reach_the_figure_with_no_declared_tiling(shared_data):
    parameters = ["BLOCK_M", "BLOCK_N", "num_warps", "num_stages"]
    rows = pd.read_csv(shared_data / "h100" / "attention.csv.gz").drop(columns="kernel")
    selector = kernel_pipeline.train(rows, device="h100", kernel_parameters=parameters)
    assert selector.figures["mean"] > 0.991
