"""One version of a model, in each of its exported forms."""

import json
from dataclasses import dataclass, field
from functools import cached_property

from kernel_pipeline.export.cover import Table
from kernel_pipeline.export.distilling import distil
from kernel_pipeline.export.header import header_text
from kernel_pipeline.export.student import Student
from kernel_pipeline.kernels.sets.declarations import declare, identifier
from kernel_pipeline.kernels.sets.listed import listed_set
from kernel_pipeline.model.candidates import Candidates
from kernel_pipeline.model.gathering import gather
from kernel_pipeline.model.selector import Selector
from kernel_pipeline.model.stored import Judged
from kernel_pipeline.settings import TrainingSettings
from kernel_pipeline.store.published import CurvePoint
from kernel_pipeline.store.retired import retired_kernels
from kernel_pipeline.store.workspace import Workspace

USUAL_SHARE = 0.95
USUAL_NAMESPACE = "kernel_selector"


@dataclass(frozen=True)
class Choice:
    names: list[str]
    curve: list[CurvePoint]
    problems: int
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Exporter:
    workspace: Workspace
    selector: Selector
    candidates: Candidates

    @cached_property
    def student(self) -> Student:
        problems = Judged.load(self.workspace, self.selector.record).problems
        return distil(self.selector, self.selector.read_problems(problems), self.candidates)

    def header(self, namespace: str = USUAL_NAMESPACE) -> str:
        return header_text(self.student, self.selector.record, namespace)

    def choose(self, count: int | None = None, share: float = USUAL_SHARE) -> Choice:
        """The best `count` kernels, or else the fewest that keep every problem within `share`."""
        features, record = self.selector.features, self.selector.record
        data = gather(
            self.workspace,
            features.key,
            features.device,
            record.drops,
            retired_kernels(self.workspace),
        )
        table = Table.of(
            data, self.candidates.names, TrainingSettings.model_construct(**record.settings)
        )
        names, missed = (table.best(count), 0) if count else table.fewest(share)
        warnings = [
            f"no candidate comes within {share:.0%} of the oracle on {missed:,} problems"
        ] * bool(missed)
        return Choice(names, table.curve(len(names)), len(table.folds), warnings)

    def kernel_set(self, choice: Choice) -> str:
        record = self.selector.record
        content = {"kernel_set_name": self._title, "_model": record.key, "_version": record.number}
        return (
            json.dumps(content | {"gpu_targets": self._targets, "kernels": choice.names}, indent=1)
            + "\n"
        )

    def declarations(self, choice: Choice) -> tuple[str, list[str]]:
        declared = declare(listed_set(self._title, self._targets, choice.names))
        return declared.text, declared.losses

    @property
    def _title(self) -> str:
        return identifier(self.selector.key)

    @property
    def _targets(self) -> list[str]:
        return [self.selector.features.device.arch]
