"""Builds the very kernels that a drop names, and refuses what CK builds in their place.

CK builds many kernels at once, so each one's error is picked out of a shared log.
"""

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

from kernel_pipeline.libraries.ck.building.checkout import MODULES, Checkout
from kernel_pipeline.libraries.ck.kernel_sets.kernel_set import SHAPE_PARAMETERS, describe_ck_kernel
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.measure.process import run_script
from kernel_pipeline.measure.runner import Kernel
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.files import atomic
from kernel_pipeline.runtime.values import digest

_SCRIPT = Path(__file__).with_name("build_script.py")
_STEPS = 3  # CK generates, compiles and links, each under the time limit
_CK_FIELD_NAMES = {
    **{f"warp_{axis}": f"wave_{axis}" for axis in "mnk"},
    **{f"vec_{operand}": f"vector_size_{operand}" for operand in "abc"},
    "has_dsb": "double_smem_buffer",
    "has_si": "split_image",
    "reduction": "reduction_strategy",
}
_SHARED = (*SHAPE_PARAMETERS, "pipeline", "scheduler", "epilogue")
_CONV_PARTS = (*_SHARED, "ndim_spatial", "num_groups_to_merge", "has_dsb", "has_si", "two_stage")
_OPERANDS = ("dtype_a", "dtype_b", "dtype_c", "dtype_acc", "vec_a", "vec_b", "vec_c")
_GEMM_PARTS = (*_SHARED, *_OPERANDS, "persistent", "reduction", "pad_m", "pad_n", "pad_k")
_FAILURE = re.compile(r"\s*FAIL\b")
_COMPLAINT = re.compile(r"^ *((?:error|fail).*)", re.IGNORECASE | re.MULTILINE)
_PROGRESS = re.compile(r"\s*OK\b|\[[\w-]+-bridge\]|(Generating|Compiling) [0-9]+ ")
_REFUSED = re.compile(r"FAIL \[([0-9]+)\] config ")
_NOT_GENERATED = re.compile(r"FAIL \[([0-9]+)\] codegen:")
_GENERATING = re.compile(r"^Generating ([0-9]+) ", re.MULTILINE)
_MAX_ERROR_LENGTH = 300


def build_kernels(
    checkout: Checkout, cache: Path, op_type: str, arch: str, kernels: Sequence[Kernel]
) -> dict[str, Path | Failure]:
    """Returns each kernel's library, by name. One call builds all, since CK has a long start."""
    toolchain = (arch, checkout.revision, checkout.sources, checkout.compiler)
    folders = {k.name: cache / digest(k.identity, _is_old(k.name), toolchain) for k in kernels}
    requests = {k.name: request for k in kernels if (request := _request(k, op_type, arch))}
    foreign = Failure("build", f"not the name of a CK {op_type} kernel")
    results: dict[str, Path | Failure] = {name: foreign for name in folders if name not in requests}
    if not all(folders[name].exists() for name in requests):
        with checkout.lock():  # whoever held it may have built some of them
            if wanted := [requests[name] for name in requests if not folders[name].exists()]:
                results |= _build(checkout, cache, op_type, wanted, folders)
    for name, folder in folders.items():
        if name not in results:
            results[name] = next(folder.iterdir())
            os.utime(folder)  # marks it as in use
    return results


def _build(
    checkout: Checkout,
    cache: Path,
    op_type: str,
    requests: list[dict[str, Any]],
    folders: dict[str, Path],
) -> dict[str, Failure]:
    """Puts each kernel's library in its folder. Returns the failures, and keeps the log if any."""
    log = cache / f"build_{time.strftime('%Y%m%d_%H%M%S')}_{uuid.uuid4().hex[:6]}.log"
    answers = _run_build_script(checkout, op_type, requests, log)
    ck_names = [built["ck_name"] for built in answers if "ck_name" in built]
    reports = reports_by_kernel(log.read_text(encoding="utf-8"), ck_names)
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


def _request(kernel: Kernel, op_type: str, arch: str) -> dict[str, Any] | None:
    """Describes a kernel for the build script. Only its parameters reach CK, never its name."""
    described = describe_ck_kernel(kernel.name)
    if described is None or kernel.key["op_type"] != op_type:
        return None
    variant, values = described
    is_conv = op_type == "grouped_conv"
    parts = _CONV_PARTS if is_conv else _GEMM_PARTS
    fields = {_CK_FIELD_NAMES.get(part, part): values[part] for part in parts}
    if is_conv:
        fields |= {"dtype": values["dtype_a"], "arch": arch}
    else:
        for operand, letter in zip("abc", values["layout"], strict=False):
            fields[f"layout_{operand}"] = "row" if letter == "r" else "col"
        fields["gfx_arch"] = arch
    return {
        "name": kernel.name,
        "fields": fields | {"variant": variant},
        "from_table": is_conv and len(re.findall(r"[0-9]+x[0-9]+x[0-9]+", kernel.name)) == 1,
        "old_name": _is_old(kernel.name),
    }


