"""Finds each kernel's own error in what CK printed while it built many at once."""

import re
from collections.abc import Sequence

_FAILURE = re.compile(r"\s*FAIL\b")
_COMPLAINT = re.compile(r"^ *((?:error|fail).*)", re.IGNORECASE | re.MULTILINE)
_PROGRESS = re.compile(r"\s*OK\b|\[[\w-]+-bridge\]|(Generating|Compiling) [0-9]+ ")
_REFUSED = re.compile(r"FAIL \[([0-9]+)\] config ")
_NOT_GENERATED = re.compile(r"FAIL \[([0-9]+)\] codegen:")
_GENERATING = re.compile(r"^Generating ([0-9]+) ", re.MULTILINE)
_LONGEST = 300


def own_reports(log: str, names: Sequence[str]) -> dict[str, str]:
    """Gives the report of each failed kernel. `names` are CK's own, in the order that it got them.

    A report that cannot be tied to one kernel is given to none.
    """
    reports = _reports(log)
    refused = {int(found[1]) for report in reports if (found := _REFUSED.match(report))}
    # A convolution's generator counts only the distinct kernels that passed the first check.
    generated = list(dict.fromkeys(n for index, n in enumerate(names) if index not in refused))
    if (count := _GENERATING.search(log)) and int(count[1]) != len(generated):
        generated = []
    own: dict[str, str] = {}
    # Other revisions may word a failure otherwise, so any complaint that names a kernel counts too.
    for report in (*reports, *_COMPLAINT.findall(log)):
        if found := _REFUSED.match(report):
            owners = names[int(found[1]) :]
        elif found := _NOT_GENERATED.match(report):
            owners = generated[int(found[1]) :]
        else:
            words = set(re.findall(r"\w+", report.partition("\n")[0]))
            owners = [name for name in names if name in words]
        if owners:
            own.setdefault(owners[0], report)
    return own


def reason(report: str) -> str:
    """Gives a report's first error, or else its start, in one line."""
    lines = report.splitlines()
    error = next((line for line in lines if "error:" in line.lower()), " ".join(lines))
    # Folders and the kernel's name would leave no room for the message.
    short = re.sub(r"(?<!\S)/\S*/|^FAIL (\w+ )?\[[0-9]+\] \w{20,}:|^FAIL \w{20,}", "", error)
    return " ".join(short.split())[:_LONGEST]


def _reports(log: str) -> list[str]:
    """Gives each line that tells of a failure, with the lines under it."""
    reports: list[list[str]] = []
    is_open = False
    for line in log.splitlines():
        if _FAILURE.match(line):
            reports.append([])
            is_open = True
        elif _PROGRESS.match(line):
            is_open = False
        if is_open:
            reports[-1].append(line.strip())
    return ["\n".join(lines) for lines in reports]
