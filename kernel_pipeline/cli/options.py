"""Options that several commands share, and their shell completion."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from kernel_pipeline.runtime.errors import PipelineError, WrongCall

if TYPE_CHECKING:
    from kernel_pipeline.timings.sidecar import Sidecar
    from kernel_pipeline.workspace.workspace import Workspace

REPEATS = "Repeat it for more."


# The two completion functions hide errors, since a shell's Tab key must never show one.
def model_keys(context: Context) -> list[str]:
    with suppress(PipelineError, OSError):
        return list(_workspace(context).model_states())
    return []


def device_names(context: Context) -> list[str]:
    from kernel_pipeline.common.devices import Catalog

    with suppress(PipelineError, OSError):
        return list(Catalog.load(_workspace(context).settings).root)
    return []


def _workspace(context: Context) -> "Workspace":
    from kernel_pipeline.workspace.workspace import Workspace

    folder = context.params.get("workspace") or context.find_root().params.get("workspace")
    return Workspace.at(folder)


WorkspaceOption = Annotated[
    Path | None,
    Option(
        "--workspace",
        metavar="DIR",
        help="By default $KERNEL_PIPELINE_WORKSPACE, else ./workspace.",
    ),
]
ModelOption = Annotated[
    str | None,
    Option(
        "--model",
        metavar="KEY",
        help="Any unambiguous part of a model key.",
        autocompletion=model_keys,
    ),
]
ModelOrFileOption = Annotated[
    str | None,
    Option(
        "--model",
        metavar="KEY|F",
        help="Any unambiguous part of a model key, or a .kpmodel file, which needs no workspace.",
        autocompletion=model_keys,
    ),
]
VersionOption = Annotated[
    str | None, Option("--version", metavar="N", help="By default, the version in service.")
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
ForceOption = Annotated[
    bool,
    Option("--force", help="Write even over an input, measured times or a file of another kind."),
]
CandidatesOption = Annotated[
    list[str] | None,
    Option("--candidates", metavar="F", help=f"One kernel name a line, or a kernel set. {REPEATS}"),
]
DeviceOption = Annotated[
    str | None, Option("--device", help="The part, such as mi300x.", autocompletion=device_names)
]
ArchOption = Annotated[
    str | None, Option("--arch", help="Such as gfx942. Alone, it assumes a part, and says which.")
]
OpTypeOption = Annotated[
    str | None, Option("--op-type", "--op_type", help="Such as gemm_universal or grouped_conv.")
]
VariantOption = Annotated[
    str | None, Option("--variant", help="Such as forward, bwd_data or bwd_weight.")
]
DtypeOption = Annotated[str | None, Option("--dtype", help="Such as fp16.")]
LayoutOption = Annotated[str | None, Option("--layout", help="Such as rcr.")]
FamilyOption = Annotated[
    str | None, Option("--family", help="Kernels that compete with each other.")
]
ToolchainOption = Annotated[
    str | None,
    Option("--toolchain", help="Such as 'rocm 7.1'. A newer one's timings replace older ones."),
]
MeasuredAtOption = Annotated[
    str | None,
    Option("--measured-at", metavar="DATE", help="When the timings were taken: 2026-03-04."),
]
PatternOption = Annotated[
    str | None,
    Option(
        "--kernel-pattern",
        "--kernel_pattern",
        metavar="REGEX",
        help="Its named groups become kernel parameters.",
    ),
]
_SOURCE_FLAGS = {
    "device": DeviceOption,
    "arch": ArchOption,
    "op_type": OpTypeOption,
    "variant": VariantOption,
    "dtype": DtypeOption,
    "layout": LayoutOption,
    "family": FamilyOption,
    "toolchain": ToolchainOption,
    "measured_at": MeasuredAtOption,
    "kernel_pattern": PatternOption,
}


def with_source_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags that describe a file. The command gets them as a Sidecar in `source`."""

    @wraps(command)
    def with_flags(**arguments: Any) -> None:
        sidecar = _sidecar_of({name: arguments.pop(name) for name in _SOURCE_FLAGS})
        command(source=sidecar, **arguments)

    parameters = dict(signature(command).parameters)
    kind = parameters.pop("source").kind
    for name, annotation in _SOURCE_FLAGS.items():
        parameters[name] = Parameter(name, kind, default=None, annotation=annotation)
    with_flags.__signature__ = Signature([*parameters.values()])  # type: ignore[attr-defined]
    with_flags.__annotations__ = {name: param.annotation for name, param in parameters.items()}
    return with_flags


def _sidecar_of(flags: dict[str, str | None]) -> "Sidecar":
    from kernel_pipeline.common.config import checked
    from kernel_pipeline.timings.sidecar import Sidecar

    try:
        return checked(
            Sidecar, {name: value for name, value in flags.items() if value}, "the flags"
        )
    except PipelineError as error:
        raise WrongCall(str(error)) from None


def version_number(text: str | None) -> int | None:
    if text is None:
        return None
    digits = text.lower().removeprefix("v")
    if not (digits.isascii() and digits.isdigit() and len(digits) < 10):
        raise WrongCall(f"a version is a number such as 3, not {text!r}")
    return int(digits)
