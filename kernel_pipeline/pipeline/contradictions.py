"""Scores the versions that passed on hardware by today's timings, which may contradict a pass."""

from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from kernel_pipeline.pipeline.gate.expectations import predicted_log_ms
from kernel_pipeline.pipeline.gate.quality import LEAST_PROBLEMS
from kernel_pipeline.runtime.errors import Damaged
from kernel_pipeline.timings.scoring import first_pick_efficiency
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.workspace.models import read_model, read_out_of_fold
from kernel_pipeline.workspace.registry import Contradiction, RegistryEntry
from kernel_pipeline.workspace.validations import standing_validation
from kernel_pipeline.workspace.version_record import Version
from kernel_pipeline.workspace.versions import read_version, version_numbers
from kernel_pipeline.workspace.workspace import Workspace


def contradictions(
    workspace: Workspace, entry: RegistryEntry, data: TrainingSet
) -> dict[int, Contradiction]:
    """Finds those whose picks have fallen below the pass mark. Any of them may serve again."""
    good = workspace.settings.validation.good
    least = workspace.settings.promotion.least_loss
    found: dict[int, Contradiction] = {}
    for number in version_numbers(workspace, entry.key):
        verdict = standing_validation(workspace, entry.key, number)
        if not verdict or verdict.status != "passed":
            continue
        earlier = entry.contradicted.get(number)
        with suppress(Damaged):
            version = read_version(workspace, entry.key, number)
            scores = _todays_efficiency(workspace, version, data)
            if len(scores) < LEAST_PROBLEMS:
                found |= {number: earlier} if earlier else {}
                continue
            mean = float(scores.mean())
            if mean >= min(good, version.figures.mean - least if version.figures else good):
                continue
            # The same evidence on another night must not undo a validation that has answered it.
            if earlier and mean >= earlier.efficiency - least:
                found[number] = earlier
            else:
                found[number] = Contradiction(time=datetime.now(UTC), efficiency=mean)
    return found


def _todays_efficiency(workspace: Workspace, version: Version, data: TrainingSet) -> np.ndarray:
    """Scores its out-of-fold picks, and its picks on the problems that have come since."""
    model = read_model(workspace, version)
    held_out = read_out_of_fold(workspace, version)
    picks = held_out.picks[held_out.picks.index.isin(data.problems.index)]
    kernels = np.append(data.find_kernels(model.kernels.names), -1)[picks["pick_1"].to_numpy(int)]
    scores = data.efficiency_of(data.problems.index.get_indexer(picks.index), kernels)
    unseen = ~data.problems.index.isin(held_out.problems.index)
    if unseen.any():
        part = data.with_pairs(unseen[data.problem])
        scores = np.append(scores, first_pick_efficiency(part, predicted_log_ms(part, model)[0]))
    return scores[np.isfinite(scores)]
