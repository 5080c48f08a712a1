"""What a search found, and the words in which it says so."""

from dataclasses import dataclass

from kernel_pipeline.common.text import milliseconds, percent
from kernel_pipeline.runtime.errors import some_of
from kernel_pipeline.runtime.plurals import counted, out_of
from kernel_pipeline.timings.sidecar import SearchCurve

_LATE_SHARE = 1 / 3
_WORTHWHILE_GAIN = 0.01
_FEW_BUILDS = 30


@dataclass(frozen=True)
class Winner:
    problem: str
    kernel: str
    ms: float
    before_ms: float | None
    """The time of the best kernel that the workspace knew, if it knew one."""
    is_retimed: bool
    is_checked: bool


@dataclass(frozen=True)
class SearchSummary:
    winners: list[Winner]
    untimed: int
    """How many problems the search did not reach."""
    failing: list[str]
    """The problems on which no kernel that was tried ran and was right."""
    builds: int
    tried: int
    """The kernels of the space that this or any earlier sweep has tried."""
    space: int
    curve: SearchCurve | None

    def rows(self) -> list[dict[str, str]]:
        has_earlier = any(winner.before_ms for winner in self.winners)
        rows = []
        for winner in self.winners:
            row = {"problem": winner.problem, "fastest kernel": winner.kernel}
            row["time"] = milliseconds(winner.ms)
            if has_earlier:
                row["gain"] = f"{winner.before_ms / winner.ms:.2f}×" if winner.before_ms else "new"
            row["timed"] = "again" if winner.is_retimed else "once"
            row["output"] = "checked" if winner.is_checked else "NOT checked"
            rows.append(row)
        return rows

    def remarks(self) -> list[str]:
        remarks = []
        if self.untimed:
            total = self.untimed + len(self.failing) + len(self.winners)
            remarks.append(f"{out_of(self.untimed, total, 'problem', 'has')} no timing yet")
        if self.failing:
            remarks.append(f"every kernel that was tried failed on {some_of(self.failing)}")
        built = f"{counted(self.builds, 'configuration', 'was')} built"
        tried = f"{self.tried:,} of the space's {self.space:,} have been tried"
        return [*remarks, f"{built}, and {tried}. {self._outlook()}"]

    def _outlook(self) -> str:
        if self.tried >= self.space:
            return "Nothing is left to build"
        if self.untimed or self.failing or self.curve is None or self.tried < _FEW_BUILDS:
            return "That is too little to go by: more search should pay"
        early = (1 - _LATE_SHARE) * self.builds
        points = list(zip(self.curve.builds, self.curve.ms, strict=True))
        before = min((ms for builds, ms in points if builds <= early), default=None)
        if before is None:
            return "Some problems were reached late: more search should pay"
        gain = before / self.curve.ms[-1] - 1
        verdict = "may pay" if gain >= _WORTHWHILE_GAIN else "is unlikely to pay much"
        return f"The last third of the builds gained {percent(gain)}: more search {verdict}"
