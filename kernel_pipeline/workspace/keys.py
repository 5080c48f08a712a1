"""Finds the model keys that a user's words name."""

from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.workspace.workspace import Workspace


def matching_keys(workspace: Workspace, part: str | None) -> list[str]:
    """Finds the keys that hold `part`, or all its words. Whole words win over parts of words."""
    states = workspace.model_states()
    if not states:
        raise PipelineError(
            f"{workspace.root} has no model yet: add timings with `kernel-pipeline run FILE`"
        )
    live = [key for key, state in states.items() if state.served or state.awaiting_validation]
    live = live or list(states)
    if part is None:
        return live
    if part in states:
        return [part]
    if matches := keys_with(part, live) or keys_with(part, list(states)):
        return matches
    raise PipelineError(f"no model matches {part!r}. {_others(workspace, part, live)}")


def keys_with(part: str, keys: list[str]) -> list[str]:
    """Keeps the keys that have all the words of `part`: whole, or else within their own words."""
    words = _words(part)
    exact = [key for key in keys if set(words) <= set(key.lower().split("."))]
    return exact or [key for key in keys if all(word in key.lower() for word in words)]


def _words(part: str) -> list[str]:
    return part.lower().replace("/", ".").replace(",", ".").replace(" ", ".").split(".")


def _others(workspace: Workspace, part: str, keys: list[str]) -> str:
    """Names the models that a missing one could start from, or else all."""
    from kernel_pipeline.common.devices import Catalog  # a selector's load has no need of it

    catalog = Catalog.load(workspace.settings)
    known = {word for key in keys for word in _words(key)}
    query = [word for word in _words(part) if word]
    model_keys = filter(None, (workspace.model(key).model_key() for key in keys))
    kinds = {word.lower() for key in model_keys for word in (key.op_type, key.family)}
    of_kind = kinds.intersection(query)
    related = [key for key in keys if of_kind <= set(_words(key))]
    # A word that no key has may be a new device. The other words then narrow the list.
    alike = [key for key in related if known.intersection(query) <= set(_words(key))] or related
    if not alike or not (of_kind or any(map(catalog.find, query))):
        return f"There are: {some_of(keys, 20)}"
    return (
        f"Related models: {some_of(alike, 20)}. `sweep --budget 300 --from KEY` starts a new model"
        " from one of them"
    )


def one_key(workspace: Workspace, part: str | None) -> str:
    keys = matching_keys(workspace, part)
    if len(keys) > 1:
        which = f"{part!r} matches several models" if part else "there are several models"
        raise WrongCall(f"{which}; name one with --model: {some_of(keys, 20)}")
    return keys[0]
