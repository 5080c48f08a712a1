"""A log's lines that name a problem, but are no call."""

import pytest

from kernel_pipeline_tests.support import call


@pytest.mark.parametrize(("calls", "counts"), [(3, [3, 0]), (0, [1, 1])])
def test_miopens_searches_list_a_problem_but_add_no_call(tmp_path, calls, counts):
    line = "MIOpen(HIP): Command [LogCmd{}Convolution] ./bin/MIOpenDriver conv -n {} -F 1\n"
    text = line.format("Find", 2) * 2 + line.format("", 2) * calls + line.format("Find", 4)
    (tmp_path / "app.log").write_text(text)
    done = call("workload", tmp_path / "app.log")
    assert (done.code, done.table["N"].tolist()) == (0, [2, 4])
    assert done.table["count"].tolist() == counts
