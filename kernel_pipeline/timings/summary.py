"""What a file holds, in figures that a person can check against what they expect."""

from pydantic import BaseModel

from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.timings.sidecar import Absent


class BestKernel(BaseModel, defer_build=True):
    problem: str
    kernel: str
    latency_ms: float | None
    tflops: float | None
    kind: str = ""
    """The problem's direction, type and so on, where the file has several."""


class Summary(BaseModel, defer_build=True):
    format: str
    rows: int
    valid_rows: int
    unreadable_rows: int
    problems: int
    kernels: int
    ranges: dict[str, tuple[float, float]]
    pipelines: dict[str, int]
    pad_flags: dict[str, int]
    pad_fixup_rows: int
    failures: dict[str, int]
    unreadable_examples: list[str]
    best: list[BestKernel]
    warnings: list[str]
    kinds: dict[str, int] = {}
    """The problems of each direction, type and so on, where the file has several."""
    absent: Absent | None = None

    def lines(self, *, brief: bool = False) -> list[str]:
        """Returns the summary as plain text, less the warnings. `brief` keeps what may surprise."""
        ranges = (
            f"{name} {low:g}" if low == high else f"{name} {low:.10g}–{high:.10g}"
            for name, (low, high) in self.ranges.items()
        )
        lines = [
            f"{self.format}: {counted(self.rows, 'row')}, {self.valid_rows:,} valid, "
            f"{counted(self.problems, 'problem')}, {counted(self.kernels, 'kernel')}",
            f"dimensions: {', '.join(ranges)}",
        ]
        for title, counts in (
            ("problems by model", self.kinds),
            ("pipelines", self.pipelines),
            ("pad flags m/n/k", self.pad_flags),
        ):
            if counts:
                lines.append(f"{title}: " + ", ".join(f"{k} {v:,}" for k, v in counts.items()))
        if brief:
            del lines[1:]
        if self.absent == "slow":
            lines.append("each problem's best few: a kernel with no row is slower (absent: slow)")
        if self.pad_fixup_rows:
            changed = f"{counted(self.pad_fixup_rows, 'row')} of mem kernels"
            lines.append(f"pad fix-up: set pad_m/n/k in {changed}")
        lines += [f"not valid: {count:,} × {cause}" for cause, count in self.failures.items()]
        lines += [f"  {example}" for example in self.unreadable_examples]
        for best in () if brief else self.best:
            speed = f"{best.tflops:.4g} TFLOPS" if best.tflops else f"{best.latency_ms:.4g} ms"
            problem = f"{best.kind} {best.problem}".lstrip()
            lines.append(f"best for {problem}: {best.kernel} ({speed})")
        return lines
