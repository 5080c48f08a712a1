"""`ProblemSet`, and the readers that a library declares."""

import numpy as np

from kernel_pipeline.libraries.workloads import read_problems
from kernel_pipeline.problems.files import LogEntryReader, WorkloadReaders, read_problem_file
from kernel_pipeline.problems.problem_set import ProblemSet
from kernel_pipeline.problems.workload import LoggedCall, gemm
from kernel_pipeline.runtime.ops import GEMM
from kernel_pipeline_tests.problems.samples import linear, trace


def test_a_traces_numbers_stay_numbers(tmp_path):
    (tmp_path / "trace.json").write_text(trace(linear(128, 256, 512)))
    problems = read_problems(tmp_path / "trace.json")
    assert (problems.columns["m"], problems.text_columns["m"]) == ([128], ["128"])


def test_distinct_adds_up_equal_problems_and_puts_the_most_called_first():
    fields = {name: np.array([1.0, 2, 1, 3]) for name in "mnk"}
    problems = ProblemSet.of_fields(fields, GEMM).with_counts([1, 5, 1.5, 0])
    distinct = problems.distinct()
    assert [problem["m"] for problem in distinct.field_rows()] == [2, 1]
    assert distinct.counts_of(problems.ids).tolist() == [2.5, 5, 2.5, 0]


def test_a_new_library_needs_only_to_declare_its_reader(tmp_path):
    def read_square(entry):
        size = int(entry.split()[1])
        return [LoggedCall(gemm(size, size, size, 1, "fp16", "rcr"))]

    readers = WorkloadReaders(entries=(LogEntryReader("square ", read_square),))
    (tmp_path / "log").write_text("square 8\n[app] square 8\nsquare x\n")
    problems = read_problem_file(tmp_path / "log", readers, (), lambda head: None)
    assert (problems.columns["k"], problems.counts.tolist()) == ([8], [2])
    assert [error.partition(":")[0] for error in problems.errors] == ["line 3"]
