import os
import pty
import re
import subprocess
import sys
import termios
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_pipeline.cli import progress
from kernel_pipeline.cli.terminal import table_lines
from kernel_pipeline.common.progress import Observer, Work
from kernel_pipeline.pipeline.stages import INGEST, run_stage
from kernel_pipeline.runtime.plurals import counted, out_of
from kernel_pipeline_tests.support import KEY, drop, timings, wait_for

HEADINGS = st.lists(st.text("abc", min_size=1, max_size=10), min_size=1, max_size=3).map(" ".join)
CELLS = st.text("0123456789.%", max_size=9) | st.text("xyz_=,1", min_size=1, max_size=110)


@settings(max_examples=80, deadline=None, derandomize=True)
@given(st.lists(HEADINGS, min_size=1, max_size=11, unique=True), st.integers(40, 120), st.data())
def test_a_table_splits_no_cell_and_overflows_only_by_one_long_name(headings, width, data):
    rows = [{name: data.draw(CELLS) for name in headings} for _ in range(2)]
    lines = table_lines(rows, width)
    words = [word for line in lines for word in line.split()]
    cells = [cell for row in rows for cell in row.values() if cell]
    assert all(words.count(cell) >= cells.count(cell) for cell in cells)
    assert all(len(line) <= width or (line in cells and len(line) > width) for line in lines)
    assert len(table_lines(rows, None)) == 2 + len(rows)


def test_a_table_takes_no_cell_for_markup_and_escapes_control_characters():
    lines = table_lines([{"[b]name": "[/red]:smile:", "size": "\x1b[2J\n1"}], None)
    assert lines[0].split() == ["[b]name", "size"]
    assert lines[2] == "[/red]:smile:  \\x1b[2J 1"


def in_a_terminal(*arguments):
    """Runs a command in a terminal of 80 columns, and returns all that it wrote there."""
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    env = {name: value for name, value in os.environ.items() if name != "COLUMNS"}
    command = [sys.executable, "-m", "kernel_pipeline", *map(str, arguments)]
    written = b""
    with subprocess.Popen(
        command, stdout=terminal, stderr=terminal, env=env | {"TERM": "xterm"}
    ) as run:
        os.close(terminal)
        with suppress(OSError):  # the terminal was closed
            while more := os.read(reader, 4096):
                written += more
    os.close(reader)
    assert run.returncode == 0, written.decode()
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "\r", written.decode())


@pytest.mark.slow
def test_a_terminal_of_80_columns_shows_the_progress_of_a_job_and_splits_nothing(workspace):
    table = drop(workspace, "a.csv", timings(12))
    ran = in_a_terminal("run")
    assert "step 2 of 5, training: 0 of 1 model" in ran
    for out in (ran, in_a_terminal("evaluate", table, "--baseline", timings(1)["kernel"][0])):
        assert max(map(len, out.splitlines())) <= 80
        assert KEY in out


def test_work_that_is_given_up_leaves_the_display():
    reports = []
    with pytest.raises(ZeroDivisionError):
        steps = (1 / number for number in (1, 0))
        list(Observer(progress=lambda _, *step: reports.append(step)).following(Work(""), steps, 2))
    assert reports == [(0, 2), (1, 2), (0, 0)]


def test_a_batch_counts_its_files_as_they_are_read(workspace):
    for seed in range(3):
        drop(workspace, f"{seed}.csv", timings(2, seed=seed))
    reports = []
    observer = Observer(progress=lambda work, *step: reports.append(work.describe(*step)))
    run_stage(workspace, INGEST, observer=observer)
    reading = [line for line in reports if line.startswith("reading")]
    assert reading == [f"reading: {count} of 3 files" for count in range(4)]


def test_a_silent_step_is_still_reported_with_what_is_left(monkeypatch):
    reports = []
    monkeypatch.setattr(progress, "tell", reports.append)
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)
    with progress.observing("sweeping") as observer:
        observer.progress(Work("measuring", "problem"), 1, 3)
        wait_for(lambda: reports, 30)
    assert re.match(r"measuring: 1 of 3 problems, [\w ]+$", reports[0])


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
