"""Where a list of kernels comes from: a set in assets_config, or a user's file."""

from collections.abc import Collection, Iterable
from pathlib import Path

from kernel_pipeline.common import streams
from kernel_pipeline.common.files import errors_name
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.libraries.ck.kernel_sets.declarations import NAME_MARK
from kernel_pipeline.libraries.ck.kernel_sets.folder import exported_kernels
from kernel_pipeline.libraries.ck.kernel_sets.listed import GEMM_VARIANTS
from kernel_pipeline.libraries.ck.kernel_sets.reading import Context, read_set
from kernel_pipeline.libraries.ck.kernel_sets.rules import valid_names
from kernel_pipeline.libraries.ck.kernel_sets.tables import Tables
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.workspace.named_sets import named_sets
from kernel_pipeline.workspace.retired import read_names
from kernel_pipeline.workspace.workspace import Workspace


def context_of(op_type: str, dtype: str | None, layout: str | None, arch: str) -> Context:
    return Context(arch, dtype, layout, GEMM_VARIANTS.get(op_type, "standard"))


def find_list(workspace: Workspace, given: str) -> Path:
    """Finds the file that `given` names, or else the set."""
    sets = named_sets(workspace)
    if Path(given).is_file():
        return Path(given)
    if given not in sets:
        known = some_of(sets, 20)
        raise PipelineError(f"{given}: no such file, and no such kernel set (there are {known})")
    return sets[given]


def is_set_file(path: Path) -> bool:
    return streams.head(path).lstrip().startswith("{") or path.suffix in (".yaml", ".yml")


def declared_names(lines: Iterable[str]) -> list[str]:
    """Finds the kernels' names among the lines of C++ declarations that were exported."""
    return [line.removeprefix(NAME_MARK) for line in lines if line.startswith(NAME_MARK)]


def read_kernels(
    workspace: Workspace,
    given: Iterable[str],
    context: Context,
    warn: Warn,
    proven: Collection[str] = (),
) -> list[str]:
    """Reads kernel names from lists, exports' declarations or folders, and kernel sets."""
    lists = (_names_in(workspace, each, context, warn, proven) for each in given)
    return list(dict.fromkeys(name for names in lists for name in names))


def _names_in(
    workspace: Workspace, given: str, context: Context, warn: Warn, proven: Collection[str]
) -> list[str]:
    if Path(given).is_dir() and given not in named_sets(workspace):
        if not (exported := exported_kernels(Path(given))):
            raise PipelineError(f"{given}: the folder has no file of `export --format tile-engine`")
        return list(exported.values())
    path = find_list(workspace, given)
    if is_set_file(path):
        tables = Tables.load(workspace.settings)
        with errors_name(path):
            kernel_set = read_set(path, tables, context)
            names = valid_names(kernel_set, tables, proven, lambda text: warn(f"{path}: {text}"))
    else:
        lines = read_names(path)
        names = declared_names(lines) or lines
    if not names:
        target = f" for {context.arch}" if context.arch else ""
        raise PipelineError(f"{path}: it names no valid kernel{target}")
    return names
