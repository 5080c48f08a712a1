"""Splits ckProfiler's console output into runs, one for each problem."""

import re
from dataclasses import dataclass, field
from math import nan
from typing import NamedTuple

_FIGURES = r"(?P<ms>\S+) ms, +(?P<tflops>\S+) TFlops, +(?P<gb_s>\S+) GB/s, *"
_SPLIT = r"(?:, (?P<tail>KBatch|SplitK) (?P<split>-?[0-9]{1,9}))?"
PERF = re.compile(rf"Perf[^:]*: *{_FIGURES}(?P<name>.*?){_SPLIT}$")
_TENSOR = re.compile(
    r"\b(?P<name>[a-e][0-9]?_(?:g_)?[mk]_[kn]|input|weight|output|in|wei|out): dim [0-9]+, "
    r"lengths \{(?P<lengths>[0-9, ]+)\}, strides \{(?P<strides>[0-9, ]+)\}"
)
_COMMAND = re.compile(r"ckProfiler\w*(?:\.exe)? +(?P<op>\w+)(?P<numbers>(?: +-?[0-9]{1,18})+)")
_REFUSAL = re.compile(r"(?P<name>\b(Device|Gemm)\w.*?) does not support this problem")
_COMPLAINT = "Incorrect results"
_ROLES = {"in": "input", "wei": "weight", "out": "output"}


class Tensor(NamedTuple):
    lengths: list[int]
    strides: list[int]


class Trial(NamedTuple):
    line: int
    name: str
    split: int = 1
    ms: str = ""
    gb_s: str = ""
    tflops: str = ""

    def total(self, rate: str) -> float:
        """Multiplies one of its rates by its time. NaN if either is damaged."""
        try:
            return float(rate) * float(self.ms)
        except ValueError:
            return nan


@dataclass
class Run:
    op: str = ""
    """With `arguments`, from the command, where the log echoes it."""
    arguments: list[int] = field(default_factory=list)
    tensors: dict[str, Tensor] = field(default_factory=dict)
    summary: dict[str, str] = field(default_factory=dict)
    """What the `Best Perf` line says of the problem."""
    timed: list[Trial] = field(default_factory=list)
    refused: list[Trial] = field(default_factory=list)
    damaged: list[int] = field(default_factory=list)
    complaints: dict[int, int] = field(default_factory=dict)
    """For the line of each complaint of incorrect results, how many timings came before it."""
    checks_first: bool = False

    @property
    def wrong(self) -> dict[int, int]:
        """Gives the places in `timed` of the wrong results, each with the line that says so."""
        found = {}
        for line, count in self.complaints.items():
            place = count if self.checks_first else count - 1
            if 0 <= place < len(self.timed):
                first, last = sorted((line, self.timed[place].line))
                # A damaged line in between is the kernel that was meant.
                if not any(first < damaged < last for damaged in self.damaged):
                    found[place] = line
        return found

    @property
    def has_begun(self) -> bool:
        return bool(self.timed or self.refused or self.damaged)


def complaint_lines(text: str) -> list[int]:
    lines = text.replace("\u00a0", " ").split("\n")
    return [number for number, line in enumerate(lines, 1) if _COMPLAINT in line]


def runs_in(text: str) -> list[Run]:
    runs = [Run()]
    lines = text.replace("\u00a0", " ").split("\n")  # as pasted from a web page
    for number, line in enumerate(lines, 1):
        run = runs[-1]
        line = line.strip()
        if "Perf" in line:
            is_over = _take_perf(run, number, line, is_last=number == len(lines))
            runs += [Run()] if is_over else []
        elif refusal := _REFUSAL.search(line):
            run.refused.append(Trial(number, refusal["name"]))
        elif _COMPLAINT in line and (run.tensors or run.has_begun):
            run.complaints[number] = len(run.timed)
        elif tensor := _TENSOR.search(line):
            name = _ROLES.get(tensor["name"], tensor["name"].partition("_")[0])
            if run.has_begun or name in run.tensors:
                runs.append(run := Run())
            sizes = (_numbers(tensor[part]) for part in ("lengths", "strides"))
            run.tensors[name] = Tensor(*sizes)
        elif command := _COMMAND.search(line):
            runs.append(Run(command["op"], _numbers(command["numbers"])))
    return [run for run in runs if run.has_begun]


def _take_perf(run: Run, number: int, line: str, *, is_last: bool) -> bool:
    """Takes a line of figures, and tells whether it ends the run."""
    perf = PERF.search(line)
    is_best = "Best Perf" in line
    if is_best:
        run.summary = dict(re.findall(r"(\w+) = +(\w+)", line))
    if is_best and run.has_begun:  # it repeats a candidate
        return True
    # A whole log never ends in a candidate, so this one may have lost its tail.
    if perf is None or not perf["name"] or (is_last and not is_best):
        run.damaged += [number] if re.search(r"Perf( for|:)", line) else []
    else:
        split = [*_numbers(perf["split"] or run.summary.get("KBatch", "")), 1][0]
        run.timed.append(
            Trial(number, perf["name"], split, perf["ms"], perf["gb_s"], perf["tflops"])
        )
        run.checks_first |= perf["tail"] == "KBatch"
    return is_best


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"-?[0-9]{1,18}", text)]
