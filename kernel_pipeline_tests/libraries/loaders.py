"""Each library's loader, written from its specification, with the traps that it has."""

import json

LAUNCH_ARGUMENTS = {"BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M", "SPLIT_K"}
LAUNCH_ARGUMENTS |= {"COMPACT_SCALE_LOAD", "USE_TMA", "num_warps", "num_stages", "num_ctas"}


def miopen(path, key, workspace=float("inf")):
    """Returns the solver that MIOpen would take, with its workspace. None if it has no record."""
    records = dict(line.split("=") for line in path.read_text().splitlines())
    if key not in records:
        return None
    entries = [entry.replace(":", ",").split(",") for entry in records[key].split(";")]
    word = {"F": "Fwd", "B": "BwdData", "W": "BwdWeights"}[key.split("-")[-1][0]]
    assert all(entry[3].startswith(f"miopenConvolution{word}Algo") for entry in entries)
    ranked = sorted(entries, key=lambda entry: (float(entry[1]) < 0, abs(float(entry[1]))))
    usable = (entry for entry in ranked if int(entry[2]) <= workspace and applies(entry[0], key))
    return next((name, int(size)) for name, _, size, _ in usable)


def applies(solver, key):
    """Follows a few solvers' IsApplicable, on a 2-D key."""
    taps, pad, stride = (key.split("-")[place] for place in (3, 8, 9))
    is_plain = (taps, pad, stride) == ("1x1", "0x0", "1x1")
    if solver.startswith("Gemm"):
        return is_plain == ("1x1" in solver)
    return "Winograd" not in solver or stride in ("1x1", "2x2")


def vllm(
    folder, m, experts, width, device, quantised=None, block=None, is_float=False, is_down=False
):
    """Returns the entry that vLLM launches its kernel with, or None if it finds no file."""
    has_word = quantised in ("fp8_w8a8", "fp8_w8a16", "int8_w8a16", "int4_w4a16")
    dtype = quantised if has_word else "float32" if is_float else None
    name = f"E={experts},N={width},device_name={device}" + (f",dtype={dtype}" if dtype else "")
    name += f",block_shape={block}".replace(" ", "") if block and all(block) else ""
    if not (path := folder / f"{name}{'_down' * is_down}.json").exists():
        return None
    body = json.loads(path.read_text())
    body.pop("triton_version", None)
    configs = {int(key): config for key, config in body.items()}
    config = configs[min(configs, key=lambda key: abs(key - m))]
    assert set(config) <= LAUNCH_ARGUMENTS, "Triton raises at an unknown argument"
    assert is_down or {"BLOCK_SIZE_M", "GROUP_SIZE_M"} <= set(config)
    assert config.get("SPLIT_K", 1) == 1, "vLLM would run another kernel than this"
    return config
