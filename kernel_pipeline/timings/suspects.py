"""Keeps the timings of kernels that cannot be trusted out of training, and out of the oracle."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from kernel_pipeline.runtime.errors import some_of
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline.runtime.sources import AUTOTUNE_FAMILY
from kernel_pipeline.runtime.suspects import Suspects, barred_pairs
from kernel_pipeline.timings.frames import columns_of, kernel_table
from kernel_pipeline.timings.leads import unchecked_leads
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.timings.wrong_results import suspects_by_results


def find_suspects(data: TrainingSet, lone_jump: float, vouched: Collection[str] = ()) -> Suspects:
    """Finds the suspects. `vouched` has the identities of the kernels that a person released."""
    suspects = suspects_by_results(data)
    # `triton.autotune` launches its fastest with no check. To withhold that one would be slower.
    if data.about.key.family == AUTOTUNE_FAMILY:
        return suspects
    while True:  # one false lead may hide another
        leads = unchecked_leads(without_suspects(data, suspects), lone_jump)
        if not (leads := [name for name in leads if parse_name(name).identity not in vouched]):
            return suspects
        suspects |= Suspects({name: [] for name in leads}, unchecked_leads=leads)


def without_suspects(data: TrainingSet, suspects: Suspects) -> TrainingSet:
    """Turns each pair that may not be proposed on a new problem into a failure.

    Where its output was checked, `checked_ms` keeps its time, since it may win that very problem.
    """
    if not suspects:
        return data
    groups = suspects.groups(kernel_table(data.kernels))
    barred = barred_pairs(groups, columns_of(data.problems), data.problem, data.kernel)
    pairs = data.pairs.copy()
    pairs["checked_ms"] = pairs["latency_ms"].where(barred & pairs["checked"], np.inf)
    pairs.loc[barred, ["latency_ms", "label_ms"]] = np.inf
    lost = len(np.unique(data.problem[barred & (data.efficiency() == 1)]))
    quality = data.about.quality.model_copy(update={"barred_oracles": lost})
    about = data.about.model_copy(update={"suspects": suspects, "quality": quality})
    return replace(data, pairs=pairs, about=about)


def remarks_on(suspects: Suspects) -> list[str]:
    """Says which kernels wrong results have restricted, and to what."""
    groups: dict[str, list[str]] = {}
    for name, conditions in suspects.safe_where.items():
        if name not in suspects.unchecked_leads:
            groups.setdefault(" and ".join(conditions), []).append(name)
    return [
        f"after wrong results, {some_of(names, 3)} may be proposed only where the output was"
        f" checked and right{f', or where {rule}' if rule else ''}"
        for rule, names in list(groups.items())[:5]
    ]


def leads_in_words(suspects: Suspects, way_out: str) -> str:
    return (
        f"not proposed: {some_of(suspects.unchecked_leads, 3)}, far ahead of all similar kernels,"
        f" as one that skips its work is. If the output is right, {way_out}"
    )
