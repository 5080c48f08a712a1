"""Where a list of kernels comes from: a set in assets_config, or a user's file."""

from collections.abc import Callable, Collection
from pathlib import Path

from kernel_pipeline.common import streams
from kernel_pipeline.common.config import SUFFIXES, shipped
from kernel_pipeline.kernel_sets.declarations import NAME_MARK
from kernel_pipeline.kernel_sets.folder import exported_kernels
from kernel_pipeline.kernel_sets.kernel_set import kernel_names
from kernel_pipeline.kernel_sets.listed import GEMM_VARIANTS
from kernel_pipeline.kernel_sets.reading import Context, read_set
from kernel_pipeline.kernel_sets.rules import check_size, is_valid
from kernel_pipeline.kernel_sets.tables import Tables
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline.store.retired import read_names
from kernel_pipeline.store.workspace import Workspace

MAX_LISTED = 200_000


def context_of(op_type: str, dtype: str | None, layout: str | None, arch: str) -> Context:
    return Context(arch, dtype, layout, GEMM_VARIANTS.get(op_type, "standard"))


def named_sets(workspace: Workspace) -> dict[str, Path]:
    """A workspace's set replaces a shipped one of the same name."""
    folders = (shipped("assets_config"), workspace.root / "assets_config")
    return {
        path.stem: path
        for folder in folders
        for path in sorted((folder / "kernel_sets").glob("*"))
        if path.suffix in SUFFIXES
    }


def find_list(workspace: Workspace, given: str) -> Path:
    """A file, or else the name of a set."""
    sets = named_sets(workspace)
    if Path(given).is_file() or given in sets:
        return Path(given) if Path(given).is_file() else sets[given]
    raise PipelineError(
        f"{given}: no such file, and no such kernel set (there are {some_of(sets, 20)})"
    )


def read_kernels(
    workspace: Workspace,
    given: str,
    context: Context,
    warn: Callable[[str], None],
    proven: Collection[str] = (),
) -> list[str]:
    """Names one a line, an export's declarations or folder, or a set's kernels that can be built.

    A kernel in `proven` was measured to work, which outranks a rule.
    """
    if Path(given).is_dir() and given not in named_sets(workspace):
        if not (exported := exported_kernels(Path(given))):
            raise PipelineError(f"{given}: the folder has no file of `export --format tile-engine`")
        return list(exported.values())
    path = find_list(workspace, given)
    if not (streams.head(path).lstrip().startswith("{") or path.suffix in (".yaml", ".yml")):
        lines = read_names(path)
        names = [
            line.removeprefix(NAME_MARK) for line in lines if line.startswith(NAME_MARK)
        ] or lines
    else:
        names = _valid_names(path, Tables.load(workspace.settings), context, warn, proven)
    if not names:
        raise PipelineError(
            f"{path}: it names no valid kernel{f' for {context.arch}' if context.arch else ''}"
        )
    return list(dict.fromkeys(names))


def _valid_names(
    path: Path,
    tables: Tables,
    context: Context,
    warn: Callable[[str], None],
    proven: Collection[str],
) -> list[str]:
    kernel_set, measured = (
        read_set(path, tables, context),
        {parse_name(name).identity for name in proven},
    )
    check_size(kernel_set, tables.max_combinations, "filtering")
    names = list(kernel_set.foreign)
    tiles = {
        tuple(parse_name(name).parameters.get(f"tile_{axis}") for axis in "mnk") for name in proven
    }
    for product in kernel_set.products:
        for kernels in product.chunks():
            valid = is_valid(product, kernels, tables)
            if len(names) + valid.sum() > MAX_LISTED:
                raise PipelineError(
                    f"{path}: more than {MAX_LISTED:,} kernels are valid: narrow its ranges"
                )
            names += kernel_names(product, kernels[valid])
            maybe = (
                ~valid & kernels.set_index(["tile_m", "tile_n", "tile_k"]).index.isin(tiles)
                if tiles
                else valid & False
            )
            names += [
                n
                for n in kernel_names(product, kernels[maybe])
                if parse_name(n).identity in measured
            ]
    for warning in kernel_set.warnings:
        warn(f"{path}: {warning}")
    if left_out := kernel_set.count - len(names):
        warn(
            f"{path}: {left_out:,} of its {kernel_set.count:,} kernels break CK's rules and are"
            " left out"
        )
    return names
