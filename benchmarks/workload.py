"""From a profiler trace to picks: how good a shortlist sweep is, and what a large trace costs.

`gpu` needs the H100 that the data was measured on, and both need data/h100.
"""

import gzip
import io
import json
import subprocess
import tempfile
from pathlib import Path

import pandas as pd
from common import CLI, cost_of, options

FIELDS = ["m", "n", "k"]
TRACE = "data/h100/llama.pt.trace.json.gz"
_PASSES = 3


def run(workspace: Path, *arguments: object) -> str:
    command = [*CLI, *map(str, arguments), "--workspace", str(workspace)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def picks(workspace: Path, trace: Path) -> pd.DataFrame:
    table = pd.read_csv(io.StringIO(run(workspace, "select", "--problems", trace)))
    return table[[*FIELDS, "count", "kernel"]]


def total_ms(chosen: pd.DataFrame, times: pd.DataFrame) -> float:
    timed = chosen.merge(times, on=[*FIELDS, "kernel"], validate="1:1")
    assert len(timed) == len(chosen), "a pick failed"
    return timed["count"] @ timed["latency_ms"]


def best_of(sweep: pd.DataFrame, calls: pd.DataFrame) -> pd.DataFrame:
    winners = sweep.loc[sweep.groupby(FIELDS)["latency_ms"].idxmin(), [*FIELDS, "kernel"]]
    return winners.merge(calls[[*FIELDS, "count"]])


def gpu(shared: Path, folder: Path) -> None:
    trace = shared / TRACE
    user, judge = folder / "user", folder / "judge"
    run(user, "run", shared / "data/h100/gemm_fp16_rcr.csv.gz", "--device", "h100", "--no-validate")
    before = picks(user, trace)
    timed = pd.read_csv(run(user, "sweep", "--shortlist", "--problems", trace).strip())
    run(user, "run", "--no-validate")
    after = picks(user, trace)

    sweep = ("sweep", "--family", "triton", "--op", "gemm", "--problems", trace)
    drops = [Path(run(judge, *sweep).strip()) for _ in range(1 + _PASSES)]
    sweeps = [pd.read_csv(drop).query("is_valid") for drop in drops]
    later = (
        pd.concat(sweeps[1:]).groupby([*FIELDS, "kernel"], as_index=False)["latency_ms"].median()
    )
    winners = best_of(sweeps[0], after)
    exhaustive = len(pd.read_csv(drops[0]))
    print(
        f"{len(after)} problems; {len(timed)} timings against {exhaustive:,}: 1 in {exhaustive / len(timed):.1f}"
    )
    rows = {"the model alone": before, "after the shortlist sweep": after, "exhaustive": winners}
    for name, chosen in rows.items():
        shares = [total_ms(best_of(t, after), t) / total_ms(chosen, t) for t in sweeps]
        print(
            f"{name}: {total_ms(chosen, later):.3f} ms in the later sweeps,"
            f" {total_ms(winners, later) / total_ms(chosen, later):.2%} of the exhaustive picks' speed;"
            f" of each sweep's own best, {', '.join(f'{share:.2%}' for share in shares)}"
        )


def memory(shared: Path, folder: Path) -> None:
    """Repeats the real trace's events, each time later, up to a gigabyte."""
    events = json.loads(gzip.decompress((shared / TRACE).read_bytes()))["traceEvents"]
    path = folder / "large.json"
    with path.open("w") as file:
        file.write('{"schemaVersion": 1, "traceEvents": [{}')
        copies = 0
        while file.tell() < 1e9:
            later = (event | {"ts": event.get("ts", 0) + 1e8 * copies} for event in events)
            file.writelines(f",\n{json.dumps(event)}" for event in later)
            copies += 1
        file.write("]}")
    listed = folder / "workload.csv"
    cost = cost_of(*CLI, "workload", path, "--output", listed, "--workspace", folder / "none")
    calls = pd.read_csv(listed)["count"].sum()
    print(f"{path.stat().st_size / 1e9:.2f} GB, {calls:,} calls of {96 * copies:,}: {cost}")


if __name__ == "__main__":
    parts = {"gpu": gpu, "memory": memory}
    chosen = options(__doc__, list(parts))
    for part in chosen.only:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](chosen.shared.resolve(), Path(scratch))
