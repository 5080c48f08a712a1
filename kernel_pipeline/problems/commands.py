"""The flags of a logged command."""

import re
from collections.abc import Mapping

_FLAG = re.compile(r"(?<!\S)(--[A-Za-z]\w*|-[^\s0-9.-])(?:(?:=|\s+)(?!--|-[^\s0-9.])(\S+)|(?!\S))")


def flags_of(command: str) -> dict[str, str]:
    """Gives each flag's last value. A comment, a pipe or a redirection ends the command."""
    own = re.split(r"\s(?:#|[0-9&]?[|>;&])", command, maxsplit=1)[0]
    return {flag: value.strip("\"',;") for flag, value in _FLAG.findall(own)}


def whole(values: Mapping[str, str], name: str, default: int | None = None) -> int:
    """Reads a whole number. Raises ValueError if it is none, or is needed and left out."""
    if name not in values:
        if default is None:
            raise ValueError(f"it does not give {name}")
        return default
    if not re.fullmatch(r"[+-]?[0-9]{1,18}(\.0*)?", values[name]):
        raise ValueError(f"{name} must be a whole number, not {values[name][:40]!r}")
    return int(values[name].partition(".")[0])
