"""The target: the build of a library that will load the picks, as its files show it."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from kernel_pipeline.common import streams
from kernel_pipeline.common.files import errors_naming, require_file
from kernel_pipeline.common.hardware import bare_arch
from kernel_pipeline.libraries.picks import ModelProblems, PicksRequest
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.model_key import DeviceProperties
from kernel_pipeline.timings.toolchains import is_same_build


@dataclass(frozen=True)
class TargetFile:
    """A file that the target's build wrote, as `--like` names it."""

    path: Path
    text: str
    flag: str = "--like"

    @cached_property
    def rows(self) -> list[list[str]]:
        """Splits the lines into cells, also where a spreadsheet has saved the file."""
        lines = (line.strip(" ,;\t") for line in self.text.split("\n"))
        return [[cell.strip(' "') for cell in re.split("[,;\t]", line)] for line in lines if line]

    @property
    def lines(self) -> list[str]:
        return self.text.removesuffix("\n").split("\n") if self.text else []

    def error(self, cause: str) -> PipelineError:
        return PipelineError(f"{self.flag} {self.path}: {cause}")

    def check_arch(self, arch: str, device: DeviceProperties) -> None:
        if bare_arch(arch) != device.arch:
            raise self.error(f"it is of {arch}, but the model is of {device.name} ({device.arch})")


def like_of(request: PicksRequest) -> TargetFile | None:
    if len(paths := request.likes) > 1:
        raise WrongCall("this format takes one --like or --into, which names the target's build")
    return read_target(paths[0], request) if paths else None


def shipped_files(
    request: PicksRequest,
    installed: str,
    is_wanted: Callable[[str], bool],
    beside: str = "",
) -> list[TargetFile]:
    """Reads the tuned files that an export would hide from its library.

    They are those of `--like`, or else of the folder `installed` in a package of this Python's.
    `is_wanted` chooses by name among a folder's. The library also reads the folder `beside` a file.
    """
    paths = request.likes
    package, _, inside = installed.partition("/")
    if not paths and (spec := find_spec(package)):
        places = (Path(root, inside) for root in spec.submodule_search_locations or ())
        paths = list(filter(Path.is_dir, places))
    folders = [path if path.is_dir() else path.with_name(beside or path.name) for path in paths]
    inside_folders = (file for folder in folders for file in sorted(folder.rglob("*.*")))
    named = (path for path in paths if not path.is_dir())
    files = [*named, *(file for file in inside_folders if is_wanted(file.name))]
    return [read_target(file, request) for file in dict.fromkeys(files)]


def read_target(path: Path, request: PicksRequest) -> TargetFile:
    flag = "--into" if path == request.into else "--like"
    with errors_naming(f"{flag} {require_file(path)}"):
        return TargetFile(path, streams.read_text(path), flag)


def device_of(request: PicksRequest) -> DeviceProperties:
    """Returns the one device of a file that cannot tell several apart."""
    all_devices = (model.selector.features.device for model in request.models)
    devices = {device.name: device for device in all_devices}
    if len(devices) > 1:
        raise PipelineError(
            f"one file serves one device: name one of {some_of(devices)} with --model"
        )
    return next(iter(devices.values()))


def check_build(models: Iterable[ModelProblems], build: str, library: str) -> str | None:
    """Raises if a model's indices are of another build. Returns a refusal if that is not known."""
    refusal = None
    for model in models:
        key, timed_on = model.selector.key, model.toolchain
        is_same = is_same_build(timed_on, build)
        if is_same or re.search(rf"(?<![\w.]){re.escape(build)}(?![\w.])", timed_on):
            continue
        if is_same is False or timed_on.lower().startswith(library.lower()):
            raise PipelineError(
                f"{key} was timed on {timed_on}, but the target has {library} {build}. An index"
                " means another kernel in each build, so time the kernels again on the target's"
            )
        refusal = (
            f"an index holds for one build only, and the timings of {key} do not say that theirs"
            f" is the target's. If it is, add `toolchain: {library} {build}` to their sidecar, or"
            " pass --force"
        )
    return refusal
