"""The `kernels` command."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.progress import observing
from kernel_pipeline.cli.terminal import show, show_as_it_is, tell, warn
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.plurals import counted

if TYPE_CHECKING:
    from kernel_pipeline.libraries.ck.kernel_sets.kernel_set import KernelSet

_USUAL_SETS = ["sample"]
_NAMES_SHOWN = 20
_NAMES_IN_JSON = 10_000
_VALUES_SHOWN = 12
_CONFIG_HELP = (
    f"A tile_engine JSON file, exported declarations, or a set in assets_config. {o.REPEATS}"
)
_ARCH_HELP = "By default the attached AMD GPU's, else the file's targets."
_CPP_HELP = "Print C++ declarations; with --validate, of the valid kernels."


def kernels(
    config: Annotated[list[str], typer.Option(metavar="F", help=_CONFIG_HELP)] = _USUAL_SETS,
    validate: Annotated[
        bool, typer.Option("--validate", help="Apply CK's rules. Exits 1 if nothing is valid.")
    ] = False,
    arch: Annotated[str | None, typer.Option(metavar="A", help=_ARCH_HELP)] = None,
    dtype: o.DtypeOption = None,
    layout: o.LayoutOption = None,
    export_cpp: Annotated[bool, typer.Option("--export-cpp", help=_CPP_HELP)] = False,
    every: Annotated[bool, typer.Option("--all", help="List every name.")] = False,
    as_json: o.JsonOption = False,
    workspace: o.WorkspaceOption = None,
) -> None:
    """List a Composable Kernel kernel set, or check it for an arch.

    It can also declare the set in C++.
    """
    from kernel_pipeline.libraries.ck.kernel_sets.reading import SetContext
    from kernel_pipeline.pipeline.kernels import describe_set
    from kernel_pipeline.workspace.workspace import Workspace

    max_names = _NAMES_IN_JSON if as_json else _NAMES_SHOWN
    described = []
    for name in config:
        with observing(f"going through {name}"):
            kernel_set, facts = describe_set(
                Workspace.at(workspace),
                name,
                SetContext(arch, dtype, layout),
                warn,
                max_names=None if every else max_names,
                only_valid=validate,
                count_valid=as_json,
                with_cpp=export_cpp,
            )
        described.append((name, kernel_set, facts))
    if as_json:
        listed = [facts for _, _, facts in described]
        print(json.dumps(listed if len(listed) > 1 else listed[0], indent=1))
    for _, kernel_set, facts in () if as_json else described:
        if export_cpp:
            tell("\n".join(_summary(kernel_set, facts)))
            print(facts.get("cpp", ""), end="")
            continue
        show("\n".join(_summary(kernel_set, facts)))
        show_as_it_is("\n".join(["", *facts["kernels"]]))
        if (more := (facts["valid"] if validate else kernel_set.count) - len(facts["kernels"])) > 0:
            show(f"and {more:,} more{'' if every else ' (--all)'}")
    for name, kernel_set, facts in described:
        if validate and not facts["valid"]:
            raise PipelineError(f"{name}: no kernel is valid for {', '.join(kernel_set.targets)}")


def _summary(kernel_set: "KernelSet", facts: dict[str, Any]) -> list[str]:
    count = counted(kernel_set.count, "kernel").replace(",", "")
    lines = [f"{kernel_set.name}: {count} for {', '.join(kernel_set.targets)}"]
    if kernel_set.products and not kernel_set.products[0].name:
        lines.append(f"  variant: {kernel_set.products[0].variant}")
        for name in kernel_set.products[0].axes:
            axes = [product.axes[name] for product in kernel_set.products]
            values = dict.fromkeys(str(v) for axis in axes for v in axis.values(_VALUES_SHOWN))
            more = f", … ({len(axes[0]):,} values)" if len(axes[0]) > _VALUES_SHOWN else ""
            if name == "stock_tile":
                lines.append("  tiles: CK's ten convolution tiles")
            else:
                lines.append(f"  {name}: {', '.join(values)}{more}")
    if facts["valid"] is not None:
        lines.append(f"\nvalid: {facts['valid']}, invalid: {facts['invalid']}")
        for reason, count in facts["reasons"].items():
            lines.append(f"  {count}: {reason}")
            lines += [f"      such as {name}" for name in facts["examples"][reason][:2]]
    return lines
