"""Loads the models that a file of mixed problems may be meant for."""

from collections.abc import Sequence
from pathlib import Path

from kernel_pipeline.common.progress import Warn
from kernel_pipeline.pipeline.questions import words_of
from kernel_pipeline.problems.files import read_problems
from kernel_pipeline.problems.routing import route
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.workspace.models import load_selector
from kernel_pipeline.workspace.registry import matching_keys, one_key
from kernel_pipeline.workspace.versions import chosen_version
from kernel_pipeline.workspace.workspace import Workspace


def served_models(workspace: Workspace, keys: Sequence[str], warn: Warn) -> dict[str, Selector]:
    """Loads each key's version in service. One that cannot serve is left out, with a warning."""
    found = {}
    for key in keys:
        try:
            found[key] = load_selector(workspace, chosen_version(workspace, key, None))
        except PipelineError as error:
            warn(str(error))
    return found


def model_for(workspace: Workspace, part: str | None, paths: Sequence[Path]) -> str | None:
    """Narrows `part` to one key, if only one of its models suits any of the files' problems."""
    keys = matching_keys(workspace, part)
    if len(keys) == 1:
        return part
    selectors = served_models(workspace, keys, lambda _: None)
    readers = {key: each.reader for key, each in selectors.items()}
    lists = (read_problems(path, words_of(readers)) for path in paths)
    suited = {key for listed in lists for key in route(listed, readers).models}
    return suited.pop() if len(suited) == 1 else part


def models_to_ask(
    workspace: Workspace, part: str | None, version: int | None, warn: Warn, *, only_one: bool
) -> dict[str, Selector]:
    """Loads the models whose keys hold `part`. Raises if there is none."""
    keys = matching_keys(workspace, part)
    if only_one or version is not None or len(keys) == 1:
        key = one_key(workspace, part)
        return {key: load_selector(workspace, chosen_version(workspace, key, version))}
    if not (found := served_models(workspace, keys, warn)):
        raise PipelineError("no model is in service")
    return found
