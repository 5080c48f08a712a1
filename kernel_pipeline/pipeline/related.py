"""Finds the workspace's models that another may start from: those of the same op and family."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

from kernel_pipeline.common.settings import AUTOMATIC, TrainingSettings
from kernel_pipeline.pipeline.scheduling import is_worth_trying
from kernel_pipeline.pipeline.training_inputs import TrainingInputs
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.timings.figures import Note
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.fit import can_judge
from kernel_pipeline.training.warm_start import RelatedVersion
from kernel_pipeline.workspace.keys import keys_with, matching_keys
from kernel_pipeline.workspace.training_sets import timings_of_version
from kernel_pipeline.workspace.version import Version
from kernel_pipeline.workspace.workspace import Workspace

_MOST_TRIED = 3
_PLENTY = 200  # timings a kernel


def related_models(
    workspace: Workspace, data: TrainingSet, settings: TrainingSettings
) -> list[RelatedVersion]:
    """Loads the few models that a training should try to start from, the most alike first."""
    is_plenty = settings.start_from == AUTOMATIC and len(data.pairs) > _PLENTY * len(data.kernels)
    if is_plenty or not can_judge(data):
        return []
    return list(islice(most_alike_first(workspace, data, settings), _MOST_TRIED))


def most_alike_first(
    workspace: Workspace, data: TrainingSet, settings: TrainingSettings
) -> Iterator[RelatedVersion]:
    """Loads, one by one, the served models that know enough more than these timings."""
    key = data.about.key
    versions = [
        version
        for version in _served_relatives(workspace, data)
        if is_worth_trying(settings, version.key, version.pairs, len(data.pairs))
    ]
    versions.sort(key=lambda version: (_distance(key, version.model_key or key), -version.pairs))
    for version in versions:
        with suppress(PipelineError):  # the status of that model reports the damage
            model = workspace.model(version.key).read_model(version)
            read_data = partial(timings_of_version, workspace, version, model)
            yield RelatedVersion(version.key, version.number, model, read_data)


def unmatched_setting(workspace: Workspace, inputs: TrainingInputs) -> list[Note]:
    """Returns a warning if `start_from` names no model at all."""
    named = inputs.settings.start_from
    if named in (AUTOMATIC, None) or keys_with(
        str(named), [*workspace.model_states(), str(inputs.key)]
    ):
        return []
    return [Note("unknown_source", f"start_from in training.yaml names no model: {named!r}")]


def named_model(workspace: Workspace, part: str, key: ModelKey) -> RelatedVersion:
    """Loads the one model in service that `--from` names. It must be related to `key`."""
    keys = matching_keys(workspace, part)
    related = [match for match in keys if key.is_related_to(workspace.model(match).model_key())]
    if not related:
        raise WrongCall(
            f"--from needs a model of the same op and family as {key}, and {some_of(keys)} is not"
        )
    if len(related) > 1:
        raise WrongCall(f"--from {part!r} matches several models: {some_of(related, 20)}")
    store = workspace.model(related[0])
    version = store.choose_version()
    return RelatedVersion(version.key, version.number, store.read_model(version))


def _served_relatives(workspace: Workspace, data: TrainingSet) -> Iterator[Version]:
    new_key = str(data.about.key)
    for key, state in workspace.model_states().items():
        store = workspace.model(key)
        if not state.served_version or not data.about.key.is_related_to(store.model_key()):
            continue
        with suppress(PipelineError):
            version = store.version(state.served_version)
            if key == new_key and version.source and version.source.key == new_key:
                version = store.version(version.source.version)
            # The model's earlier version adds nothing while the data still has its timings.
            is_known = key == new_key and (version.newest_toolchain or "") in _toolchains(data)
            if not is_known and not store.validations(version.number).failure():
                yield version


def _toolchains(data: TrainingSet) -> set[str]:
    return set(data.origins["toolchain"][data.timed_count > 0])


def _distance(key: ModelKey, other: ModelKey) -> tuple[bool, int]:
    """Orders keys by how they differ. Another direction has other kernels, so that comes last."""
    differing = len(key.parts().items() - other.parts().items())
    return bool(key.variant) and key.variant != other.variant, differing
