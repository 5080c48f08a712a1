"""Asks a CK checkout to build some kernels. It runs under CK's Python, and imports none of ours.

A request comes on standard input. The answer goes to a file, because CK prints freely.
"""

from __future__ import annotations

import dataclasses
import importlib
import inspect
import json
import sys
from pathlib import Path
from typing import Any

ENTRIES = {
    "gemm_utils": ("GemmKernelConfig", "setup_multiple_gemm_dispatchers"),
    "batched_gemm_utils": ("BatchedGemmKernelConfig", "setup_multiple_batched_gemm_dispatchers"),
    "grouped_conv_utils": ("GroupedConvKernelConfig", "setup_multiple_grouped_conv_dispatchers"),
}


def tile_table(codegen: Path) -> Any:
    """Finds the module with each convolution tile's waves and warp tile. It has moved before."""
    for path in sorted(codegen.rglob("*.py"), key=lambda p: (p.stem != "grouped_config_rules", p)):
        if "def get_tile_full_config" in path.read_text(errors="replace"):
            parts = path.relative_to(codegen).with_suffix("").parts
            return importlib.import_module(".".join(parts))
    return None


def resolve(kernel: dict[str, Any], table: Any) -> str | None:
    """Fills in what a convolution's name leaves out, or says why that cannot be done."""
    fields = kernel["fields"]
    tile = tuple(fields[f"tile_{axis}"] for axis in "mnk")
    if not table:
        return "the checkout has no table of convolution tiles"
    known = table.get_tile_full_config(*tile)
    if kernel["old_name"] and not known:
        return "its tile is not in the checkout's table"
    if kernel["old_name"] and fields["pipeline"] == "compv4":
        return "today's compv4 needs a double buffer, and the name does not say if this had one"
    for axis in "mnk" if known else ():
        fields[f"wave_{axis}"] = known[f"wave_{axis}"]
        fields[f"warp_tile_{axis}"] = known[f"warp_{axis}"]
    return None


def build(request: dict[str, Any]) -> list[dict[str, Any]]:
    module = importlib.import_module(request["module"])
    make, setup = (getattr(module, name) for name in ENTRIES[request["module"]])
    kernels = request["kernels"]
    accepted = {field.name for field in dataclasses.fields(make)}
    needs_table = any(kernel["from_table"] for kernel in kernels)
    table = tile_table(Path(request["import_path"][1])) if needs_table else None
    for kernel in kernels:
        kernel["unresolved"] = resolve(kernel, table) if kernel["from_table"] else None
    if any(kernel["unresolved"] for kernel in kernels):
        return kernels
    configs = []
    for kernel in kernels:
        # A field that this revision lacks shows afterwards, in the name of what it built.
        fields = {name: value for name, value in kernel["fields"].items() if name in accepted}
        try:
            configs.append((kernel, make(**fields)))
        except (TypeError, ValueError) as error:
            kernel["error"] = str(error)
    errors: dict[str, str] = {}
    optional = {"errors": errors, "build_timeout": request["seconds"]}
    newer = {n: v for n, v in optional.items() if n in inspect.signature(setup).parameters}
    for kernel, config in configs:
        kernel["ck_name"] = config.name
    paths = setup([config for _, config in configs], verbose=True, **newer) if configs else []
    for (kernel, _), path in zip(configs, paths):  # noqa: B905 - CK's Python may be older
        kernel.update(library=str(path) if path else None, error=errors.get(kernel["ck_name"]))
    return kernels


if __name__ == "__main__":
    stdin_request = json.load(sys.stdin)
    sys.path[:1] = stdin_request["import_path"]
    Path(stdin_request["answer"]).write_text(json.dumps(build(stdin_request)))
