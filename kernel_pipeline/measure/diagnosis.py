"""Says why a GPU driver found no card, and how to fix that."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

DEVICE_FOLDER = Path("/dev")
_VISIBILITY = {
    "hip": (
        "HIP_VISIBLE_DEVICES",
        "ROCR_VISIBLE_DEVICES",
        "CUDA_VISIBLE_DEVICES",
        "GPU_DEVICE_ORDINAL",
    ),
    "cuda": ("CUDA_VISIBLE_DEVICES",),
}
_NODES = {"hip": "kfd", "cuda": "nvidiactl"}
_NOT_INSTALLED = re.compile(r"'libamdhip64\.so: cannot open|\"cuda\" is an NVIDIA|libcuda\.so")
_NO_DEVICE = re.compile("NoDevice|NO_DEVICE")


@dataclass(frozen=True)
class Diagnosis:
    cause: str
    """The message of the loader or the runtime."""
    remedy: str
    suggests_a_card: bool
    """The machine has this vendor's device file or runtime, so a card was probably expected."""

    def __str__(self) -> str:
        # hip-python prints its bytes as literals.
        cause = re.sub(r"\bb'([^']*)'", r"\1", self.cause)
        return f"{cause}. {self.remedy}"


def diagnose(driver: str, cause: str) -> Diagnosis:
    """Finds the remedy for the failure of a driver's probe, from the vendor's message."""
    cause = cause.rstrip(".")
    has_node = (DEVICE_FOLDER / _NODES[driver]).exists()
    if "No module named" in cause:
        bindings = "hip-python" if driver == "hip" else "the gpu extra"
        return Diagnosis(cause, f"Its Python bindings are missing: install {bindings}", has_node)
    if _NO_DEVICE.search(cause):
        remedy = f"The runtime loaded, and sees no card: {_why_no_card(driver)}"
        return Diagnosis(cause, remedy, True)
    if not _NOT_INSTALLED.search(cause):
        return Diagnosis(cause, _remedy_for_broken_runtime(driver, cause), True)
    if driver == "cuda":
        return Diagnosis(cause, "If this machine has one, install the NVIDIA driver", has_node)
    return _missing_hip_runtime(cause, has_node)


def _missing_hip_runtime(cause: str, has_node: bool) -> Diagnosis:
    roots = [os.environ.get("ROCM_PATH"), os.environ.get("ROCM_HOME"), "/opt/rocm", "/usr"]
    folders = [Path(root) / "lib" for root in roots if root]
    folders += [Path("/usr/lib/x86_64-linux-gnu"), Path("/usr/lib64")]
    folders += map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)))
    for folder in folders:
        if (folder / "libamdhip64.so").exists():
            remedy = f"It is in {folder}: put that folder on LD_LIBRARY_PATH"
            if folder.name == "lib":
                remedy = f"It is in {folder}: set ROCM_PATH={folder.parent}"
            return Diagnosis(cause, remedy, True)
        if versioned := min(folder.glob("libamdhip64.so.[6-9]*"), default=None):
            remedy = (
                f"There is only {versioned}, and hip-python needs the bare name: install HIP's"
                " development package, or link libamdhip64.so to it"
            )
            # Distributions install an old runtime as other packages' dependency.
            return Diagnosis(cause, remedy, has_node or not folder.is_relative_to("/usr"))
    remedy = "If this machine has one, install ROCm 6 or newer, and set ROCM_PATH"
    return Diagnosis(cause, remedy, has_node)


def _remedy_for_broken_runtime(driver: str, cause: str) -> str:
    if re.search("CXXABI|GLIBC", cause):
        return (
            "The runtime was found, but needs a newer system library than this process has: put"
            " the one that came with it on LD_LIBRARY_PATH"
        )
    if "cannot open shared object" in cause:
        return (
            "The runtime was found, but not a library that it needs: install that, or put its"
            " folder on LD_LIBRARY_PATH"
        )
    if driver == "hip" and "dlsym" in cause:
        return "The runtime is too old: install ROCm 6 or newer"
    return f"The runtime did not start: {_why_no_card(driver)}"


def _why_no_card(driver: str) -> str:
    causes = [*(_access_faults() if driver == "hip" else []), *_hidden_by(driver)]
    tool = "rocminfo" if driver == "hip" else "nvidia-smi"
    return "; ".join(causes) or f"see whether `{tool}` lists the card"


def _access_faults() -> list[str]:
    """Says why ROCm cannot read and write /dev/kfd and a render node, if it cannot."""
    kfd = DEVICE_FOLDER / "kfd"
    renders = sorted(DEVICE_FOLDER.glob("dri/renderD*"))
    if (DEVICE_FOLDER / "dxg").exists():  # WSL has neither
        return []
    if not kfd.exists() or not renders:
        return [
            f"there is no {DEVICE_FOLDER / 'dri' if kfd.exists() else kfd}. Start a container"
            " with `--device /dev/kfd --device /dev/dri`; on a host, load the amdgpu module"
        ]
    for nodes in ([kfd], renders):
        if not any(os.access(node, os.R_OK | os.W_OK) for node in nodes):
            group = _group_of(nodes[0])
            return [
                f"this user may not use {nodes[0]}. Join its group, which is usually `render`,"
                f" with `sudo usermod -aG {group} $USER`, and log in again; in a container, pass"
                f" `--group-add {nodes[0].stat().st_gid}`"
            ]
    return []


def _group_of(node: Path) -> str:
    with suppress(KeyError):  # a container often has no name for the host's group
        if (name := node.group()) != "root":
            return name
    return "render"


def _hidden_by(driver: str) -> list[str]:
    return [
        f"{name} is set to {os.environ[name]!r}, which may hide it"
        for name in _VISIBILITY[driver]
        if name in os.environ
    ]
