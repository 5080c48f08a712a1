"""TEMPORARY: adapters for the old names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.libraries.workloads import read_problems
from kernel_pipeline.problems.problem_set import ProblemSet
from kernel_pipeline.problems.routing import ProblemsByModel, part_for_model, split_by_model
from kernel_pipeline.runtime.questions import ProblemReader

Lists = Sequence[tuple[str, ProblemSet]]


def lists_in(paths: Sequence[Path], words: Sequence[str]) -> Lists:  # TEMPORARY
    return [(f"{path}: ", read_problems(path, words)) for path in paths]


def words_of(readers: Mapping[str, ProblemReader]) -> list[str]:  # TEMPORARY
    return list(dict.fromkeys(word for reader in readers.values() for word in reader.words))


def share_out(
    readers: Mapping[str, ProblemReader], lists: Lists, warn: Warn
) -> ProblemsByModel:  # TEMPORARY
    return split_by_model(
        readers, [replace(s, origin=o.removesuffix(": ")) for o, s in lists], warn
    )


def own_part(
    reader: ProblemReader, problems: ProblemSet, origin: str, warn: Warn
) -> ProblemSet | None:  # TEMPORARY
    return part_for_model(reader, replace(problems, origin=origin.removesuffix(": ")))


# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'read_candidates': ('kernel_pipeline.pipeline.select', 'read_candidates'), 'read_problem_files': ('kernel_pipeline.libraries.workloads', 'read_problem_files')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.pipeline.select import read_candidates as read_candidates  # noqa: F401, F811
    from kernel_pipeline.libraries.workloads import read_problem_files as read_problem_files  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
