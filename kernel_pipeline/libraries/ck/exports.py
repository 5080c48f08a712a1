"""The few kernels worth compiling, in each form that a build can take."""

import json
from collections.abc import Callable
from pathlib import Path

from kernel_pipeline.common.text import counted
from kernel_pipeline.export.exporter import Export, Exporter
from kernel_pipeline.libraries.ck.kernel_sets.declarations import declare, identifier
from kernel_pipeline.libraries.ck.kernel_sets.folder import write_folder
from kernel_pipeline.libraries.ck.kernel_sets.listed import listed_set
from kernel_pipeline.libraries.ck.kernel_sets.tables import Tables
from kernel_pipeline.libraries.ck.kernel_sets.tile_engine import configurations


def kernel_set(exporter: Exporter) -> Export:
    """Lists them by name."""
    content = {
        "kernel_set_name": identifier(exporter.selector.key),
        **_origin(exporter),
        "gpu_targets": [exporter.selector.features.device.arch],
        "kernels": exporter.few_kernels.names,
    }
    return _export(exporter, json.dumps(content, indent=1) + "\n", [])


def declarations(exporter: Exporter) -> Export:
    """Declares them in CK's C++."""
    selector = exporter.selector
    targets = [selector.features.device.arch]
    declared = declare(listed_set(identifier(selector.key), targets, exporter.few_kernels.names))
    return _export(exporter, declared.text, declared.warnings)


def tile_engine(exporter: Exporter) -> Export:
    """Gives one tile_engine configuration for each, as a folder."""
    arch = exporter.selector.features.device.arch
    found = configurations(
        exporter.few_kernels.names, arch, Tables.load(exporter.workspace.settings)
    )
    by_kernel = {name: _origin(exporter) | own for name, own in found.by_kernel.items()}

    def write(folder: Path) -> str | None:
        stale = write_folder(folder, by_kernel)
        return f"removed {counted(len(stale), 'file')} of an earlier export" if stale else None

    return _export(exporter, write, found.warnings)


def _origin(exporter: Exporter) -> dict[str, object]:
    return {"_model": exporter.selector.key, "_version": exporter.selector.version}


def _export(
    exporter: Exporter, content: str | Callable[[Path], str | None], warnings: list[str]
) -> Export:
    choice = exporter.few_kernels
    summary = f"{counted(len(choice.names), 'kernel')}, chosen for {choice.basis}"
    return Export(content, summary, [*choice.warnings, *warnings], curve=choice.curve)
