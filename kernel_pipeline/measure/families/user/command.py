"""A family whose kernels a user's commands build and time, and the replies that those print."""

import json
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from kernel_pipeline.common.devices import Device
from kernel_pipeline.common.files import file_hash
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.common.settings import TimingSettings
from kernel_pipeline.measure.builds import COMMAND_BUILDER, OUTPUT, BuildSpec
from kernel_pipeline.measure.families.user.family import UserFamily
from kernel_pipeline.measure.families.user.file import (
    KEY_WORDS,
    FamilyFile,
    fill_placeholders,
    placeholders,
)
from kernel_pipeline.measure.local_devices import LocalDevice, exclusive, only_this_card
from kernel_pipeline.measure.messages import Failure, ProblemSpec
from kernel_pipeline.measure.process import FinishedCommand, run_command
from kernel_pipeline.measure.runner import Kernel, Measurement, Runner, Task, shuffled_turns
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.expressions import parsed
from kernel_pipeline.runtime.values import digest, value_text
from kernel_pipeline.timings.sidecar import MS_PER_UNIT

_MAX_QUOTED = 200


class CommandReply(NamedTuple):
    latency_ms: float
    is_checked: bool


class CommandFamily(UserFamily):
    def hashed_settings(self) -> object:
        return self.file.model_dump(include={"build", "run", "time_pattern", "time_unit"})

    def tools(self) -> list[str]:
        return self._tools

    def missing(self, op_type: str | None = None) -> list[str]:
        absent = [
            f"{self.path}: {part}.0: there is no program {name}"
            for part, name in self._programs.items()
            if not self._program_path(name)
        ]
        return super().missing() + absent

    def is_passed(self, name: str) -> bool:
        arguments = [*(self.file.build or ()), *(self.file.run or ())]
        texts = (text for argument in arguments for text in placeholders(argument))
        return any(name in parsed(text).names for text in texts)

    def build(
        self, device: Device, tasks: Sequence[Task], observer: Observer
    ) -> dict[str, Path | Failure]:
        if not self.file.build:
            raise PipelineError(f"{self.path} has no `build`")
        results: dict[str, Path | Failure] = {}
        for name, build in self._ensure(device, tasks, observer).items():
            try:
                results[name] = Path(self.builds.step(build).binary)
            except Failure as failure:
                results[name] = failure
        return results

    def prepare(self, device: Device, tasks: Sequence[Task], observer: Observer) -> None:
        if self.file.build:
            self._ensure(device, tasks, observer)

    @contextmanager
    def open(
        self, cards: list[LocalDevice], tasks: Sequence[Task], observer: Observer
    ) -> Iterator[list[Runner]]:
        self.prepare(cards[0].device, tasks, observer)
        with exclusive(cards, observer.warn) as held:
            yield [CommandRunner(self, card) for card in held]

    def arguments(self, kernel: Kernel, problem: ProblemSpec, device: Device) -> list[str]:
        """Returns the arguments that time a pair. Raises Failure if it cannot be run."""
        command = self._filled(self.file.run or (), kernel, problem, device)
        if not self.file.build:
            return command
        binary = self.builds.step(self._build_of(kernel, problem, device)).binary
        return [argument.replace(OUTPUT, binary) for argument in command]

    def _ensure(
        self, device: Device, tasks: Sequence[Task], observer: Observer
    ) -> dict[str, BuildSpec]:
        """Builds all that the tasks need, and returns the builds, each under a kernel's name."""
        builds: dict[str, tuple[str, BuildSpec]] = {}
        for problem, kernels in tasks:
            for kernel in kernels:
                with suppress(Failure):  # it comes up again, and is recorded, when it is run
                    build = self._build_of(kernel, problem, device)
                    builds[build.file_name] = (kernel.name, build)
        wanted = [build for _, build in builds.values()]
        self.builds.ensure(wanted, observer)
        try:
            self.check_unchanged()
        except PipelineError:
            self.builds.discard(wanted)  # some may be of the new code, under the old code's name
            raise
        return {f"{name} ({file})": build for file, (name, build) in builds.items()}

    def _build_of(self, kernel: Kernel, problem: ProblemSpec, device: Device) -> BuildSpec:
        command = self._filled(self.file.build or (), kernel, problem, device)
        options = {"command": command, "folder": str(self.path.parent)}
        # A compiler may build for the very device that it runs beside.
        inputs_digest = digest(self.toolchain(), device.name)
        return BuildSpec(self.name, COMMAND_BUILDER, "", inputs_digest, options)

    def _filled(
        self, command: Sequence[str], kernel: Kernel, problem: ProblemSpec, device: Device
    ) -> list[str]:
        values = self.as_spelt(problem.fields) | self.configuration(kernel, problem)

        def words_of(text: str) -> list[str]:
            if text in KEY_WORDS:
                if not (part := getattr(problem, text)):
                    raise PipelineError(f"{self.path} uses {{{text}}}, so give --{text}")
                return getattr(self.file, text).get(part, [part])
            if text in values:
                return [self.file.axes[text].spelling(values[text])]
            known = {"output": OUTPUT, "arch": device.arch}
            return [known.get(text) or value_text(parsed(text)(values) + 0.0)]

        arguments = []
        for argument in command:
            if argument.startswith("{") and placeholders(argument) == [argument[1:-1]]:
                arguments += words_of(argument[1:-1])
            else:
                arguments.append(fill_placeholders(argument, lambda text: " ".join(words_of(text))))
        return arguments

    @cached_property
    def _programs(self) -> dict[str, str]:
        commands = {"build": self.file.build, "run": self.file.run}
        return {part: c[0] for part, c in commands.items() if c and not placeholders(c[0])}

    @cached_property
    def _tools(self) -> list[str]:
        """Names each program by its content: not every one can be asked for its version."""
        paths = {Path(name).name: self._program_path(name) for name in self._programs.values()}
        return [f"{name} {file_hash(path)[:8]}" for name, path in paths.items() if path]

    def _program_path(self, program: str) -> Path | None:
        path = shutil.which(self.path.parent / program if "/" in program else program)
        return Path(path) if path else None


