"""The host's own processor, as a device."""

import platform
import re
import subprocess
from functools import cache
from pathlib import Path

HOST_PREFIX = "cpu-"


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
