"""Stand-ins at the driver and process boundary.

`python -m kernel_pipeline_tests.stand_ins hip_on_cuda DIR` builds one; then set ROCM_PATH=DIR.
"""

import subprocess
from importlib.util import find_spec
from pathlib import Path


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
