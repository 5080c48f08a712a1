"""Gathers what the gate needs to compare two versions on the workspace's workload."""

import numpy as np

from kernel_pipeline.pipeline.evaluation.picks import served_kernels
from kernel_pipeline.pipeline.gate.on_workload import OnWorkload
from kernel_pipeline.pipeline.own_workload import own_calls
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.evaluation import times_of
from kernel_pipeline.training.train import Trained
from kernel_pipeline.workspace.models import load_selector
from kernel_pipeline.workspace.version_record import Version
from kernel_pipeline.workspace.workspace import Workspace


def on_workload(
    workspace: Workspace, data: TrainingSet, trained: Trained, champion: Version
) -> OnWorkload | None:
    """Gives None unless some of the workload's problems were measured for this model."""
    workload = own_calls(workspace, trained.model.reader())
    if workload is None:
        return None
    calls = workload.counts_of(data.problems.index.to_numpy()) * (data.timed_count > 0)
    if not len(rows := np.flatnonzero(calls)):
        return None

    def served(selector: Selector) -> np.ndarray:
        efficiency = np.full(len(calls), np.nan)
        ms = times_of(data, rows, served_kernels(selector, data, rows))
        efficiency[rows] = data.best_ms()[rows] / ms
        return efficiency

    new = Selector(trained.model, champion.info())  # it has no record yet, and a pick needs none
    old = load_selector(workspace, champion)
    return OnWorkload(calls, served(new), served(old), trained.shortlisted)
