"""Splits ckProfiler's console output into runs, one for each problem."""

import re
from dataclasses import dataclass, field
from math import nan
from typing import NamedTuple

from kernel_pipeline.timings.faults import FAILED, WRONG_RESULT

UNSUPPORTED = f"{FAILED}: does not support this problem"
INCORRECT = f"{WRONG_RESULT}: incorrect results"
# CK Tile's convolutions print no rates.
_RATES = r"(?:(?P<tflops>\S+) TFlops, +(?P<gb_s>\S+) GB/s, *|(?=(?i:grouped_?conv)))"
PERF = re.compile(rf"Perf[^:]*: *(?P<ms>\S+) ms, +{_RATES}(?P<kernel>.*)")
_KERNEL = re.compile(
    r"(?P<name>.*?)(?: \(instance -?[0-9]+\))?"
    r"(?:, Grid_size (?P<grid>-?[0-9]+), streamk selection strategy ?(?P<strategy>-?[0-9]+))?"
    r"(?:, (?:KBatch|SplitK) (?P<split>-?[0-9]{1,9})(?P<automatic> \(best occupancy\))?)?"
)
_VERDICT = re.compile(r"\[(?P<verdict>Not supported|Error)\] (?P<kernel>(?i:grouped_?conv).*)")
_BEST_CONVOLUTION = re.compile(
    r"name: (?P<name>.*<.*)\navg_time: (?P<ms>[^\s,]+)(?:\ntflops: .*\nGB/s: [^\s,]+)?"
    r"(?P<split>, SplitK .*)?\n"
)
_TENSOR = re.compile(
    r"\b(?P<name>[a-e][0-9]?_(?:g_)?[mk]_[kn]|input|weight|output|in|wei|out): dim [0-9]+, "
    r"lengths \{(?P<lengths>[0-9, ]+)\}, strides \{(?P<strides>[0-9, ]+)\}"
)
_COMMAND = re.compile(
    r"ckProfiler\w*(?:\.exe)? +(?P<op>\w+)(?P<numbers>(?: +-?[0-9]{1,18}(?![0-9>]))+)"
)
_REFUSAL = re.compile(r"(?P<name>\b(Device|Gemm)\w.*?) does not support this problem")
# One failed check may print any of these, and the first for each of a few elements.
_COMPLAINT = re.compile(
    r"Incorrect results(.*?out\[[0-9]+\])?|Number of incorrect values|% wrong values|Fail info:"
)
_ROLES = {"in": "input", "wei": "weight", "out": "output"}
_AUTOMATIC_SPLIT = -1


class LoggedTensor(NamedTuple):
    lengths: list[int]
    strides: list[int]


class ProfilerTrial(NamedTuple):
    line: int
    name: str
    split: int = 1
    ms: str = ""
    gb_s: str = ""
    tflops: str = ""
    error: str = ""

    def total(self, rate: str) -> float:
        """Multiplies a rate by the trial's time. NaN if either is damaged."""
        try:
            return float(rate) * float(self.ms)
        except ValueError:
            return nan


@dataclass
class ProfilerRun:
    op: str = ""
    """The profiler's operation. It and `arguments` are set where the log echoes the command."""
    arguments: list[int] = field(default_factory=list)
    tensors: dict[str, LoggedTensor] = field(default_factory=dict)
    summary: dict[str, str] = field(default_factory=dict)
    """The problem as the `Best Perf` line has it."""
    tried: list[ProfilerTrial] = field(default_factory=list)
    refused: list[ProfilerTrial] = field(default_factory=list)
    """The refusals whose line leaves out the split."""
    lone_winner: ProfilerTrial | None = None
    """The summary's kernel, if its own line is missing."""
    damaged: list[int] = field(default_factory=list)
    complaints: dict[int, tuple[int, str]] = field(default_factory=dict)
    """The number of trials before each complaint, and its words, by line."""
    checks_first: bool = False

    @property
    def trials(self) -> list[ProfilerTrial]:
        return [*self.tried, *filter(None, [self.lone_winner])]

    @property
    def blamed(self) -> dict[int, int]:
        """The line of the trial that each complaint is about, by the complaint's line."""
        if named := [trial.line for trial in self.tried if trial.error == INCORRECT]:
            return dict.fromkeys(self.complaints, named[0])  # they only add details
        trial_lines = {}
        # The same words twice in one place are about two kernels.
        last_lines = {complaint: line for line, complaint in self.complaints.items()}
        for (count, _), line in last_lines.items():
            place = count if self.checks_first else count - 1
            if 0 <= place < len(self.tried) and not self.tried[place].error:
                first, last = sorted((line, self.tried[place].line))
                # A damaged line in between is the kernel that was meant.
                if not any(first < damaged < last for damaged in self.damaged):
                    trial_lines[line] = self.tried[place].line
        return trial_lines

    @property
    def has_begun(self) -> bool:
        return bool(self.tried or self.refused or self.damaged or self.lone_winner)

    def take_winner(self, winner: ProfilerTrial, *, may_be_cut: bool) -> None:
        """Keeps the summary's kernel, unless it repeats a trial. Some ops time it again."""
        for trial in self.tried:
            name = trial.name[: len(winner.name)] if may_be_cut else trial.name
            if name == winner.name and (trial.split == winner.split or trial.ms == winner.ms):
                return
        self.lone_winner = winner


