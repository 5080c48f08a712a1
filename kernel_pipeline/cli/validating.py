"""`validate` here, or in a cluster on a host that has the model's device."""

from kernel_pipeline.common.progress import Observer
from kernel_pipeline.data.validations import Sample, Validation
from kernel_pipeline.pipeline.validation.validate import validate
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.store.drop_index import read_drop_index
from kernel_pipeline.store.registry import Decision, read_entry
from kernel_pipeline.store.validations import read_validations
from kernel_pipeline.store.versions import chosen_version
from kernel_pipeline.store.workspace import Workspace


def validate_where_it_can(
    workspace: Workspace,
    key: str,
    observer: Observer,
    *,
    version: int | None,
    sample: Sample | None,
    problems: int | None,
) -> tuple[Validation, Decision | None]:
    if not (workspace.settings.cluster.enabled and _has_worker(workspace, key)):
        return validate(workspace, key, observer, version=version, sample=sample, problems=problems)
    from kernel_pipeline.defs.launcher import open_launcher

    before = read_entry(workspace, key)
    number = chosen_version(workspace, key, version or before.awaiting_validation).number
    with open_launcher(workspace, observer) as runner:
        runner.validate_one(key, version=number, sample=sample, problems=problems)
    result = next(reversed(read_validations(workspace, key, number)[0]), None)
    if runner.failures or result is None:
        raise PipelineError("; ".join(runner.failures))
    return result, next(iter(read_entry(workspace, key).decisions[len(before.decisions) :]), None)


def _has_worker(workspace: Workspace, key: str) -> bool:
    from kernel_pipeline.store.workers import is_served

    return is_served(workspace, read_drop_index(workspace).keys[key].device)
