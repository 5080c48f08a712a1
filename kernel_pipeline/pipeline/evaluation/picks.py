"""Asks a model for its picks on the problems of a table of timings."""

from dataclasses import dataclass

import numpy as np

from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.encoding import Columns, row_count
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.questions import Question
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.timings.training_set import TrainingSet


@dataclass(frozen=True)
class Contestant:
    selector: Selector
    candidates: Candidates
    trained_on: np.ndarray | None = None
    """The ids of its training problems, if they are known."""

    def kernels(self, fields: Columns) -> np.ndarray:
        """Picks as `select` does, and gives "" where nothing fits."""
        ranked = self.selector.rank_fields(fields, self.candidates, 1)
        kernels = np.full(row_count(fields), "", object)
        kernels[np.asarray(ranked["problem"])] = np.asarray(ranked["kernel"])
        return kernels


def question_of(data: TrainingSet, rows: np.ndarray, selector: Selector) -> Question:
    columns = {
        str(name): cells.to_numpy(object) for name, cells in data.problems.iloc[rows].items()
    }
    return selector.reader.read(columns, len(rows))


def served_kernels(selector: Selector, data: TrainingSet, rows: np.ndarray) -> np.ndarray:
    """Gives what `select` gives, and None where an older version cannot read today's problems."""
    kernels = np.full(len(rows), None, object)
    try:
        question = question_of(data, rows, selector)
    except PipelineError:
        return kernels
    kernels[question.rows] = Contestant(selector, selector.choose(None)).kernels(question.fields)
    return kernels