def complaint_lines(text: str) -> list[int]:
    lines = text.replace("\u00a0", " ").split("\n")
    return [number for number, line in enumerate(lines, 1) if _COMPLAINT.search(line)]


def runs_in(text: str) -> list[ProfilerRun]:
    runs = [ProfilerRun()]
    # As pasted from a web page.
    lines = [line.strip() for line in text.replace("\u00a0", " ").split("\n")]
    for number, line in enumerate(lines, 1):
        run = runs[-1]
        is_last = number == len(lines)
        if "Best Perf" in line:
            _take_best_gemm(run, number, line, is_last=is_last)
            runs.append(ProfilerRun())
        elif "Best configuration parameters" in line:
            if best := _BEST_CONVOLUTION.match("\n".join(lines[number : number + 5])):
                winner = _trial(number + 1, best["name"] + (best["split"] or ""))
                run.take_winner(winner._replace(ms=best["ms"]), may_be_cut=False)
            runs.append(ProfilerRun())
        elif "Perf" in line:
            # A complete log never ends in a candidate, so this one may have lost its tail.
            if not is_last and (timed := _timed(number, line)):
                run.tried.append(timed)
                run.checks_first |= ", KBatch " in line
            elif re.search(r"Perf( for|:)", line):
                run.damaged.append(number)
        elif verdict := _VERDICT.search(line):
            error = INCORRECT if verdict["verdict"] == "Error" else UNSUPPORTED
            run.tried.append(_trial(number, verdict["kernel"])._replace(error=error))
        elif refusal := _REFUSAL.search(line):
            run.refused.append(ProfilerTrial(number, refusal["name"], error=UNSUPPORTED))
        elif (words := _COMPLAINT.search(line)) and (run.op or run.tensors or run.has_begun):
            run.complaints[number] = len(run.tried), words[0]
        elif tensor := _TENSOR.search(line):
            name = _ROLES.get(tensor["name"], tensor["name"].partition("_")[0])
            if run.has_begun or name in run.tensors:
                runs.append(run := ProfilerRun())
            sizes = (_numbers(tensor[part]) for part in ("lengths", "strides"))
            run.tensors[name] = LoggedTensor(*sizes)
        elif command := _COMMAND.search(line):
            runs.append(ProfilerRun(command["op"], _numbers(command["numbers"])))
    return [run for run in runs if run.has_begun]


def _take_best_gemm(run: ProfilerRun, number: int, line: str, *, is_last: bool) -> None:
    """Reads the summary, which gives the winner's run-time choices among the problem's sizes."""
    summary = run.summary = dict(re.findall(r"(\w+) = +(-?\w+)", line))
    if {"Grid_size", "strategy"} <= summary.keys():
        line += (
            f", Grid_size {summary['Grid_size']}, streamk selection strategy {summary['strategy']}"
        )
    if "KBatch" in summary and ", KBatch " not in line:
        line += f", KBatch {summary['KBatch']}"
    if winner := _timed(number, line):
        run.take_winner(winner, may_be_cut=is_last)
    elif not run.has_begun:
        run.damaged.append(number)


def _timed(number: int, line: str) -> ProfilerTrial | None:
    perf = PERF.search(line)
    if perf is None or not (trial := _trial(number, perf["kernel"])).name:
        return None
    return trial._replace(ms=perf["ms"], gb_s=perf["gb_s"] or "", tflops=perf["tflops"] or "")


def _trial(number: int, kernel: str) -> ProfilerTrial:
    """Reads a kernel's name and the run-time choices that follow it."""
    match = _KERNEL.fullmatch(kernel)
    assert match
    name = match["name"]
    if match["grid"]:
        name += f"|Grid_size={match['grid']}|streamk_sel={match['strategy']}"
    # An automatic split prints the count that it chose for this problem.
    return ProfilerTrial(
        number, name, _AUTOMATIC_SPLIT if match["automatic"] else int(match["split"] or 1)
    )


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"-?[0-9]{1,18}", text)]
