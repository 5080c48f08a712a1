"""Trains on half of a real MIOpen user find-db, and scores the one exported for the other half."""

import random
import subprocess
import tempfile
from pathlib import Path
from statistics import mean

from common import CLI, options

FOLDER = "data/formats/diffusion-models-inference"
FILES = {
    "gfx942": "gfx942130.HIP.3_5_2_9d056e8e328.ufdb.txt",
    "gfx950": "gfx950100.HIP.3_5_2_9d056e8e328.ufdb.txt",
}
SEEDS = (0, 1, 2)
Record = dict[str, tuple[float, int]]
"""Each solver's time and workspace, fastest first."""


def records(lines: list[str]) -> dict[str, Record]:
    by_key = {}
    for key, _, entries in (line.partition("=") for line in lines):
        listed = (entry.replace(":", ",").split(",") for entry in entries.split(";"))
        solvers = {solver: (float(ms), int(size)) for solver, ms, size, _ in listed}
        by_key[key] = dict(sorted(solvers.items(), key=lambda entry: entry[1]))
    return by_key


def exported(folder: Path, name: str, known: list[str], others: list[str]) -> dict[str, Record]:
    (folder / name).write_text("\n".join(known) + "\n")
    (folder / "keys.txt").write_text("".join(line.partition("=")[0] + "\n" for line in others))
    export = ["export", "--format", "miopen", "--problems", "keys.txt", "--output", "out"]
    for arguments in (["run", name], export):
        command = [*CLI, *arguments, "--workspace", "workspace"]
        subprocess.run(command, check=True, capture_output=True, cwd=folder)
    return records((folder / "out" / name).read_text().splitlines())


def score(written: dict[str, Record], truth: dict[str, Record]) -> str:
    """Takes the first solver that the real record has too, as MIOpen skips one that cannot run."""
    shares, firsts, sizes = [], [], []
    for key in truth.keys() & written.keys():
        real = truth[key]
        best = min(real.values())[0]
        taken = next((solver for solver in written[key] if solver in real), None)
        shares.append(best / real[taken][0] if taken else 0)
        firsts.append(shares[-1] * (taken == next(iter(written[key]))))
        sizes += [(size, real[name][1]) for name, (_, size) in written[key].items() if name in real]
    return (
        f"{len(shares)} of {len(truth)} keys written; {mean(shares):.1%} of the oracle;"
        f" {mean(firsts):.1%} if a first solver that the record lacks counts 0; workspace exact"
        f" {mean(a == b for a, b in sizes):.1%}, too small {mean(a < b for a, b in sizes):.1%}"
    )


def main() -> None:
    settings = options(__doc__, list(FILES))
    for part in settings.only:
        for seed in SEEDS:
            lines = (settings.shared / FOLDER / FILES[part]).read_text().splitlines()
            random.Random(seed).shuffle(lines)
            known, others = lines[::2], lines[1::2]
            with tempfile.TemporaryDirectory() as folder:
                written = exported(Path(folder), FILES[part], known, others)
            print(f"{part}, split {seed}: {score(written, records(others))}", flush=True)


if __name__ == "__main__":
    main()