class CommandRunner(Runner):
    def __init__(self, family: CommandFamily, local: LocalDevice) -> None:
        self._family = family
        self._device = local.device
        self._seconds = family.settings.validation.run_seconds
        self.card = local.card

    @property
    def method(self) -> str:  # type: ignore[override]
        checked = "checked" if self.checks_outputs else "NOT checked"
        return (
            f"outputs {checked} by the family's command; its own times, in shuffled turns; medians"
        )

    def measure(
        self, problem: ProblemSpec, kernels: Sequence[Kernel], timing: TimingSettings
    ) -> list[Measurement]:
        replies: list[list[CommandReply]] = [[] for _ in kernels]
        failures: dict[Kernel, Failure] = {}
        for turn in shuffled_turns(len(kernels), timing):
            if kernels[turn] not in failures:
                try:
                    replies[turn].append(self._run(kernels[turn], problem))
                except Failure as failure:
                    failures[kernels[turn]] = failure
        self._family.check_unchanged()
        return [
            Measurement(failure=failures[kernel])
            if kernel in failures
            else Measurement(
                [reply.latency_ms for reply in kernel_replies],
                is_checked=any(reply.is_checked for reply in kernel_replies),
            )
            for kernel, kernel_replies in zip(kernels, replies, strict=True)
        ]

    def _run(self, kernel: Kernel, problem: ProblemSpec) -> CommandReply:
        family = self._family
        command = family.arguments(kernel, problem, self._device)
        verdicts = list(filter(None, [family.file.wrong_pattern, family.file.unsupported_pattern]))
        environment = only_this_card(self.card)
        finished = run_command(command, environment, family.path.parent, self._seconds, verdicts)
        reply = read_reply(family.file, finished)
        self.checks_outputs &= reply.is_checked
        return reply


def read_reply(file: FamilyFile, finished: FinishedCommand) -> CommandReply:
    """Returns the time, or raises Failure. What the command printed outranks its exit status."""
    last_line = finished.out.rstrip().rpartition("\n")[2].strip()
    reply = {} if file.time_pattern else _as_json(last_line)
    if file.wrong_pattern and (line := finished.line_with(file.wrong_pattern)):
        raise Failure("wrong result", line)
    if reply.get("correct") is False:
        raise Failure("wrong result", "the command's own check failed")
    refusal = finished.line_with(file.unsupported_pattern) if file.unsupported_pattern else None
    if why := refusal or reply.get("unsupported"):
        raise Failure("unsupported", str(why)[:_MAX_QUOTED])
    if finished.code:
        raise Failure("crash", finished.cause())
    if file.time_pattern:
        ms = _matched_ms(file, finished)
    elif type(ms := reply.get("latency_ms", "")) not in (int, float):
        shown = repr(last_line[:_MAX_QUOTED]) if last_line else "nothing"
        raise Failure("garbled reply", f"it ended with {shown}, not with JSON that has latency_ms")
    if reply.get("correct") not in (None, True):
        raise Failure("garbled reply", f"correct is {str(reply['correct'])[:_MAX_QUOTED]!r}")
    if not 0 < ms < 1e12:
        raise Failure("garbled reply", f"the time is {str(ms)[:_MAX_QUOTED]}")
    return CommandReply(float(ms), bool(file.wrong_pattern or reply.get("correct")))


def _as_json(line: str) -> dict[str, Any]:
    try:
        reply = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return reply if isinstance(reply, dict) else {}


def _matched_ms(file: FamilyFile, finished: FinishedCommand) -> float:
    """Reads the last time that was printed: any before it may be of a warm-up."""
    pattern = re.compile(str(file.time_pattern), re.MULTILINE)
    if not (matches := pattern.findall(finished.out) or pattern.findall(finished.errors)):
        raise Failure("garbled reply", "time_pattern matches nothing that it printed")
    try:
        return float(matches[-1]) * MS_PER_UNIT[str(file.time_unit)]
    except ValueError:
        raise Failure("garbled reply", f"the time is {matches[-1][:_MAX_QUOTED]!r}") from None
