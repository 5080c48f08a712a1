"""The commands, by the job that they serve."""

from collections.abc import Callable

from kernel_pipeline.cli import (
    analyze,
    compare,
    convert,
    decisions,
    demo,
    evaluate,
    execute,
    export,
    kernels,
    run,
    select,
    status,
    sweep,
    validate,
    workload,
)

# By job: each command, and its examples. The tests run them all through the parser.
JOBS: dict[str, dict[Callable[..., None], list[str]]] = {
    "Get started": {
        demo.demo: ["demo"],
        demo.examples: ["examples"],
        demo.doctor: ["doctor"],
    },
    "Train a model": {
        run.run: ["run timings.csv --device mi300x", "run timings.csv --device mi355x --replace"],
        status.status: ["status", "status --json"],
        run.ui: ["ui --port 3000"],
    },
    "Ask it, and ship it": {
        select.select: [
            "select --problem 512x4096x4096 --top 3",
            "select --model mi300x --problems layers.csv --output picks.csv",
        ],
        export.export: [
            "export --format cpp --output selector.hpp",
            "export --format hipblaslt --problems app.log --into tuned.txt",
        ],
        workload.workload: ["workload trace.json.gz --output workload.csv"],
    },
    "Speed up a Triton program": {
        execute.exec: ["exec -- python train.py", "exec --frozen -- torchrun train.py"],
    },
    "Judge it": {
        evaluate.evaluate: ["evaluate test.csv --baseline todays_picks.csv"],
        validate.validate: ["validate --model mi300x --fresh 50"],
        status.report: ["report --output report.html"],
    },
    "Catch a slowdown": {
        compare.compare: [
            "compare main.csv branch.csv --fail-over 3% --markdown",
            'compare "rocm 7.1" "rocm 7.2" --workload trace.json.gz',
        ],
        decisions.accept: ['accept --model mi300x --reason "the overflow fix costs 4%"'],
    },
    "Measure kernels": {
        sweep.sweep: [
            "sweep --family triton --op gemm_universal",
            "sweep --shortlist --problems trace.json.gz",
            "sweep --shortlist --problems app.log --commands time.sh",
        ],
        kernels.kernels: ["kernels --config set.json --validate --arch gfx950"],
        run.worker: ["worker --devices-only"],
    },
    "Overrule the gate": {
        decisions.promote: ['promote --model mi300x --version 4 --reason "checked by hand"'],
        decisions.rollback: ["rollback --model mi300x --pin"],
        decisions.release: ['release night.csv --reason "the speed-up is real"'],
    },
    "Look into a file": {
        convert.convert: ["convert --input sweep.json --output rows.parquet"],
        analyze.analyze: ["analyze timings.csv --device mi300x --o plots"],
    },
}
