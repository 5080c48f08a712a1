"""The `{…}` in the arguments of a family's commands. `{{` and `}}` stand for the braces."""

import re
from collections.abc import Callable

_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")


def placeholders(argument: str) -> list[str]:
    return [found[1].strip() for found in _PLACEHOLDER.finditer(argument) if found[1] is not None]


def filled(argument: str, text_of: Callable[[str], str]) -> str:
    """Fills in the placeholders, in one pass, so that no value is read as one."""
    return _PLACEHOLDER.sub(
        lambda found: found[0][0] if found[1] is None else text_of(found[1].strip()), argument
    )
