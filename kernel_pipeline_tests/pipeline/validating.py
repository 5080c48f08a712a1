"""Short cuts for validating on the made-up device, which stands in for the `cpu` family's worker."""

from kernel_pipeline import Selector
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline.pipeline.validation.validate import validate
from kernel_pipeline.problems.tables import parse_problems
from kernel_pipeline.report.findings import run_check
from kernel_pipeline.report.status import ship_answer
from kernel_pipeline_tests.stand_ins.device import table, true_ms
from kernel_pipeline_tests.support import (
    TILES,
    catch_up,
    configure,
    drop,
)

CPU_KERNELS = [f"cpu_gemm_fp32_rrr_{m // 32}x{n // 2}x{k}" for m, n, k in TILES[:6]]


def on_this_cpu(workspace, name, table):
    drop(workspace, name, table.assign(**{axis: table[axis] // 64 for axis in "mnk"}), device="cpu")


def cpu_versions(workspace, count):
    """Trains one or two versions of the `cpu` family. Pass it to the fixture `stored`."""
    for name, rows in [("a.csv", table()), ("b.csv", table(20, seed=1))][:count]:
        night(workspace, name, rows)


def without_header(workspace):
    """Spares a `run` the C++ header, which takes most of its time."""
    return configure(workspace, exports={"formats": ["kernel-set"]})


def check(workspace, **options):
    (key,) = workspace.model_states()
    return validate(workspace, key, Observer(), **options)[0]


def ship(workspace):
    (model,) = read_snapshot(workspace).models
    return ship_answer(model).answer


def finding_ids(workspace, check_name):
    return [finding.id for finding in run_check(read_snapshot(workspace), check_name).findings]


def problem_of(result):
    return {name: int(cells[0]) for name, cells in parse_problems([result.problem]).columns.items()}


def slow_picks(device, results, share, slowdown):
    """Makes every kernel but the oracle slow, on a share of a validation's problems."""
    slow = {
        tuple(problem_of(r).values()): r.oracle.kernel
        for r in results[: round(share * len(results))]
    }
    device.special = lambda p, kernel: (
        slowdown * true_ms(p, kernel) * (slow.get(tuple(p.values()), kernel) != kernel)
    )


def failing_pair(workspace, device, kind="wrong result"):
    """Makes the served pick fail on one problem of the sample, and returns that pair."""
    problem = problem_of(check(workspace).results[7])
    pair = (problem, Selector.load().best(problem).kernel)
    device.special = lambda *timed: Failure(kind, "3 of 9 differ") if timed == pair else None
    return pair


def slow_down(device):
    """Makes the kernels that mostly win four times as slow, and returns a table that shows it."""
    device.special = lambda p, kernel: true_ms(p, kernel) * (4 if kernel.endswith("x64") else 1)
    rows = table()
    rows.loc[rows["kernel"].str.endswith("x64"), "latency_ms"] *= 4
    return rows


def night(workspace, name, rows):
    drop(workspace, name, rows, device="cpu", toolchain="cc 12.0")
    return [decision.action for decision in catch_up(workspace)]
