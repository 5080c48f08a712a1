"""Decides whether a new version may replace the one in service, and which drops to blame if not."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from kernel_pipeline.errors import some_of
from kernel_pipeline.model.encoding import columns_of
from kernel_pipeline.model.evaluation import TOP, Ranking, best_first, chunks, first_pick_efficiency
from kernel_pipeline.model.figures import standard_error
from kernel_pipeline.model.gathering import gather
from kernel_pipeline.model.inputs import Inputs
from kernel_pipeline.model.stored import Judged, Model
from kernel_pipeline.model.training_set import TrainingSet
from kernel_pipeline.store.versions import FedBy, Version
from kernel_pipeline.store.workspace import Workspace

_LEAST_PROBLEMS = 8
_LEAST_COMPANY = 5
_ENOUGH_TO_TRUST = 20
_MEND = "If the compiler or library changed, give the drop its --toolchain"


@dataclass(frozen=True)
class Verdict:
    accepted: bool
    reason: str
    suspects: dict[str, str] = field(default_factory=dict)
    """Drops to quarantine, with the reason for each."""


class Gate:
    def __init__(
        self,
        workspace: Workspace,
        inputs: Inputs,
        data: TrainingSet,
        ranking: Ranking,
        current: Version,
    ) -> None:
        """`ranking` is the new version's out-of-fold opinion of `data`."""
        self._workspace, self._inputs, self._data = workspace, inputs, data
        self._ranking, self._current = ranking, current
        self._limits, self._model = workspace.settings.promotion, Model.load(workspace, current)
        known = {drop.id for drop in current.drops}
        self._old = [drop for drop in inputs.drops if drop.id in known]
        self._new = [drop for drop in inputs.drops if drop.id not in known]

    def judge(self) -> Verdict:
        vouched = self._inputs.service.released
        unproven = [drop for drop in self._new if drop.id not in vouched]
        if self._new and not unproven:
            return Verdict(True, "a person released its new drops")
        if suspects := self._suspects(unproven):
            names = {drop.id: drop.name for drop in unproven}
            return Verdict(
                False, "; ".join(f"{names[d]}: {why}" for d, why in suspects.items()), suspects
            )
        accepted, reason = self._compare()
        return Verdict(accepted, reason, {} if accepted else {drop.id: reason for drop in unproven})

    def _compare(self) -> tuple[bool, str]:
        """Both versions' out-of-fold picks, on the current one's problems, by today's timings."""
        data, number = self._data, self._current.number
        old_picks = Judged.load(self._workspace, self._current).picks
        position = data.problems.index.get_indexer(old_picks.index)
        old_picks, position = old_picks[position >= 0], position[position >= 0]
        rows, starts = best_first(data, self._ranking)
        new = np.full(len(data.problems), np.nan)
        new[data.problem[rows[starts]]] = first_pick_efficiency(data, self._ranking)
        new = new[position]
        if self._new and 2 * np.isnan(new).sum() > len(new) >= _LEAST_PROBLEMS:
            return (
                False,
                (
                    f"{np.isnan(new).sum()} of the {len(new)} problems that version {number} was"
                    " judged on no longer have enough valid timings"
                ),
            )
        # A pick that is retired, or no longer measured, passes to the next one.
        today = np.append(data.find_kernels(self._model.kernels.index), -1)
        old, efficiency = np.full(len(new), np.nan), data.efficiency()
        for place in range(TOP, 0, -1):
            pairs = data.find_pairs(position, today[old_picks[f"pick_{place}"].to_numpy()])
            old = np.where(pairs >= 0, efficiency[pairs], old)
        both = ~np.isnan(old) & ~np.isnan(new)
        if not both.any():
            return True, f"none of the problems that version {number} was judged on can be compared"
        gain = (new - old)[both]
        noise = max(self._limits.least_loss, self._limits.standard_errors * standard_error(gain))
        accepted = bool(gain.mean() >= -noise)
        return (
            accepted,
            (
                f"{'no worse' if accepted else 'worse'} than version {number}:"
                f" {new[both].mean():.1%} against {old[both].mean():.1%} on its {both.sum():,}"
                " problems, by today's timings"
            ),
        )

    def _suspects(self, drops: list[FedBy]) -> dict[str, str]:
        """The comparison trusts today's timings, so each new drop must first earn that trust."""
        inputs, suspects = self._inputs, {}
        replaced = {inputs.drops[place].id for place in self._data.about.quality.replaced_drops}
        drops = [drop for drop in drops if drop.valid_rows and drop.id not in replaced]
        earlier = (
            self._gather(self._old) if drops and any(d.valid_rows for d in self._old) else None
        )
        for drop in drops:
            own = self._gather([drop])
            if not own.works.any():
                continue
            expected, in_range = self._expected(own)
            reason = None
            if earlier and drop.toolchain in {old.toolchain for old in self._old}:
                reason = self._lone_jump(own, earlier, np.where(in_range, expected.cost, np.nan))
            if reason := reason or self._unexplained(own, expected):
                suspects[drop.id] = f"{reason}. {_MEND}"
        return suspects

    def _unexplained(self, own: TrainingSet, expected: Ranking) -> str | None:
        """Timings that are merely new can be learned. Those that no model can follow are noise."""
        usual = self._usual_efficiency()
        known = own.find_kernels(self._model.kernels.index) >= 0
        # More kernels make the choice harder, so the usual figure would not apply.
        if usual is None or known.sum() < 0.8 * len(own.kernels):
            return None
        rows = self._data.rows_of(own)
        scorable = own.scorable(max(2, self._inputs.settings.min_candidates))[own.problem]
        learned = np.where((rows >= 0) & scorable, self._ranking.cost[rows], np.nan)
        rankings = (
            Ranking(learned, self._ranking.excluded[rows]),
            Ranking(
                np.where(np.isnan(learned), np.nan, np.nan_to_num(expected.cost, nan=np.inf)),
                expected.excluded,
            ),
        )
        scores = [first_pick_efficiency(own, ranking) for ranking in rankings]
        if len(scores[0]) < _LEAST_PROBLEMS:
            return None
        best = max(scores, key=np.mean)
        allowed = max(self._limits.unexplained_loss, 2 * (1 - usual))
        if best.mean() + self._limits.standard_errors * standard_error(best) >= usual - allowed:
            return None
        return (
            f"no model, old or new, picks better than {best.mean():.1%} on its {len(best)}"
            f" problems, where {usual:.1%} is usual: its timings look like noise, or contradict the"
            " others"
        )

    def _lone_jump(
        self, own: TrainingSet, earlier: TrainingSet, expected: np.ndarray
    ) -> str | None:
        """A kernel that skips its work is fast, easy to learn, and looks like a success."""
        rows = earlier.rows_of(own)
        recorded = np.where(rows >= 0, np.log(earlier.pairs["latency_ms"].to_numpy()[rows]), np.nan)
        if len(self._old) == len(self._current.drops):  # else the model knows of withdrawn timings
            recorded = np.where(np.isnan(recorded), expected, recorded)
        usable = own.works & np.isfinite(recorded)
        change = pd.Series(np.log(own.pairs["latency_ms"].to_numpy()[usable]) - recorded[usable])
        by_problem = change.groupby(own.problem[usable])
        change -= by_problem.transform("median") * (by_problem.transform("size") >= 3)
        merged = self._data.rows_of(own)[usable]
        wins = (own.efficiency()[usable] == 1) & (merged >= 0)
        wins &= (
            own.pairs["latency_ms"].to_numpy()[usable]
            <= self._data.best_ms()[self._data.problem[merged]]
        )
        table = pd.DataFrame({"change": change, "wins": wins}).groupby(own.kernel[usable])
        kernels = table.agg(
            change=("change", "median"), wins=("wins", "mean"), count=("wins", "size")
        )
        kernels = kernels[kernels["count"] >= _LEAST_COMPANY]
        moved = kernels[kernels["change"].abs() > np.log(self._limits.lone_jump)]
        jumped = moved[(moved["change"] < 0) & (moved["wins"] >= 0.2)]
        if jumped.empty or len(moved) > max(1, len(kernels) // 10):
            return None
        return (
            f"{some_of(own.kernels.index[jumped.index], 3)} became "
            f"{np.exp(-jumped['change'].max()):.1f} times faster while the other kernels held, "
            "as a kernel that computes wrong results does"
        )

    def _expected(self, own: TrainingSet) -> tuple[Ranking, np.ndarray]:
        """What the version in service says of these pairs, and which are within its range."""
        policy, domain, ranking = (
            self._model.policy,
            self._model.scope.domain,
            Ranking.empty(len(own.pairs)),
        )
        features = policy.ranker.features
        table = own.problems.reindex(columns=features.problem_columns).fillna(features.op.defaults)
        fields = columns_of(table, features.text_columns)
        if any(
            (values.dtype == object) != (name in features.text_columns)
            for name, values in fields.items()
        ):
            return ranking, np.zeros(len(own.pairs), bool)
        theirs = np.full(len(own.kernels) + 1, -1)
        theirs[own.find_kernels(self._model.kernels.index)] = np.arange(len(self._model.kernels))
        problems, kernels = features.problems(fields), features.kernels(self._model.kernels)
        for rows in chunks(np.flatnonzero(theirs[own.kernel] >= 0)):
            ranking.set(
                rows,
                policy.assess(
                    problems, kernels, own.problem[rows], theirs[own.kernel[rows]], listed=True
                ),
            )
        trusted = not policy.terms.fixed and self._usual_efficiency() is not None
        return ranking, domain.contains(fields, features.op)[own.problem] & trusted

    def _usual_efficiency(self) -> float | None:
        """The least that the current version's figures promise, if they rest on enough problems."""
        figures = self._current.figures
        enough = figures and figures.problems >= _ENOUGH_TO_TRUST
        return figures.interval[0] if figures and enough and figures.interval else None

    def _gather(self, drops: list[FedBy]) -> TrainingSet:
        inputs = self._inputs
        return gather(self._workspace, inputs.key, inputs.device, drops, inputs.retired)
