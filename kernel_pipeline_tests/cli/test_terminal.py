import json
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_pipeline.cli import progress
from kernel_pipeline.cli.tables import table_lines
from kernel_pipeline.common.progress import Work
from kernel_pipeline.common.text import counted, out_of
from kernel_pipeline_tests.support import KEY, call, catch_up, drop, ingest, timings, wait_for

HEADINGS = st.lists(st.text("abc", min_size=1, max_size=10), min_size=1, max_size=3).map(" ".join)
CELLS = st.text("0123456789.%", max_size=9) | st.text("xyz_=,1", min_size=1, max_size=110)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(HEADINGS, min_size=1, max_size=11, unique=True), st.integers(40, 120), st.data())
def test_a_table_splits_no_cell_and_overflows_only_by_one_long_name(headings, width, data):
    rows = [{name: data.draw(CELLS) for name in headings} for _ in range(2)]
    lines = table_lines(rows, width)
    words = [word for line in lines for word in line.split()]
    cells = [cell for row in rows for cell in row.values() if cell]
    assert all(words.count(cell) >= cells.count(cell) for cell in cells)
    assert all(len(line) <= width or (line in cells and len(line) > width) for line in lines)
    assert len(table_lines(rows, None)) == 2 + len(rows)


def test_run_status_and_evaluate_read_at_80_columns(workspace, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    table = drop(workspace, "a.csv", timings(12))
    baseline = timings(1)["kernel"][0]
    for command in (["run"], ["status"], ["evaluate", table, "--baseline", baseline]):
        out = call(*command).out
        assert max(map(len, out.splitlines())) <= 80
        assert KEY in out


def test_status_names_what_waits_until_it_is_done(workspace):
    drop(workspace, "a.csv", timings(3))
    assert "1 file waits to be read" in call("status").out
    ingest(workspace)
    assert f"1 model waits for training; use `kernel-pipeline run`:\n  {KEY}" in call("status").out
    assert json.loads(call("status", "--json").out)["waiting_models"] == [KEY]
    catch_up(workspace)
    assert " wait" not in call("status").out


def test_a_step_that_tells_nothing_is_still_reported_with_what_is_left(monkeypatch):
    told = []
    monkeypatch.setattr(progress, "tell", told.append)
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)
    with progress.observing("sweeping") as observer:
        observer.progress(Work("measuring", "problem"), 1, 3)
        wait_for(lambda: told, 30)
    assert re.match(r"sweeping, \d+ s so far; measuring: 1 of 3 problems, ", told[0])


def test_counts_agree_with_their_nouns_and_verbs():
    assert [counted(n, "row", "has") for n in (0, 1, 1200)] == [
        "0 rows have",
        "1 row has",
        "1,200 rows have",
    ]
    assert [out_of(1, n, "pick", "fails") for n in (1, 2)] == [
        "1 of 1 pick fails",
        "1 of 2 picks fails",
    ]
