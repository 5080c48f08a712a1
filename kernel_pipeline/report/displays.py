"""How Python's objects print: a few sentences and short tables, as text and for a notebook."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

import numpy as np
import pandas as pd

from kernel_pipeline.common.text import for_terminal, milliseconds
from kernel_pipeline.report import changes, tables
from kernel_pipeline.report.tables import Row
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.timings.comparing.record import Changes
from kernel_pipeline.training.evaluation_record import EvaluationRecord
from kernel_pipeline.workspace.snapshot import HeldOutPicks
from kernel_pipeline.workspace.version import Version

_MOST_MODELS = 10


class Display(NamedTuple):
    parts: Sequence[str | Sequence[Row] | None]
    """Sentences and tables. An empty one is left out."""

    def text(self) -> str:
        texts = (
            part if isinstance(part, str) else pd.DataFrame(part).to_string(index=False)
            for part in filter(None, self.parts)
        )
        return for_terminal("\n".join(texts))

    def html(self) -> str:
        return "\n".join(
            f"<p>{escape(part)}</p>"
            if isinstance(part, str)
            else pd.DataFrame(part).to_html(index=False)
            for part in filter(None, self.parts)
        )


def of_version(version: Version) -> Display:
    number = f", version {version.number}" if version.number else ""
    sizes = f"{counted(version.kernels, 'kernel')}, {counted(version.problems, 'problem')}"
    rows = [
        {"held out": row["method"]}
        | {name: row[name] for name in ("mean", "P10", "worst", "hit rate")}
        for row in tables.method_rows(version)
    ]
    return Display(
        [
            f"{version.key}{number}: {sizes}",
            rows,
            *tables.cautions(version, shortlist=False)[-1:],
            version.caveat() if version.figures and not version.winners_only else None,
        ]
    )


def of_evaluation(evaluation: EvaluationRecord) -> Display:
    problems, oracle = counted(evaluation.problems, "problem"), milliseconds(evaluation.oracle_ms)
    savings = ((result.name, tables.time_saved(result)) for result in evaluation.results)
    seen = evaluation.in_training
    return Display(
        [
            f"{evaluation.model}: {problems}, on which the oracle takes {oracle}",
            tables.result_rows(evaluation, evaluation.partial),
            tables.model_result_rows(evaluation),
            *(f"{name} {saving}." for name, saving in savings if saving),
            f"{counted(seen, 'problem', 'was')} in the training data." if seen else None,
            *tables.caveats(evaluation),
        ]
    )


def of_changes(found: Changes) -> Display:
    parts: list[str | Sequence[Row]] = []
    models = sorted(found.models, key=lambda model: model.key not in found.over_limit)
    for model in models[:_MOST_MODELS]:
        section = changes.section_of(model)
        parts.append(f"{model.key}: {' '.join(section.sentences)}")
        parts += [part for title, rows in section.tables for part in (f"{title}:", rows)]
    if len(models) > _MOST_MODELS:
        parts.append(f"And {counted(len(models) - _MOST_MODELS, 'more model')}.")
    return Display([*parts, *changes.closing_lines(found)])


def held_out_table(held_out: HeldOutPicks) -> pd.DataFrame:
    """Lists each scored problem, the worst pick first. A pick that was not timed has no figures."""
    picks = held_out.out_of_fold.picks
    columns = ["pick", "pick_ms", "oracle", "oracle_ms", "efficiency"]
    problems = held_out.out_of_fold.problems.loc[picks.index]
    problems = problems.rename(columns={name: f"{name} (field)" for name in columns})
    if picks.empty:
        return problems.reindex(columns=[*problems, *columns]).reset_index(drop=True)
    names = np.array([*held_out.model.kernels.names, None], object)
    table = problems.assign(
        pick=names[np.maximum(picks["pick_1"], -1)],
        pick_ms=picks["pick_ms"],
        oracle=names[picks["oracle"]],
        oracle_ms=picks["oracle_ms"],
        efficiency=picks["best_of_1"],
    )
    return table.sort_values("efficiency", kind="stable", ignore_index=True)
