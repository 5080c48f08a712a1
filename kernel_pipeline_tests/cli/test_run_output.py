"""`run` says what changed, each thing once."""

import pytest

from kernel_pipeline_tests.support import KERNELS, KEY, PROGRESS, call, drop, timings

pytestmark = pytest.mark.usefixtures("without_jobs")
TYPES = ("fp16", "bf16", "fp32", "fp8")


def said(*arguments):
    called = call("run", *arguments)
    return [line for line in (called.out + called.err).splitlines() if not PROGRESS.match(line)]


def test_many_files_and_models_take_a_screen_and_no_line_comes_twice(workspace, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for dtype in TYPES:
        for layout in ("rcr", "rrr", "crr"):
            table = timings(12, kernels=KERNELS[:6])
            table["kernel"] = table["kernel"].str.replace("fp16_rcr", f"{dtype}_{layout}")
            for number, (_, rows) in enumerate(table.groupby(list("mnk"))):
                drop(workspace, f"{dtype}{layout}{number}.csv", rows)
    lines = list(filter(None, said()))
    assert len(set(lines)) == len(lines) <= 22
    assert lines[0].startswith("144 files: 864 rows, ")
    assert sum("is not attached" in line for line in lines) == 1
    assert "and 3 smaller models" in lines
    assert len(said("--verbose")) > 40


def test_a_model_that_was_not_touched_is_not_named(workspace):
    drop(workspace, "a.csv", timings(12))
    assert any(KEY in line for line in said())
    assert said() == ["1 model is up to date."]
    other = timings(12)
    drop(workspace, "b.csv", other.assign(kernel=other["kernel"].str.replace("fp16", "bf16")))
    lines = said()
    assert any("bf16" in line for line in lines)
    assert not any(KEY in line for line in lines)


def test_many_refusals_are_counted_and_status_names_each(workspace):
    for number in range(19):
        (workspace.inbox / f"{number}.csv").write_text(f"nothing,{number}\n")
    lines = said()
    assert sum("is refused:" in line for line in lines) == 15
    assert any("4 more files are refused" in line for line in lines)
    assert call("status").out.count(": refused:") == 19


def test_no_slowdown_or_wrong_kernel_gives_way_to_another_remark(workspace):
    def night(number, change):
        for place, dtype in enumerate(TYPES[:3]):
            for layout in ("rcr", "rrr"):
                table = change(timings(12, kernels=KERNELS[:6], night=number), place)
                names = table["kernel"].str.replace("fp16_rcr", f"{dtype}_{layout}")
                drop(workspace, f"{dtype}_{layout}_{number}.csv", table.assign(kernel=names))
        return said()

    night(0, lambda table, _: table)
    lines = night(
        1,
        lambda table, place: table.assign(
            latency_ms=table["latency_ms"] * (1.2 + place), correct=table["kernel"] != KERNELS[1]
        ),
    )
    for alarm in ("is slower than before", "gave wrong results"):
        assert sum(alarm in line for line in lines) == 6
    assert any("× wrong result" in line for line in lines)
    assert "But 6 models have a slowdown" in said()[-1]
