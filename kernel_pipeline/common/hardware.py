"""Facts about GPU archs and the host's processor, which need no device profile.

The measuring workers import this module, so it uses the standard library only.
"""

import platform
import re
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

_KIB = 1024
_AMD = {"wavefront_size": 64, "simds_per_cu": 4, "lds_capacity": 64 * _KIB}
_CDNA = _AMD | {"max_waves_per_cu": 32}
_INFINITY_CACHE = {"l3_cache_kb": 256 * _KIB}
_NVIDIA = {"wavefront_size": 32, "simds_per_cu": 4}
_RDNA_ARCHS = r"gfx1[01][0-9a-f]{2}|gfx120[0-9]"
# The first match counts.
_DEFAULTS = {
    r"gfx90a": _CDNA,
    r"gfx94[0-9]": _CDNA | _INFINITY_CACHE,
    r"gfx95[0-9]": _CDNA | _INFINITY_CACHE | {"lds_capacity": 160 * _KIB},
    r"gfx[0-9a-f]{3}": _AMD,
    _RDNA_ARCHS: _AMD | {"wavefront_size": 32, "simds_per_cu": 2, "max_waves_per_cu": 32},
    r"gfx1250": {"wavefront_size": 32, "lds_capacity": 320 * _KIB},
    r"gfx[0-9a-f]{4}": {"wavefront_size": 32},
    r"sm_70": _NVIDIA | {"lds_capacity": 96 * _KIB, "max_waves_per_cu": 64},
    r"sm_75": _NVIDIA | {"lds_capacity": 64 * _KIB, "max_waves_per_cu": 32},
    r"sm_80": _NVIDIA | {"lds_capacity": 163 * _KIB, "max_waves_per_cu": 64},
    r"sm_(86|89|12[01])": _NVIDIA | {"lds_capacity": 99 * _KIB, "max_waves_per_cu": 48},
    r"sm_(90|10[03])": _NVIDIA | {"lds_capacity": 227 * _KIB, "max_waves_per_cu": 64},
    r"sm_[0-9]+": _NVIDIA,
}
GPU_ARCH = r"gfx[0-9a-f]{3,4}|sm_[0-9]{2,3}"
HOST_PREFIX = "cpu-"


def bare_arch(arch: str) -> str:
    """Strips an arch's features: gfx942:sramecc+:xnack- is gfx942."""
    return arch.split(":")[0].strip().lower()


def is_amd(arch: str) -> bool:
    return arch.startswith("gfx")


def is_rdna(arch: str) -> bool:
    """Returns whether the arch's CUs come in pairs, the WGPs, which are what HIP counts."""
    return bool(re.fullmatch(_RDNA_ARCHS, arch))


def arch_defaults(arch: str) -> dict[str, Any]:
    """Returns the fields of a device profile that follow from its arch."""
    return next(
        (dict(defaults) for form, defaults in _DEFAULTS.items() if re.fullmatch(form, arch)), {}
    )


@cache
def processor_facts() -> dict[str, str]:
    if platform.system() == "Darwin":
        command = ["sysctl", "-n", "machdep.cpu.brand_string"]
        return {"model name": subprocess.check_output(command, text=True).strip()}
    try:
        first_core = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    except OSError:
        return {}
    pairs = (line.partition(":") for line in first_core.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}


def host_device_name() -> str:
    facts = processor_facts()
    model = facts.get("model name") or f"{platform.machine()} {facts.get('CPU part', '')}"
    model = re.sub(r"\((r|tm)\)|\b(cpu|processor)\b", " ", model.lower())
    return HOST_PREFIX + "-".join(re.findall(r"[a-z0-9]+", model))
