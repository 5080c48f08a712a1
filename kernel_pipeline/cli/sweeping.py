"""What a sweep is asked to do, and its three ways of doing it."""

from pathlib import Path

from kernel_pipeline.cli.questions import ask_by_file
from kernel_pipeline.cli.terminal import deliver, show, tell, warn
from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.measure.local_devices import NotAttached
from kernel_pipeline.measure.messages import Failure, ProblemSpec
from kernel_pipeline.measure.target import BenchmarkTarget, thinned
from kernel_pipeline.pipeline.kernel_lists import context_of, read_kernels
from kernel_pipeline.pipeline.sweeps.spec import SweepSpec
from kernel_pipeline.runtime.domain import Domain
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline.runtime.ops import OPS
from kernel_pipeline.runtime.questions import ProblemReader
from kernel_pipeline.runtime.spellings import KEY_SPELLINGS
from kernel_pipeline.store.retired import retired_kernels
from kernel_pipeline.store.workspace import Workspace
from kernel_pipeline.workloads.synthetic import KINDS, spread


def read_order(
    workspace: Workspace,
    family: str,
    op: str,
    variant: str | None,
    dtype: str | None,
    layout: str | None,
    config: str | None,
    device_name: str | None,
    problems: str | None,
    limit: int | None,
) -> SweepSpec:
    subject, catalog = (
        BenchmarkTarget.choose(workspace, family, op, variant, dtype, layout),
        Catalog.load(workspace.settings),
    )
    device = (
        subject.suited(catalog.named(device_name))
        if device_name
        else subject.cards(catalog, None)[0].device
    )
    if config is None and not subject.kernels(device):
        raise WrongCall(f"the {family} family needs a kernel set: pass --config")
    if config:
        context = context_of(subject.op_type, subject.dtype, subject.layout, device.arch)
        names = read_kernels(workspace, config, context, warn)
        subject, names = _narrowed(
            subject, names, config, {"variant": variant, "dtype": dtype, "layout": layout}
        )
    else:
        names = subject.kernels(device)
    retired = {parse_name(name).identity for name in retired_kernels(workspace)}
    kernels = thinned([name for name in names if parse_name(name).identity not in retired], limit)
    if not kernels:
        raise PipelineError("every kernel is retired")
    return SweepSpec(subject, device, kernels, _works(subject, problems))


def _narrowed(
    subject: BenchmarkTarget, names: list[str], config: str, flags: dict[str, str | None]
) -> tuple[BenchmarkTarget, list[str]]:
    """Where a flag is silent the set decides. A sweep is of one model key alone."""
    keys = {name: parse_name(name).key for name in names}
    wanted = {"family": subject.family.name, "op_type": subject.op_type}
    wanted |= {
        part: getattr(subject, part)
        for part, given in flags.items()
        if given and getattr(subject, part)
    }
    fitting = [
        name
        for name, key in keys.items()
        if all(
            key.get(part, None if part == "family" else value) == value
            for part, value in wanted.items()
        )
    ]
    if not fitting:
        raise PipelineError(f"{config}: none of its kernels is for {' '.join(wanted.values())}")
    first = keys[fitting[0]]
    kept = [name for name in fitting if keys[name] == first]
    if len(kept) < len(names):
        warn(
            f"{config}: {len(names) - len(kept):,} kernels of another op, type or layout are"
            " left out"
        )
    parts = (first.get(part) for part in ("variant", "dtype", "layout"))
    return (
        BenchmarkTarget.choose(
            subject.family.workspace, subject.family.name, subject.op_type, *parts
        ),
        kept,
    )


def build(order: SweepSpec, observer: Observer) -> None:
    order.subject.check_ready()
    results = order.subject.family.build(order.device, order.tasks, observer)
    for name, result in results.items():
        warn(f"{name}: {result}") if isinstance(result, Failure) else show(str(result))
    failed = sum(isinstance(result, Failure) for result in results.values())
    if failed or not results:
        raise PipelineError(
            f"{failed} of {len(results)} builds failed"
            if results
            else "no kernel is of this family"
        )


def measure(order: SweepSpec, budget: int | None, observer: Observer) -> None:
    workspace = order.subject.family.workspace
    try:
        swept = order.carry_out(budget, observer)
    except NotAttached:
        if not workspace.settings.cluster.enabled:
            raise
        from kernel_pipeline.defs.cluster.worker import sweep_elsewhere

        swept = sweep_elsewhere(workspace, order, budget)
    tell(
        f"{swept.rows:,} pairs were measured on {swept.device}, and {swept.failed_rows:,} failed."
        " `kernel-pipeline run` trains on them"
    )
    show(str(swept.drop))


def write_pairs(order: SweepSpec, budget: int, target: Path) -> None:
    from kernel_pipeline.export.pairs import pairs_text
    from kernel_pipeline.pipeline.sweeps.tuning import Pool

    if order.subject.op_type != "gemm_universal":
        raise WrongCall("CK's pairs file is for gemm_universal")
    tasks = Pool(order.subject, order.device, order.works, order.kernels).choose(budget)
    deliver(pairs_text((work.fields, names) for work, names in tasks), target)
    tell(
        f"{sum(len(names) for _, names in tasks):,} pairs. Measure them, `run` the result, and ask"
        " again"
    )


def _works(subject: BenchmarkTarget, given: str | None) -> list[ProblemSpec]:
    if given is None or (given in KINDS and not Path(given).exists()):
        return [
            subject.work(p)
            for p in spread(subject.op_type, on_host=subject.family.on_host, kind=given)
        ]
    key = {part: getattr(subject, part) for part in KEY_SPELLINGS}
    anything = Domain(bounds={}, levels={}, optional=[], flops=None)
    asked = ask_by_file(ProblemReader(anything, OPS[subject.op_type], key), Path(given))
    # A sweep takes long, so it is better mended before it starts.
    if asked.errors:
        raise PipelineError(some_of(asked.errors, 5))
    rows = dict.fromkeys(
        zip(*(values.astype(int).tolist() for values in asked.fields.values()), strict=True)
    )
    try:
        return [subject.work(dict(zip(asked.fields, row, strict=True))) for row in rows]
    except PipelineError as error:
        raise PipelineError(f"{given}: {error}") from None
