"""Puts toolchains in order, so that the newest one's timings can replace the others."""

import re
from collections.abc import Sequence

from packaging.version import Version

from kernel_pipeline.runtime.code_hash import revision_in

# A build number or commit after the release, as in 6.4.43482-0f2d602, has no order of its own.
_RELEASE = re.compile(
    r"(?P<version>[0-9]{1,12}(\.[0-9]{1,12})+"
    r"([-_.~ ]?(alpha|beta|preview|pre|rc|dev|a(?=[0-9])|b(?=[0-9]))"
    r"[-_.]?[0-9]{0,14}(?![0-9a-z]))?)"
    r"([-+][0-9a-z][0-9a-z.+-]*)?"
)
# More digits than this are a date or a commit hash.
_LONE_NUMBER = re.compile(r"(?P<tool>[^0-9]*)(?P<version>[0-9]{1,3})")
_REVISION = re.compile(r"(?<![0-9a-z])[0-9a-f]{7,40}(?![0-9a-z])")


def oldest_first(toolchains: Sequence[str]) -> list[str]:
    """Sorts toolchains that are given in the order of their newest drops.

    That order stands, except between names that differ in their version numbers alone.
    """
    by_tool: dict[str, dict[int, list[Version]]] = {}
    for place, name in enumerate(toolchains):
        # A digest of source code has no order, whatever its digits look like.
        tool, versions = (name, []) if revision_in(name) else _split(name.lower())
        by_tool.setdefault(tool, {})[place] = versions
    ordered = list(toolchains)
    for by_place in by_tool.values():
        for place, taken in zip(by_place, sorted(by_place, key=by_place.__getitem__), strict=True):
            ordered[place] = toolchains[taken]
    return ordered


def differ_in_version(first: str, second: str) -> bool:
    """Whether two toolchains' names alone put them in order."""
    return oldest_first([first, second]) == oldest_first([second, first])


def _split(name: str) -> tuple[str, list[Version]]:
    """Splits a name into its words and its version numbers."""
    if lone := _LONE_NUMBER.fullmatch(name):
        rest = lone["tool"] + "#"
        texts = [lone["version"]]
    else:
        rest = _RELEASE.sub("#", name)
        texts = [match["version"] for match in _RELEASE.finditer(name)]
    tool = re.sub(r"[^a-z0-9#]|\bv(?=#)", "", rest)
    return tool, [Version(re.sub("[~ ]", "-", text)) for text in texts]


def is_same_build(first: str, second: str) -> bool | None:
    """Compares the git revisions in two texts. None if either has none."""
    first_revisions, second_revisions = (
        _REVISION.findall(text.lower()) for text in (first, second)
    )
    if not (first_revisions and second_revisions):
        return None
    return any(
        a.startswith(b) or b.startswith(a) for a in first_revisions for b in second_revisions
    )
