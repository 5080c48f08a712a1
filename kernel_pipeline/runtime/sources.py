"""The part of a toolchain's name that stands for a user's own source code."""

import re

from .values import digest

AUTOTUNE_FAMILY = "autotune"
FAMILY_FILES = "sources"
TRITON_KERNEL = "kernel"
_STAMP = re.compile(rf"\b({FAMILY_FILES}|{TRITON_KERNEL}) [0-9a-f]{{16}}\b")
_TRITON_RELEASE = re.compile(r"\btriton[ =_-]*v?([0-9]+(\.[0-9]+)+)", re.IGNORECASE)


def source_stamp(kind: str, *contents: object) -> str:
    return f"{kind} {digest(*contents)}"


def source_in(toolchain: str | None) -> str | None:
    """Finds the stamp of the source alone."""
    match = _STAMP.search(toolchain or "")
    return match[0] if match else None


def stamp_in(toolchain: str | None) -> str | None:
    """Finds what timings must share to be of one kernel.

    Under `autotune` that includes Triton's release: a shape that is not timed again would keep its
    old winner for good.
    """
    source = source_in(toolchain)
    if source and source.startswith(TRITON_KERNEL) and (release := triton_release(toolchain)):
        return f"{source}, triton {release}"
    return source


def triton_release(toolchain: str | None) -> str | None:
    match = _TRITON_RELEASE.search(toolchain or "")
    return match[1] if match else None


def newest_stamp(toolchains: list[str]) -> str | None:
    """Finds the stamp of the last of these toolchains that has one."""
    return next(filter(None, map(stamp_in, reversed(toolchains))), None)
