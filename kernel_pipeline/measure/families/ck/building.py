"""Builds the very kernels that a drop names, and refuses what CK builds in their place."""

import json
import math
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernel_pipeline.common.files import atomic
from kernel_pipeline.kernel_sets.kernel_set import NINE
from kernel_pipeline.kernel_sets.listed import describe_ck_kernel
from kernel_pipeline.measure.families.ck import build_log, relay
from kernel_pipeline.measure.families.ck.checkout import MODULES, Checkout
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.measure.worker.process import WorkerProcess
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline.runtime.values import digest

_SCRIPT = Path(__file__).with_name("build_script.py")
_STEPS = 3  # CK generates, compiles and links, each under the time limit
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
            if wanted:
                results |= _build(checkout, cache, op_type, wanted, folders)
    for name in (name for name in names if name not in results):
        results[name] = next(folders[name].iterdir())
        os.utime(folders[name])  # marks it as in use
    return results


def _build(
    checkout: Checkout,
    cache: Path,
    op_type: str,
    requests: list[dict[str, Any]],
    folders: dict[str, Path],
) -> dict[str, Failure]:
    """Put each kernel's library in its folder. Gives the failures, and keeps the log if any."""
    log = cache / f"build_{time.strftime('%Y%m%d_%H%M%S')}_{uuid.uuid4().hex[:6]}.log"
    answers = _ask_ck(checkout, op_type, requests, log)
    reports = build_log.own_reports(
        log.read_text(encoding="utf-8"),
        [built["their_name"] for built in answers if "their_name" in built],
    )
    failures = {}
    for built in answers:
        if fault := _fault(built, reports):
            failures[built["name"]] = Failure("build", f"{fault} (the whole log is in {log})")
        elif not folders[built["name"]].exists():
            with atomic(folders[built["name"]]) as draft:
                draft.mkdir()
                shutil.copy(built["library"], draft)
    if not failures:
        log.unlink()
    return failures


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
    checkout: Checkout, op_type: str, kernels: list[dict[str, Any]], log: Path
) -> list[dict[str, Any]]:
    """Run the build script, with all that it prints going to `log`."""
    seconds = checkout.settings.build_seconds
    rounds = math.ceil(len(kernels) / min(os.cpu_count() or 1, 8))
    # CK's own limit must end first, as it costs one kernel and this one costs them all.
    deadline = time.monotonic() + _STEPS * seconds * rounds
    log.parent.mkdir(parents=True, exist_ok=True)
    last_words = ""
    with (
        tempfile.TemporaryDirectory(prefix="kernel-pipeline-") as folder,
        WorkerProcess(relay.__name__) as child,
        log.open("w", buffering=1, encoding="utf-8") as said,
    ):
        answer = Path(folder) / "answer.json"
        request = {
            "module": MODULES[op_type],
            "import_path": checkout.import_path,
            "kernels": kernels,
            "seconds": math.ceil(seconds),
            "answer": str(answer),
        }
        command = [checkout.python, str(_SCRIPT)]
        try:
            child.ask(relay.Start(command, {"PYTHONUNBUFFERED": "1"}, json.dumps(request)), 60)
            while line := child.ask(relay.Next(), deadline - time.monotonic()):
                said.write(line)
                last_words = line.strip() or last_words
            built = json.loads(answer.read_text())
        except (Failure, FileNotFoundError) as failure:
            timed_out = isinstance(failure, Failure) and failure.kind == "timeout"
            cause = "it ran out of time" if timed_out else last_words or failure
            raise PipelineError(
                f"CK's build did not finish: {cause} (the whole log is in {log})"
            ) from None
    if unresolved := [
        f"{each['name']} ({each['unresolved']})" for each in built if each["unresolved"]
    ]:
        log.unlink()
        raise PipelineError(
            f"these names do not tell which kernel was measured: {some_of(unresolved, 3)}. Sweep"
            " again with this checkout"
        )
    return built


def _fault(built: dict[str, Any], reports: dict[str, str]) -> str | None:
    if not built.get("library") or not Path(built["library"]).is_file():
        report = built.get("error") or reports.get(built.get("their_name", ""), "")
        return build_log.reason(report) or "CK built nothing, and gave no reason for this kernel"
    made = Path(built["library"]).name
    asked, got = (
        describe_ck_kernel(built["name"]),
        describe_ck_kernel(made.removeprefix("lib").removesuffix(".so")),
    )
    assert asked
    wanted = asked[1] | {name: built["fields"][_THEIR_NAMES.get(name, name)] for name in NINE}
    if got != (asked[0], wanted):
        return f"CK substituted another kernel: {made}"
    return None
