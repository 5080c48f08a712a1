"""Each library's loader, written from its specification, with the traps that it has."""

import csv
import json


def miopen(path, key, workspace=float("inf")):
    """Gives the solver that MIOpen would take, with its workspace."""
    record = next(line for line in path.read_text().splitlines() if line.startswith(f"{key}="))
    entries = [entry.replace(":", ",").split(",") for entry in record.split("=")[1].split(";")]
    word = {"F": "Fwd", "B": "BwdData", "W": "BwdWeights"}[key.split("-")[-1][0]]
    assert all(each[3].startswith(f"miopenConvolution{word}Algo") for each in entries)
    ranked = sorted(entries, key=lambda each: (float(each[1]) < 0, abs(float(each[1]))))
    return next((name, int(size)) for name, _, size, _ in ranked if int(size) <= workspace)


def aiter(path, gfx, cus, m, n, k):
    rows = list(csv.DictReader(path.read_text().splitlines()))
    table = {tuple(row[name] for name in ("gfx", "cu_num", *"MNK")): row for row in rows}
    assert len(table) == len(rows), "AITER stops at a repeated key"
    step = 16 if m <= 256 else 32 if m <= 1024 else 64 if m <= 4096 else 128
    power = next(2**e for e in range(40) if 2**e >= m)
    tries = (m, (m + step - 1) // step * step, 8192 if m > 8192 and n > 4096 else power)
    keys = (tuple(map(str, (gfx, cus, each, n, k))) for each in tries)
    return next((table[key] for key in keys if key in table), None)


def vllm(folder, name, m):
    body = json.loads((folder / name).read_text())
    body.pop("triton_version", None)
    configs = {int(key): config for key, config in body.items()}
    return configs[min(configs, key=lambda key: abs(key - m))]
