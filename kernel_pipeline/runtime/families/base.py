"""What a kernel's name says."""

import re
from dataclasses import dataclass, field

from kernel_pipeline.runtime.model_key import KEY_PARTS
from kernel_pipeline.runtime.values import Value, typed


@dataclass(frozen=True)
class ParsedName:
    identity: str
    """The same for every spelling of one kernel."""
    key: dict[str, str] = field(default_factory=dict)
    """The parts of the model key that the name holds."""
    parameters: dict[str, Value] = field(default_factory=dict)
    guessed: bool = False


def triple_pattern(prefix: str) -> str:
    return "x".join(rf"(?P<{prefix}_{axis}>[0-9]{{1,9}})" for axis in "mnk")


def split_groups(match: re.Match[str]) -> tuple[dict[str, str], dict[str, Value]]:
    """The named groups that matched, as key parts and typed parameters."""
    groups = {name: text for name, text in match.groupdict().items() if text}
    key = {name: groups.pop(name) for name in KEY_PARTS if name in groups}
    return key, {name: typed(text) for name, text in groups.items()}
