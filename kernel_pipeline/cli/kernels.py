"""The `kernels` command."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.terminal import show, tell, warn
from kernel_pipeline.common.archs import is_amd
from kernel_pipeline.runtime.errors import PipelineError

if TYPE_CHECKING:
    from kernel_pipeline.kernel_sets.kernel_set import KernelSet

_NAMES_SHOWN, _NAMES_IN_JSON = 20, 10_000
_CHEAP_TO_FILTER = 2_000_000


def kernels(
    config: Annotated[
        str,
        typer.Option(
            metavar="F", help="A tile_engine JSON file, or the name of a set in assets_config."
        ),
    ] = "sample",
    validate: Annotated[
        bool, typer.Option("--validate", help="Apply CK's rules. Exits 1 if nothing is valid.")
    ] = False,
    arch: Annotated[
        str | None,
        typer.Option(
            metavar="A", help="By default the attached AMD GPU's, else the file's targets."
        ),
    ] = None,
    dtype: o.DtypeOption = None,
    layout: o.LayoutOption = None,
    export_cpp: Annotated[
        bool,
        typer.Option(
            "--export-cpp", help="Print C++ declarations; with --validate, of the valid kernels."
        ),
    ] = False,
    every: Annotated[bool, typer.Option("--all", help="List every name.")] = False,
    as_json: o.JsonOption = False,
    workspace: o.WorkspaceOption = None,
) -> None:
    """Show a kernel set, filter it for an arch, or declare it in C++."""
    import json

    from kernel_pipeline.kernel_sets import rules
    from kernel_pipeline.kernel_sets.declarations import declare
    from kernel_pipeline.kernel_sets.reading import Context, read_set
    from kernel_pipeline.kernel_sets.tables import Tables
    from kernel_pipeline.pipeline.kernel_lists import MAX_LISTED, find_list
    from kernel_pipeline.store.workspace import Workspace

    place = Workspace.at(workspace)
    tables = Tables.load(place.settings)
    found = read_set(
        find_list(place, config), tables, Context(arch or _attached_arch(), dtype, layout)
    )
    wanted = MAX_LISTED if every else _NAMES_IN_JSON if as_json else _NAMES_SHOWN
    sifted = (
        rules.sift(found, tables, wanted)
        if validate or (as_json and found.count <= _CHEAP_TO_FILTER)
        else None
    )
    facts: dict[str, Any] = {
        "name": found.name,
        "targets": found.targets,
        "total": found.count,
        "valid": sifted and sifted.valid,
        "invalid": sifted and found.count - sifted.valid,
        "reasons": dict(sorted(sifted.reasons.items(), key=lambda item: -item[1]))
        if sifted
        else {},
        "examples": sifted.examples if sifted else {},
        "kernels": sifted.first_valid if validate and sifted else _first_names(found, wanted),
    }
    for warning in found.warnings + (sifted.warnings if sifted else []):
        warn(f"{config}: {warning}")
    listed = facts["valid"] if validate else found.count
    if export_cpp and listed:
        if listed > MAX_LISTED:
            raise PipelineError(
                f"{config}: {listed:,} kernels, and the limit for declarations is {MAX_LISTED:,}"
            )
        declared = declare(found, partial(rules.is_valid, tables=tables) if validate else None)
        facts["cpp"] = declared.text
        for warning in declared.warnings:
            warn(warning)
    if as_json:
        print(json.dumps(facts, indent=1))
    elif export_cpp:
        tell("\n".join(_summary(found, facts)))
        print(facts.get("cpp", ""), end="")
    else:
        more = listed - len(facts["kernels"])
        show(
            "\n".join(
                [
                    *_summary(found, facts),
                    "",
                    *facts["kernels"],
                    *[f"and {more:,} more (--all)"] * (more > 0),
                ]
            )
        )
    if validate and not listed:
        raise PipelineError(f"{config}: no kernel is valid for {', '.join(found.targets)}")


def _attached_arch() -> str | None:
    """CK builds for AMD alone, so another GPU does not count."""
    from kernel_pipeline.measure.local_devices import probe
    from kernel_pipeline.measure.messages import Failure

    try:
        return next((card.arch for card in probe("hip") if is_amd(card.arch)), None)
    except Failure:
        return None


def _first_names(found: "KernelSet", most: int) -> list[str]:
    from kernel_pipeline.kernel_sets.kernel_set import kernel_names

    names = found.foreign[:most]
    for product in found.products:
        for chunk in product.chunks(most - len(names)) if len(names) < most else ():
            names += kernel_names(product, chunk)
    return names


def _summary(found: "KernelSet", facts: dict[str, Any]) -> list[str]:
    lines = [f"{found.name}: {found.count} kernels for {', '.join(found.targets)}"]
    if found.products and not found.products[0].name:
        lines.append(f"  variant: {found.products[0].variant}")
        for name in found.products[0].axes:
            axes = [product.axes[name] for product in found.products]
            values = ", ".join(
                dict.fromkeys(str(value) for axis in axes for value in axis.values(12))
            )
            more = f", … ({len(axes[0]):,} values)" * (len(axes[0]) > 12)
            lines.append(
                "  tiles: CK's ten convolution tiles"
                if name == "stock_tile"
                else f"  {name}: {values}{more}"
            )
    if facts["valid"] is not None:
        lines.append(f"\nvalid: {facts['valid']}, invalid: {facts['invalid']}")
        for reason, count in facts["reasons"].items():
            lines += [
                f"  {count}: {reason}",
                *(f"      such as {name}" for name in facts["examples"][reason][:2]),
            ]
    return lines
