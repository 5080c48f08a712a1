"""Scores a header's model on problems that it was not distilled from."""

import numpy as np
import pandas as pd

from kernel_pipeline.export.cpp.student import Student
from kernel_pipeline.export.exporter import Exporter
from kernel_pipeline.export.results import HeaderFigure
from kernel_pipeline.timings.figures import LEAST_SCORED
from kernel_pipeline.timings.training_set import TrainingSet


def header_figure(student: Student, exporter: Exporter, problems: pd.DataFrame) -> HeaderFigure:
    """Sets the header's picks beside the full model's, on `problems`."""
    selector = exporter.for_new_problems
    candidates = exporter.candidates
    held_out = exporter.held_out.picks
    fields = selector.read_problems(problems)
    log_ms = selector.grid(fields, candidates).log_ms
    names = np.array([*candidates.names, ""], object)
    answered = np.isfinite(log_ms).any(axis=1)
    places = {name: place for place, name in enumerate(candidates.names)}
    own = np.array([places.get(name or "", -1) for name in student.picks(fields)], int)
    full = np.where(answered, log_ms.argmin(axis=1), -1)
    own_log_ms = np.where(own >= 0, log_ms[np.arange(len(own)), own], np.inf)
    agreement = np.exp(log_ms.min(axis=1)[answered] - own_log_ms[answered])
    figure = HeaderFigure(
        problems=int(answered.sum()),
        predicted_share=float(agreement.mean()) if answered.any() else None,
        partial=exporter.version.at_most,
    )
    ours = _efficiency(exporter.data, problems.index, names[own])
    theirs = _efficiency(exporter.data, problems.index, names[full])
    both = np.isfinite(ours + theirs) & problems.index.isin(held_out.index)
    if both.sum() >= LEAST_SCORED:
        # The full model was fitted to these problems. Its held-out figure is as fair a mark.
        unseen = held_out["best_of_1"].reindex(problems.index[both]).mean()
        figure.problems = int(both.sum())
        figure.efficiency_mean = float(ours[both].mean())
        figure.full_model = float(np.fmin(theirs[both].mean(), unseen))
    return figure


def _efficiency(data: TrainingSet, ids: pd.Index, picks: np.ndarray) -> np.ndarray:
    """Scores picks by the recorded timings: 0 for a failure or no pick, NaN with no result."""
    found = data.efficiency_of(data.problems.index.get_indexer(ids), data.find_kernels(picks))
    return np.where(picks == "", 0, found)
