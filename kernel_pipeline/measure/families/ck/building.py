"""Builds the very kernels that a drop names, and refuses what CK builds in their place."""

import json
import os
import re
import shutil
import tempfile
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernel_pipeline.errors import PipelineError, some_of
from kernel_pipeline.files import atomic, digest
from kernel_pipeline.kernels.names import parse_name
from kernel_pipeline.kernels.sets.kernel_set import NINE
from kernel_pipeline.kernels.sets.listed import describe_ck_kernel
from kernel_pipeline.measure.child import Child
from kernel_pipeline.measure.families.ck import relay
from kernel_pipeline.measure.families.ck.checkout import MODULES, Checkout
from kernel_pipeline.measure.messages import Failure

_SCRIPT = Path(__file__).with_name("build_script.py")
_THEIR_NAMES = {f"warp_{axis}": f"wave_{axis}" for axis in "mnk"} | {
    f"vec_{x}": f"vector_size_{x}" for x in "abc"
}
_THEIR_NAMES |= {
    "has_dsb": "double_smem_buffer",
    "has_si": "split_image",
    "reduction": "reduction_strategy",
}
_CONV_TRAITS = (
    "pipeline",
    "scheduler",
    "epilogue",
    "ndim_spatial",
    "num_groups_to_merge",
    "has_dsb",
    "has_si",
    "two_stage",
)
_GEMM_TRAITS = (
    "pipeline",
    "scheduler",
    "epilogue",
    "persistent",
    "reduction",
    *(
        f"{p}_{a}"
        for p, axes in (("pad", "mnk"), ("vec", "abc"), ("dtype", ("a", "b", "c", "acc")))
        for a in axes
    ),
)


def build_kernels(
    checkout: Checkout, cache: Path, op_type: str, arch: str, names: Sequence[str]
) -> dict[str, Path | Failure]:
    """Whatever the cache lacks is built in one call, since each call of CK's has a long start."""
    toolchain = (arch, checkout.revision, checkout.sources, checkout.compiler)
    folders = {
        name: cache / digest(parse_name(name).identity, _is_old(name), toolchain) for name in names
    }
    requests = {name: _request(name, op_type, arch) for name in names}
    results: dict[str, Path | Failure] = {
        name: Failure("build", f"not the name of a CK {op_type} kernel")
        for name in names
        if not requests[name]
    }
    if any(not folders[name].exists() for name in names if name not in results):
        with checkout.lock():
            wanted = [
                request
                for name, request in requests.items()
                if request and not folders[name].exists()
            ]
            for built in _ask_ck(checkout, op_type, wanted) if wanted else []:
                if failure := _fault(built):
                    results[built["name"]] = failure
                elif not folders[built["name"]].exists():
                    with atomic(folders[built["name"]]) as draft:
                        draft.mkdir()
                        shutil.copy(built["library"], draft)
    for name in (name for name in names if name not in results):
        results[name] = next(folders[name].iterdir())
        os.utime(folders[name])  # marks it as in use
    return results


def _is_old(name: str) -> bool:
    return name.startswith("grouped_conv") and not re.search("int(ra|er)wave", name)


def _request(name: str, op_type: str, arch: str) -> dict[str, Any] | None:
    """Only parsed words and numbers reach CK, never the name itself."""
    described = describe_ck_kernel(name)
    if described is None or parse_name(name).key["op_type"] != op_type:
        return None
    variant, values = described
    is_conv = op_type == "grouped_conv"
    fields = {
        _THEIR_NAMES.get(part, part): values[part]
        for part in (*NINE, *(_CONV_TRAITS if is_conv else _GEMM_TRAITS))
    }
    if is_conv:
        fields |= {"dtype": values["dtype_a"], "arch": arch}
    else:
        fields |= {
            f"layout_{x}": "row" if letter == "r" else "col"
            for x, letter in zip("abc", values["layout"], strict=False)
        }
        fields["gfx_arch"] = arch
    from_table = is_conv and len(re.findall(r"[0-9]+x[0-9]+x[0-9]+", name)) == 1
    return {
        "name": name,
        "fields": fields | {"variant": variant},
        "from_table": from_table,
        "old_name": _is_old(name),
    }


def _ask_ck(
    checkout: Checkout, op_type: str, kernels: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    said: deque[str] = deque(maxlen=200)
    deadline = time.monotonic() + checkout.settings.build_seconds * -(
        -len(kernels) // min(os.cpu_count() or 1, 8)
    )
    with (
        tempfile.TemporaryDirectory(prefix="kernel-pipeline-") as folder,
        Child(relay.__name__) as child,
    ):
        answer = Path(folder) / "answer.json"
        request = {
            "module": MODULES[op_type],
            "import_path": checkout.import_path,
            "kernels": kernels,
            "answer": str(answer),
        }
        try:
            child.ask(relay.Start([checkout.python, str(_SCRIPT)], {}, json.dumps(request)), 60)
            while line := child.ask(relay.Next(), deadline - time.monotonic()):
                said.append(line.strip())
            built = json.loads(answer.read_text())
        except (Failure, OSError) as failure:
            cause = (
                "it ran out of time"
                if getattr(failure, "kind", "") == "timeout"
                else next(filter(None, reversed(said)), failure)
            )
            raise PipelineError(f"CK's build did not finish: {cause}") from None
    if unresolved := [
        f"{each['name']} ({each['unresolved']})" for each in built if each["unresolved"]
    ]:
        raise PipelineError(
            f"these names do not tell which kernel was measured: {some_of(unresolved, 3)}. Sweep"
            " again with this checkout"
        )
    complaints = [line for line in said if re.search("(?i)error|fail", line)]
    for each in built:
        each["error"] = each.get("error") or next(
            (line for line in complaints if each["name"] in line),
            complaints[-1] if complaints else None,
        )
    return built


def _fault(built: dict[str, Any]) -> Failure | None:
    if not built.get("library") or not Path(built["library"]).is_file():
        return Failure("build", (built["error"] or "CK built nothing, and gave no reason")[:300])
    made = Path(built["library"]).name
    asked, got = (
        describe_ck_kernel(built["name"]),
        describe_ck_kernel(made.removeprefix("lib").removesuffix(".so")),
    )
    assert asked
    wanted = asked[1] | {name: built["fields"][_THEIR_NAMES.get(name, name)] for name in NINE}
    if got != (asked[0], wanted):
        return Failure("build", f"CK substituted another kernel: {made}")
    return None
