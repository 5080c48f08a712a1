"""A stand-in for CK's three workers. A kernel's pipeline name chooses its fault.

As in CK, an int8 GEMM gives zeros, and an fp32 convolution faults. So does one with G > 1, unless
the checkout holds a file named `mended`.
"""

import ctypes
import json
import os
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[3]
IS_CONV = "conv" in Path(__file__).name
assert Path(os.environ["GCONV_PYPATH" if IS_CONV else "GEMM_PYPATH"].split(os.pathsep)[0]).is_dir()
if IS_CONV:
    ctypes.CDLL("libamdhip64.so")
request = json.load(sys.stdin)
with (ROOT / "cards.log").open("a") as log:
    print(os.environ["HIP_VISIBLE_DEVICES"], file=log)
time.sleep(float(os.environ.get("STAND_IN_PREPARE_SECONDS", "0")))
for index, item in enumerate(request["items"]):
    config = json.loads(Path(item["so_path"]).read_text())
    problem = item["problem"]
    print('launching {"grid": 1}\nno newline follows this: ', end="", flush=True)
    fault = config["pipeline"]
    overruns = IS_CONV and (
        config["dtype"] == "fp32" or (problem["G"] > 1 and not (ROOT / "mended").exists())
    )
    if fault == "crashes" or overruns:
        os.abort()
    if fault == "hangs":
        time.sleep(600)
    if fault == "quits":
        sys.exit(0)
    size = problem["N"] * problem["K"] * (problem["C"] * problem["G"] if IS_CONV else problem["M"])
    result = {
        "ok": True,
        "ms": 0.01 + size / 1e8 / config["tile_m"],
        "non_zero": 0 if fault == "zeros" or config.get("dtype_a") == "int8" else 7,
    }
    if config["variant"] == "stream_k":
        result["ms"] *= 100 / int(os.environ.get("CK_TILE_STREAMK_BUDGET_PCT", "100"))
    if IS_CONV and (problem["direction"], 2 + (problem.get("Di", 1) > 1)) != (
        config["variant"],
        config["ndim_spatial"],
    ):
        result = {"ok": False, "error": "no kernel"}
    if status := {"fails": -1, "unfit": -2, "rejects": -3}.get(fault):
        result = {"ok": False, "error": f"kernel returned status {status}"}
    if request["verify"] and not IS_CONV:
        result |= {"verified": fault != "wrong", "max_rel": 0.9 if fault == "wrong" else 0.001}
    print(json.dumps({"idx": index, **result, "kernel": item["kernel_name"]}), flush=True)
