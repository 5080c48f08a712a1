"""Puts a model's new drops through the screen, oldest first."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations

from kernel_pipeline.pipeline.gate.quality import Screen, lost_timings
from kernel_pipeline.pipeline.gate.versions import ENOUGH_TO_TRUST
from kernel_pipeline.pipeline.inputs import Inputs
from kernel_pipeline.runtime.errors import Damaged
from kernel_pipeline.runtime.model import Model
from kernel_pipeline.runtime.names import is_bare_index
from kernel_pipeline.timings.drop_ref import DropRef
from kernel_pipeline.timings.toolchains import differ_in_version
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.workspace.models import read_model
from kernel_pipeline.workspace.training_sets import gather
from kernel_pipeline.workspace.version_record import Version
from kernel_pipeline.workspace.workspace import Workspace

_DROPS_REMEMBERED = 8


def suspect_drops(
    workspace: Workspace, inputs: Inputs, data: TrainingSet, champion: Version | None
) -> dict[DropRef, str]:
    """Gives the new drops that are not fit to train on, each with the reason.

    `data` is the merge of all drops, and `champion` the version in service.
    """

    def merged(drops: Sequence[DropRef]) -> TrainingSet:
        return gather(workspace, inputs.key, inputs.device, drops, inputs.retired)

    trusted = {drop.id for drop in champion.drops} if champion else set()
    old = [drop for drop in inputs.drops if drop.id in trusted or drop.id in inputs.entry.released]
    replaced = data.replaced(inputs.drops)
    new = [
        drop for drop in inputs.drops if not (drop in old or drop in replaced or drop.is_feedback)
    ]
    limits = workspace.settings.promotion
    suspects = {}
    for drop in (drop for drop in new if drop.id in inputs.corrected):
        screen = Screen(limits, [merged(inputs.corrected[drop.id])], None)
        if jump := screen.objection_to_correction(merged([drop])):
            suspects[drop] = jump
    if suspects or not new or len(old) + len(new) == 1:
        return suspects
    earlier = [merged(old)] if any(drop.valid_rows for drop in old) else []
    model = _trusted_model(workspace, inputs, data, champion) if earlier else None
    screen = Screen(limits, earlier, model)
    for drop in new:
        if not len((own := merged([drop])).pairs):
            continue
        if reason := screen.objection(own) or (earlier and lost_timings(earlier[0], data, own)):
            suspects[drop] = reason
        elif own.works.any():
            earlier.append(own)
            del earlier[1:-_DROPS_REMEMBERED]
    return suspects


def unordered_builds(
    inputs: Inputs, data: TrainingSet, champion: Version | None
) -> dict[DropRef, tuple[DropRef, DropRef]]:
    """Finds the new drops whose build only a file's time would order. Copying changes that.

    Each comes with the last drops of the two builds, of which the second needs a date.
    """
    quality = data.about.quality
    if not (quality.replaced_by_newer_toolchain or quality.of_renumbered_kernels):
        return {}
    trusted = {*inputs.entry.released, *(drop.id for drop in (champion.drops if champion else ()))}
    new = [drop for drop in inputs.drops if drop.id not in trusted and not drop.is_feedback]
    other_builds = {drop.toolchain for drop in new} - {champion and champion.newest_toolchain}
    last = {drop.toolchain: drop for drop in inputs.drops if drop.toolchain and drop.valid_rows}
    found: dict[DropRef, tuple[DropRef, DropRef]] = {}
    for first, second in combinations(sorted(last.values(), key=inputs.drops.index), 2):
        builds = other_builds & {first.toolchain, second.toolchain}
        # A file's time is no earlier than its timings, so only the later one needs a date.
        if not builds or second.id not in inputs.undated or second.id in inputs.entry.released:
            continue
        if not differ_in_version(str(first.toolchain), str(second.toolchain)):
            found |= {drop: (first, second) for drop in new if drop.toolchain in builds}
    return found


def _trusted_model(
    workspace: Workspace, inputs: Inputs, data: TrainingSet, champion: Version | None
) -> Model | None:
    """Reads the champion's model, if its predictions can stand in for earlier timings."""
    if not champion or not champion.figures or champion.figures.problems < ENOUGH_TO_TRUST:
        return None
    # It learned times that were withdrawn since, or that nobody measured.
    withdrawn = {drop.id for drop in champion.drops} - {drop.id for drop in inputs.drops}
    if withdrawn or data.absent_means("slow").any():
        return None
    with suppress(Damaged):
        model = read_model(workspace, champion)
        newest = next(reversed(data.about.quality.toolchains), None)
        same_build = champion.newest_toolchain == newest
        return model if same_build or not any(map(is_bare_index, model.kernels.names)) else None
    return None
