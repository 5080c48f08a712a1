"""From a file to a selector, with no workspace."""

import subprocess
import sys

import pandas as pd
import pytest

from kernel_pipeline import (
    PipelineError,
    Selector,
    compare,
    evaluate,
    export,
    read,
    train,
    train_all,
    workload,
)
from kernel_pipeline_tests.support import best_of, call, catch_up, drop, timings
from kernel_pipeline_tests.timings.samples import FORMATS

PROBLEM = {"m": 500, "n": 600, "k": 700}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.usefixtures("real_fits")
def test_three_lines_give_the_model_that_the_pipeline_does(workspace):
    path = drop(workspace, "a.csv", best_of(timings(), 5), absent="slow")
    selector = train(read(path))
    assert not (workspace.root / "models").exists()
    catch_up(workspace)
    assert selector.rank(PROBLEM) == Selector.load().rank(PROBLEM)
    assert selector.record.figures == Selector.load().record.figures
    assert selector.caveat is None


@pytest.mark.slow
def test_they_need_no_workspace_and_no_dagster(tmp_path):
    timings(3).to_csv(tmp_path / "a.csv", index=False)
    program = (
        "import sys, kernel_pipeline as kp;"
        "kp.train(kp.read('a.csv', device='mi300x')).save('a.kpmodel');"
        "assert 'dagster' not in sys.modules"
    )
    process = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert process.returncode == 0, process.stderr
    assert b"too little data" in process.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "a.kpmodel"]


@pytest.mark.parametrize("name", ["driver CSV", "FMHA", "find-db", "rocMLIR conv"])
def test_read_gives_the_table_that_convert_writes(tmp_path, name):
    (tmp_path / "a").write_text(FORMATS[name][0])
    call("convert", "--input", tmp_path / "a", "--output", tmp_path / "b", "--device", "mi300x")
    table = read(tmp_path / "a", device="mi300x")
    pd.testing.assert_frame_equal(
        table.convert_dtypes(), pd.read_parquet(tmp_path / "b").convert_dtypes(), check_dtype=False
    )
    assert not {"int32", "Int32", "category"} & set(map(str, table.dtypes))


def test_a_table_may_be_filtered_joined_and_changed(workspace):
    first = read(drop(workspace, "a.csv", timings(6)))
    second = read(drop(workspace, "b.csv", timings(6, seed=1)), device="mi325x")
    both = pd.concat([first, second])
    with pytest.raises(PipelineError, match=r"model=: .*mi300x.*mi325x"):
        train(both)
    favoured = both["kernel_name"] == both["kernel_name"].iloc[-1]
    both["latency_ms"] *= 100 - 99 * favoured
    with pytest.warns(UserWarning, match="does not use stage"):
        with_more = train(both.assign(stage=both["m"] % 3), model="mi325x")
    few_columns = both[["kernel_name", "device", "m", "n", "k", "split_k", "latency_ms"]]
    without_roles = both.copy()
    without_roles.attrs.clear()
    for selector in (with_more, train(few_columns, "mi325x"), train(without_roles, "mi325x")):
        assert selector.features.problem_columns == ["m", "n", "k", "split_k"]
        assert selector.best(PROBLEM).kernel == both["kernel_name"].iloc[-1]


def test_mistakes_are_named(tmp_path):
    timings(1).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(PipelineError, match="devise: unknown key"):
        read(tmp_path / "a.csv", devise="mi300x")
    with pytest.raises(PipelineError, match=r"b\.csv: no such file"):
        read(tmp_path / "b.csv")
    with pytest.raises(PipelineError, match="needs kernel_name"):
        train(pd.DataFrame({"m": [1]}), device="mi300x")
    with pytest.raises(PipelineError, match="no valid timing"):
        train(timings(1).assign(is_valid=False), device="mi300x")


def test_no_column_is_lost_or_taken_up_in_silence(workspace):
    table = read(drop(workspace, "a.csv", timings(6)))
    assert "m" in train(table.set_index("m")).features.problem_columns
    with_more = train(table.assign(unroll=table["tile_k"] // 8), kernel_parameters=["unroll"])
    assert {"unroll", "tile_m"} <= set(with_more.best(PROBLEM).parameters)
    counts = pd.DataFrame({"m": table["m"].unique()}).assign(weight=lambda t: t["m"] % 7)
    with pytest.warns(UserWarning, match="taken to be m, n, k, split_k, weight"):
        train(table.merge(counts))
    with pytest.raises(PipelineError, match="no column stage"):
        train(table, problem_columns=["stage"])


def test_a_trained_selector_exports_what_its_file_does_with_no_workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = timings(30)
    table.assign(device="mi300x").to_csv("a.csv", index=False)
    selector = train("a.csv")
    selector.save("a.kpmodel")
    for form in ("cpp", "kernel-set"):
        assert export(selector, form, "from_python").startswith("wrote from_python")
        assert call("export", "--model", "a.kpmodel", "--format", form, "--output", form).code == 0
        assert (tmp_path / form).read_text() == (tmp_path / "from_python").read_text()
        (tmp_path / "from_python").unlink()
    picked = call("select", "--model", "a.kpmodel", "--problem", "m=500,n=600,k=700")
    assert selector.best(PROBLEM).kernel in picked.out
    assert "30 problems" in call("evaluate", "a.csv", "--model", "a.kpmodel").out
    assert not (tmp_path / "workspace").exists()
    with pytest.raises(PipelineError, match="needs --problems"):
        export(selector, "json", "picks.json")


def test_held_out_picks_add_up_to_the_figures_and_print_as_text():
    table = timings(30)
    table["kernel"] = table["kernel"].str.replace("gemm", "<b>")
    selector = train(table, device="mi300x", op_type="gemm_universal")
    picks = selector.held_out_picks()
    assert picks["efficiency"].mean() == pytest.approx(selector.figures["mean"])
    timed = picks.merge(table, left_on=[*"mnk", "pick"], right_on=[*"mnk", "kernel"])
    assert timed["pick_ms"].tolist() == pytest.approx(timed["latency_ms"].tolist())
    assert f"{selector.figures['mean']:.1%}" in repr(selector) and selector.plot().axes
    slower = table.assign(latency_ms=table["latency_ms"] * (1 + (table.index % 18 == 0)))
    compared = compare(table, slower, device="mi300x", op_type="gemm_universal")
    assert "<b>" in repr(compared) and "<b>" not in compared._repr_html_()
    assert "<table" in evaluate(selector, table)._repr_html_()


def test_each_model_of_a_table_is_trained_and_ranks_its_share_of_a_workload():
    table = pd.concat([timings(12).assign(dtype=dtype) for dtype in ("fp16", "bf16")])
    table["kernel"] = table["kernel"].str.partition("_fp16_")[2]
    selectors = train_all(table, device="mi300x", op_type="gemm_universal")
    assert [selector.key.split(".")[1] for selector in selectors] == ["bf16", "fp16"]
    calls = pd.DataFrame([PROBLEM] * 3).assign(dtype=["fp16", "bf16", "bf16"], count=[70, 30, 60])
    ranked = workload(calls.assign(op_type="gemm_universal"), rank=selectors)
    assert ranked[["dtype", "count"]].to_numpy().tolist() == [["bf16", 90], ["fp16", 70]]