def _run_build_script(
    checkout: Checkout, op_type: str, kernels: list[dict[str, Any]], log: Path
) -> list[dict[str, Any]]:
    """Runs the build script, with all that it prints going to `log`."""
    seconds = checkout.settings.build_seconds
    rounds = math.ceil(len(kernels) / min(os.cpu_count() or 1, 8))
    log.parent.mkdir(parents=True, exist_ok=True)
    last_words = ""
    with (
        tempfile.TemporaryDirectory(prefix="kernel-pipeline-") as folder,
        log.open("w", buffering=1, encoding="utf-8") as log_file,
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
            with run_script(command, {"PYTHONUNBUFFERED": "1"}, request) as script:
                # CK's own limit must end first, as it costs one kernel and this one costs them all.
                for line in script.lines(_STEPS * seconds * rounds):
                    log_file.write(line)
                    last_words = line.strip() or last_words
            built = json.loads(answer.read_text())
        except (Failure, FileNotFoundError) as failure:
            timed_out = isinstance(failure, Failure) and failure.kind == "timeout"
            cause = "it ran out of time" if timed_out else last_words or failure
            raise PipelineError(
                f"CK's build did not finish: {cause} (the whole log is in {log})"
            ) from None
    if unresolved := [f"{k['name']} ({k['unresolved']})" for k in built if k["unresolved"]]:
        log.unlink()
        raise PipelineError(
            f"these names do not tell which kernel was measured: {some_of(unresolved, 3)}. Sweep"
            " again with this checkout"
        )
    return built


def _fault(built: dict[str, Any], reports: dict[str, str]) -> str | None:
    if not built.get("library") or not Path(built["library"]).is_file():
        report = built.get("error") or reports.get(built.get("ck_name", ""), "")
        return _first_error(report) or "CK built nothing, and gave no reason for this kernel"
    file_name = Path(built["library"]).name
    requested = describe_ck_kernel(built["name"])
    produced = describe_ck_kernel(file_name.removeprefix("lib").removesuffix(".so"))
    assert requested
    wanted = requested.parameters | {
        name: built["fields"][_CK_FIELD_NAMES.get(name, name)] for name in SHAPE_PARAMETERS
    }
    if produced != (requested.variant, wanted):
        return f"CK substituted another kernel: {file_name}"
    return None


def reports_by_kernel(log: str, names: Sequence[str]) -> dict[str, str]:
    """Returns each failed kernel's report. `names` are in CK's spelling, and in its order.

    A report that cannot be tied to one kernel is given to none.
    """
    reports = _reports(log)
    refused = {int(match[1]) for report in reports if (match := _REFUSED.match(report))}
    # A convolution's generator counts only the distinct kernels that passed the first check.
    generated = list(dict.fromkeys(n for index, n in enumerate(names) if index not in refused))
    if (count := _GENERATING.search(log)) and int(count[1]) != len(generated):
        generated = []
    by_kernel: dict[str, str] = {}
    # Other revisions may word a failure otherwise, so any complaint that names a kernel counts too.
    for report in (*reports, *_COMPLAINT.findall(log)):
        if match := _REFUSED.match(report):
            owners = names[int(match[1]) :]
        elif match := _NOT_GENERATED.match(report):
            owners = generated[int(match[1]) :]
        else:
            words = set(re.findall(r"\w+", report.partition("\n")[0]))
            owners = [name for name in names if name in words]
        if owners:
            by_kernel.setdefault(owners[0], report)
    return by_kernel


def _first_error(report: str) -> str:
    """Returns a report's first error, or else its start, in one line."""
    lines = report.splitlines()
    error = next((line for line in lines if "error:" in line.lower()), " ".join(lines))
    # Folders and the kernel's name would leave no room for the message.
    short = re.sub(r"(?<!\S)/\S*/|^FAIL (\w+ )?\[[0-9]+\] \w{20,}:|^FAIL \w{20,}", "", error)
    return " ".join(short.split())[:_MAX_ERROR_LENGTH]


def _reports(log: str) -> list[str]:
    """Returns each line that reports a failure, with the lines under it."""
    reports: list[list[str]] = []
    is_open = False
    for line in log.splitlines():
        if _FAILURE.match(line):
            reports.append([])
            is_open = True
        elif _PROGRESS.match(line):
            is_open = False
        if is_open:
            reports[-1].append(line.strip())
    return ["\n".join(lines) for lines in reports]
