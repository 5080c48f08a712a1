"""Tunes real workloads against a find-db that lacks them, and checks the predicted saving."""

import io
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import CLI, options
from find_db import FILES, FOLDER, Record, records

from kernel_pipeline import read, workload
from kernel_pipeline.runtime.ops import CONV

WORKLOADS = {"Flux 2": "flux2.default.txt", "Wan 2.2": "wan2_2.default.txt"}
GEMM = Path(__file__).parents[1] / "kernel_pipeline/examples/h200_triton_gemm.csv.gz"
PROBLEM = ["variant", "dtype", "layout", *CONV.fields]


def command(folder: Path, *arguments: object) -> str:
    words = [*CLI, *map(str, arguments), "--workspace", "workspace"]
    return subprocess.run(words, check=True, capture_output=True, text=True, cwd=folder).stdout


def keys_of(commands: list[str], keys: dict[tuple[object, ...], str], folder: Path) -> list[str]:
    """Finds each command's find-db key, or "" if the real find-db lacks it too."""
    found = []
    for line in commands:
        (folder / "one.txt").write_text(line)
        found.append(keys.get(tuple(workload(folder / "one.txt")[PROBLEM].iloc[0]), ""))
    return found


def replayed(commands: list[str], keys: list[str], truth: dict[str, Record]) -> str:
    """Prints the real find-db's times as the driver does. A solver that it lacks fails."""
    lines = []
    for line, key in zip(commands, keys, strict=True):
        solver = line.partition("--solution ")[2].split()[0].strip("'")
        lines += [line] * bool(key)
        if solver in truth.get(key, {}):
            ms, size = truth[key][solver]
            lines.append(f"- id: 1 algo: 5, time: 1 ms, ws: {size}, name: {solver}")
            lines.append(f"MIOpen Forward Conv. Algorithm: 5, Solution: 1/{solver}")
            lines.append(f"GPU Kernel Time Forward Conv. Elapsed: {ms:f} ms (average)")
        elif key:
            lines.append("RunForwardGPU() FAILED, rc = 0x3")
    return "\n".join(lines) + "\n"


def score(path: Path, wanted: set[str], truth: dict[str, Record]) -> str:
    written = records(path.read_text().splitlines())
    best = {key: min(truth[key].values())[0] for key in wanted}
    taken = {
        key: next((truth[key][name][0] for name in written[key] if name in truth[key]), np.inf)
        for key in wanted & written.keys()
    }
    covered = sum(best[key] for key in taken)
    return (
        f"{len(taken)} of {len(wanted)} written, with {covered / sum(best.values()):.0%} of the"
        f" time, at {covered / sum(taken.values()):.1%} of the oracle's speed"
    )


def tune(find_db: Path, problems: Path, folder: Path) -> None:
    lines = find_db.read_text().splitlines()
    truth = records(lines)
    listed = workload(find_db)[PROBLEM].itertuples(index=False, name=None)
    keys = dict(zip(listed, truth, strict=True))
    wanted = set(keys_of(problems.read_text().splitlines(), keys, folder)) - {""}
    lacking = "".join(f"{line}\n" for line in lines if line.partition("=")[0] not in wanted)
    (own := folder / find_db.name).write_text(lacking)
    command(folder, "run", own)
    export = ["export", "--format", "miopen", "--problems", problems, "--into", own]
    command(folder, *export)
    print(f"  with no timing: {score(own, wanted, truth)}")
    command(folder, "sweep", "--shortlist", "--problems", problems, "--commands", "time.sh")
    commands = (folder / "time.sh").read_text().splitlines()[2:]
    timed = keys_of(commands, keys, folder)
    (folder / "time.log").write_text(replayed(commands, timed, truth))
    command(folder, "run", "time.log")
    command(folder, *export)
    assert own.read_text().startswith(lacking)
    runs, known = sum(map(bool, timed)), sum(len(truth[key]) for key in wanted)
    print(f"  with {runs} commands (Find timed {known}): {score(own, wanted, truth)}", flush=True)


def check_saving(seed: int, folder: Path) -> None:
    """Today's kernel is the best single one of the training half."""
    rows = read(GEMM).query("is_valid")
    times = rows.pivot_table("latency_ms", list("mnk"), "kernel_name", "min")
    known = times.sample(frac=0.5, random_state=seed)
    today = known.rdiv(known.min(axis=1), axis=0).fillna(0).mean().idxmax()
    new = times.drop(known.index).dropna(subset=today)
    calls = pd.Series(np.random.default_rng(seed).integers(1, 100, len(new)), new.index)
    known.stack().dropna().rename("latency_ms").to_csv(folder / "known.csv")
    calls.rename("count").to_csv(folder / "calls.csv")
    command(folder, "run", "known.csv", "--device", "h200", "--no-validate")
    (settings := folder / "workspace/assets_config").mkdir(exist_ok=True)
    (settings / "workload.yaml").write_text(f"baseline: [{today!r}]")
    ranked = pd.read_csv(io.StringIO(command(folder, "workload", "calls.csv", "--rank")))
    predicted = ranked.set_index(list("mnk"))["predicted_saving_ms"].dropna()
    real = (calls * (new[today] - new.min(axis=1)))[predicted.index]
    first = len(real) // 10
    print(
        f"  seed {seed}: predicted {predicted.sum() / real.sum():.2f} times the real saving; the"
        f" first tenth has {real[:first].sum() / real.sum():.0%} of it, and the best tenth"
        f" {real.nlargest(first).sum() / real.sum():.0%}",
        flush=True,
    )


def main() -> None:
    settings = options(__doc__, [*FILES, "saving"])
    for part in settings.only:
        for case in range(3) if part == "saving" else WORKLOADS:
            print(f"{part}, {case}")
            with tempfile.TemporaryDirectory() as folder:
                if isinstance(case, int):
                    check_saving(case, Path(folder))
                else:
                    data = settings.shared.resolve() / FOLDER
                    tune(data / FILES[part], data / WORKLOADS[case], Path(folder))


if __name__ == "__main__":
    main()
