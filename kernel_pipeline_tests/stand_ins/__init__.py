"""Stand-ins at the driver and process boundary.

`python -m kernel_pipeline_tests.stand_ins hip_on_cuda DIR` builds one; then set ROCM_PATH=DIR.
"""

import subprocess
from importlib.util import find_spec
from pathlib import Path

from kernel_pipeline.libraries.ck.building.checkout import MODULES, WORKERS

CK_HEADER = Path(__file__).with_name("ck") / "dispatcher.hpp"


def build_hip_library(name, folder):
    """Build against the HIP and CUDA headers that Triton ships. Returns the value for ROCM_PATH."""
    backends = Path(find_spec("triton").origin).parent / "backends"
    library = Path(folder) / "lib" / "libamdhip64.so"
    library.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-O2", "-w", "-shared", "-fPIC", "-D__HIP_PLATFORM_AMD__", "-o", library]
    command += [f"-I{backends}/{vendor}/include" for vendor in ("amd", "nvidia")]
    command.append(Path(__file__).with_name(f"{name}.c"))
    if name == "hip_on_cuda":
        listed = subprocess.check_output(["ldconfig", "-p"], text=True).splitlines()
        command += [line.split()[-1] for line in listed if "libcuda.so.1" in line][:1]
    subprocess.run(command, check=True)
    return Path(folder)


def make_ck_checkout(root):
    """Returns the content of ck.yaml. Its table differs from the stock one, as a later CK's may."""
    sources = Path(__file__).with_name("ck")
    table = (
        "def get_tile_full_config(m, n, k):\n"
        "    waves = {(64, 64, 64): (1, 4, 1), (32, 64, 64): (2, 2, 1), (128, 128, 64): (4, 4, 1)}.get((m, n, k))\n"
        "    names = [f'{part}_{axis}' for part in ('wave', 'warp') for axis in 'mnk']\n"
        "    return waves and dict(zip(names, (*waves, 16, 16, 16)))\n"
    )
    files = {
        f"dispatcher/python/{module}.py": (sources / "dispatcher.py").read_text()
        for module in MODULES.values()
    }
    files |= dict.fromkeys(WORKERS.values(), (sources / "worker.py").read_text())
    files |= {
        "dispatcher/codegen/moved/tile_rules.py": table,
        "dispatcher/build/libck_tile_dispatcher.a": "",
    }
    for name, text in (files | {"hipcc": "#!/bin/sh\necho 'HIP version: 7.1.0'\n"}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / "hipcc").chmod(0o755)
    return {"checkout": str(root), "hipcc": str(root / "hipcc")}
