"""A cell means the same in a table of timings and in a list of problems, and after we wrote it."""

import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kernel_pipeline import PipelineError
from kernel_pipeline.common.text import csv_text, for_spreadsheet, from_spreadsheet
from kernel_pipeline.libraries.workloads import read_problems
from kernel_pipeline_tests.support import call, catch_up, drop, normalize, timings

SEEDED = settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
# The letter keeps a name from being a number, or a word for a missing value.
NAMES = st.builds(
    "{}x{}".format, st.text("'=+-@#\",; 1é", max_size=4), st.text("'=\",;|#\\ 1", max_size=3)
).map(str.strip)


def as_both(tmp_path, rows):
    """Reads the column n of rows `m;n;k`, as problems and as timings."""
    (tmp_path / "p.csv").write_text("\n".join(["m;n;k", *rows]))
    timed = "\n".join(["kernel;m;n;k;latency_ms", *(f"a;{row};2" for row in rows)]) + "\n"
    return (
        lambda: [float(cell) for cell in read_problems(tmp_path / "p.csv").columns["n"]],
        lambda: normalize(tmp_path, timed).rows["n"].tolist(),
    )


@pytest.mark.parametrize(
    "rows",
    [
        ["512;32.000;4.096", "512;1.024;64"],
        ["512;32,000;4,096", "512;1,024;64"],
        ["512;32 000;64", "512;1'024;64"],
        ["512;３２０００;64", "512;1024;64"],
        ["512.0;32000.0;64.0", "512.0;1024.0;64.0"],
    ],
)
def test_thousands_are_read_alike(tmp_path, rows):
    assert [read() for read in as_both(tmp_path, rows)] == [[32000, 1024]] * 2


def test_a_size_that_may_be_either_is_refused_alike(tmp_path):
    for read in as_both(tmp_path, ["512;32.000;64", "512;256;64"]):
        with pytest.raises(PipelineError, match=r"line 2: '32\.000' may have a decimal point"):
            read()


def test_a_count_has_thousands_too(tmp_path):
    (tmp_path / "p.csv").write_text("m;n;k;calls\n512;32.000;1024;1.200\n")
    listed = call("workload", tmp_path / "p.csv").table
    assert listed[["n", "count"]].to_numpy().tolist() == [[32000, 1200]]


def test_a_numbered_name_is_a_row_and_a_row_that_is_commented_out_is_counted(tmp_path):
    rows = ["#1,8,8,8", "#2,16,8,8", "# a remark", "head,32,8,8", "#head,64,8,8"]
    (tmp_path / "p.csv").write_text("\n".join(["layer,m,n,k", *rows]))
    listed = read_problems(tmp_path / "p.csv")
    assert listed.columns["layer"] == ["#1", "#2", "head"]
    assert (
        "1 line opens with # and is left out, though as wide as a row (line 6)" in listed.notes[0]
    )
    table = normalize(
        tmp_path, "\n".join(["kernel,m,n,k,time_ms", *(f"{r},1.5" for r in rows), ""])
    )
    assert table.rows["kernel_name"].tolist() == ["#1", "#2", "head"]
    assert any("(line 6)" in warning for warning in table.warnings)


@given(st.text("'=+-@ \t1.a"))
@SEEDED
def test_the_guard_against_formulas_can_be_undone(cell):
    assert from_spreadsheet(for_spreadsheet(cell)) == cell


@given(st.lists(st.tuples(NAMES, NAMES), min_size=1, max_size=4, unique_by=lambda row: row[0]))
@SEEDED
def test_what_we_write_we_read_back_the_same(tmp_path, names):
    rows = [(kernel, mode, 64, 1.5) for kernel, mode in names]
    text = csv_text(["kernel", "mode", "size", "latency_ms"], rows)
    table = normalize(tmp_path, text, op_type="t", problem_columns=["mode", "size"]).rows
    assert list(zip(table["kernel_name"], table["mode"], strict=True)) == names
    listed = read_problems(tmp_path / "timings.csv", ["mode", "size"]).columns
    assert list(zip(listed["kernel"], listed["mode"], strict=True)) == names


def test_picks_with_odd_names_come_back_as_problems_and_as_a_baseline(workspace, monkeypatch):
    monkeypatch.chdir(workspace.root)
    table = timings(24, kernels=["-O3 -funroll", "@SUM(1)", "#1 best", "'=quoted", "=a,b"])
    table = table.assign(mode=[("+bias", "-")[n // 5 % 2] for n in range(len(table))])
    path = drop(workspace, "t.csv", table, op_type="gemm_universal")
    catch_up(workspace)
    table[[*"mnk", "mode"]].drop_duplicates().to_csv("p.csv", index=False)
    call("select", "--problems", "p.csv", "--output", "picks.csv")
    assert "'+bias" in Path("picks.csv").read_text()
    first, again = (call("select", "--problems", name).table for name in ("p.csv", "picks.csv"))
    assert again["in_range"].all() and again["kernel"].equals(first["kernel"])
    scores = json.loads(call("evaluate", path, "--baseline", "picks.csv", "--json").out)
    model_ms, baseline_ms = (result["total_ms"] for result in scores["results"])
    assert model_ms == baseline_ms


def test_a_second_header_sets_the_order_of_the_rows_below_it(tmp_path):
    (path := tmp_path / "p.csv").write_text("m,n,k\n1,2,3\nM,K,N\n4,6,5\nm,n,k\n7,8,9\n")
    assert read_problems(path).columns["n"] == ["2", "5", "8"]
    path.write_text("m,n,k\n1,2,3\nbatch,m,k\n4,6,5\n")
    with pytest.raises(PipelineError, match="line 3 opens another table"):
        read_problems(path)
