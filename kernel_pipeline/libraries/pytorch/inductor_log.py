"""Finds the AUTOTUNE reports in a program's log, and which lines belong to which.

A report is a title, the operands' strides and types, the fastest choices, and a closing line.
Each line is written on its own, so the reports of several processes may be shuffled together.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

MARK = b"AUTOTUNE "
TITLE = re.compile(r"AUTOTUNE (?P<op>\w+)\((?P<sizes>[^()]*)\)")
# By a letter for each kind of line, so that a report's order is a pattern too.
_KINDS = {
    "T": TITLE,
    "S": re.compile(r"strides: (?P<text>\[.*\])$"),
    "D": re.compile(r"dtypes: (?P<text>torch\.[\w., ]+)$"),
    "C": re.compile(
        r"(?<![\w.])(?P<name>[\w.]+) +(?P<ms>[0-9]+\.[0-9]{4}|inf) ms +"
        r"(?:(?P<share>[0-9]+\.[0-9]|nan)%|<DIVIDED BY ZERO ERROR>) *(?P<description>.*)"
    ),
    "E": re.compile(r"Process AUTOTUNE (benchmarking )?takes"),
    "?": re.compile(r"  triton_\w+_[0-9]+ [0-9]"),  # a choice that is damaged
}
_WORDS = ("AUTOTUNE", " ms ", "strides: ", "dtypes: ", "  triton_")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# How torchrun, Ray and vLLM, mpirun, and srun or Docker Compose label a process's lines.
_PROCESS = re.compile(
    r"(?i)(?:rank|default|pid|ip)[ =:_]?[0-9][0-9.]*|\[[0-9, ]+\]|^ *[0-9]+: |^[\w.-]+ +\| "
)
_HALF_STEP_MS = 0.00005
_HALF_STEP_SHARE = 0.0005


class Line(NamedTuple):
    number: int
    kind: str
    match: re.Match[str]


class Report(list[Line]):
    """The lines of one report, or of several that overlap."""

    def of_kind(self, kind: str) -> list[re.Match[str]]:
        return [line.match for line in self if line.kind == kind]

    @property
    def is_clear(self) -> bool:
        """Whether every time in it is certainly of the problem that its first lines give."""
        order = "".join(line.kind for line in self)
        if (count := order.count("T")) < 2:
            return bool(re.fullmatch("TS?D?C+E?", order)) and _is_one_ranking(self.of_kind("C"))
        # Ranks often tune the same problem at once, and then it is no matter whose a line is.
        return (
            bool(re.fullmatch("T[TSDCE]*CE+", order))
            and order.count("E") == count
            and all(order.count(kind) in (0, count) for kind in "SD")
            and all(len({match[0] for match in self.of_kind(kind)}) <= 1 for kind in "TSD")
        )


def reports_in(lines: Iterable[tuple[int, str]]) -> list[Report]:
    processes: dict[tuple[str, ...], _Process] = defaultdict(_Process)
    for number, text in lines:
        if any(word in text for word in _WORDS) and (line := _classify(number, text)):
            prefix = line.match.string[: line.match.start()]
            processes[tuple(_PROCESS.findall(prefix))].take(line)
    reports = (report for process in processes.values() for report in process.reports)
    return sorted(reports, key=lambda report: report[0].number)


def _classify(number: int, text: str) -> Line | None:
    plain = _COLOUR.sub("", text).rstrip()
    for kind, pattern in _KINDS.items():
        if match := pattern.search(plain):
            is_cut_off = kind == "C" and match["description"] and not text.endswith("\n")
            return Line(number, "?" if is_cut_off else kind, match)
    return None


class _Process:
    """The lines with one label. Processes with no label all count as one."""

    def __init__(self) -> None:
        self.reports: list[Report] = []
        self._open: list[int] = []

    def take(self, line: Line) -> None:
        reports = self.reports
        if line.kind == "T":
            # The lines that follow may be those of an earlier title that has no choices yet.
            is_waiting = bool(self._open) and not reports[-1].of_kind("C")
            if not is_waiting:
                reports.append(Report())
            self._open.append(len(reports) - 1)
        elif not reports:
            reports.append(Report())
        reports[-1].append(line)
        if line.kind == "E" and self._open:
            # It closes an earlier report than the last only if that ran on through those between.
            first = self._open.pop()
            reports[first:] = [Report(line for report in reports[first:] for line in report)]


def _is_one_ranking(choices: list[re.Match[str]]) -> bool:
    """Whether the times rise, and each share is the first time over that choice's own."""
    times = [float(choice["ms"]) for choice in choices]
    for ms, choice in zip(times, choices, strict=True):
        if _HALF_STEP_MS < ms < float("inf"):
            least = (times[0] - _HALF_STEP_MS) / (ms + _HALF_STEP_MS) - _HALF_STEP_SHARE
            most = (times[0] + _HALF_STEP_MS) / (ms - _HALF_STEP_MS) + _HALF_STEP_SHARE
            if not least <= float(choice["share"] or "nan") / 100 <= most:
                return False
    return all(earlier <= later for earlier, later in pairwise(times))
