"""The part of a toolchain's name that stands for a user's own source code."""

import re

from .values import digest

AUTOTUNE_FAMILY = "autotune"
FAMILY_FILES = "sources"
TRITON_KERNEL = "kernel"
_STAMP = re.compile(rf"\b({FAMILY_FILES}|{TRITON_KERNEL}) [0-9a-f]{{16}}\b")


def source_stamp(kind: str, *contents: object) -> str:
    return f"{kind} {digest(*contents)}"


def stamp_in(toolchain: str | None) -> str | None:
    match = _STAMP.search(toolchain or "")
    return match[0] if match else None


def newest_stamp(toolchains: list[str]) -> str | None:
    """Finds the stamp of the last of these toolchains that has one."""
    return next(filter(None, map(stamp_in, reversed(toolchains))), None)
