"""Says why one kernel is ranked above another, in a kernel engineer's terms."""

import numpy as np
import pandas as pd

from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.encoding import Columns
from kernel_pipeline.runtime.families.ck_conv import CK_ALIASES
from kernel_pipeline.runtime.geometry import Geometry
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.runtime.values import value_text

_TOO_CLOSE = 0.01


def explanations(
    selector: Selector, fields: Columns, candidates: Candidates, ranked: pd.DataFrame
) -> list[str]:
    """For each row of `ranked`, why it beat the next one of its problem."""
    problems, place = (
        selector.features.problems(fields),
        dict(zip(candidates.names, candidates.positions, strict=True)),
    )
    rows, texts = list(ranked.itertuples()), []
    for row, after in zip(rows, [*rows[1:], None], strict=False):
        if after is None or after.problem != row.problem:
            texts.append(
                "No other candidate can run this problem."
                if row.rank == 1
                else "No further candidate can run it."
            )
            continue
        k, gain = (
            np.array([place[row.kernel], place[after.kernel]]),
            after.predicted_ms / row.predicted_ms - 1,
        )
        g = selector.features.geometry(problems, candidates.block, np.full(2, row.problem), k)
        margin = "about as fast as" if gain < _TOO_CLOSE else f"{gain:.0%} faster than"
        text = f"Predicted {margin} {after.kernel}. "
        if selector.record.serves_fixed_ranking:
            text += "One fixed ranking is served, and it is faster on average. "
        texts.append(
            text + " ".join([*(_trade_offs(g) if g else []), *_differences(candidates, k)])
        )
    return texts


def _trade_offs(g: Geometry) -> list[str]:
    """Each measure as (this kernel, the other), under the side that it favours."""
    measures = [
        ("tile waste", 1 - np.prod(g.useful, axis=0), "{:.0%}", -1),
        (f"last round's fill of {g.device.num_cus} CUs", g.per_cu - g.rounds + 1, "{:.0%}", 1),
        ("rounds of workgroups", g.rounds, "{:,.0f}", -1),
        ("shared memory", g.shared_bytes / 1024, "{:.0f} KiB", -1),
        ("workgroups that fit on a CU", g.resident, "{:.0f}", 1),
        (
            "FLOPs for each byte loaded",
            2 * g.tile.m * g.tile.n * g.tile.k / g.step_bytes,
            "{:.0f}",
            1,
        ),
        ("steps over K", g.steps, "{:,.0f}", -1),
    ]
    sides: dict[str, list[str]] = {"For it": [], "Against it": [], "Equal": []}
    for label, (own, other), form, better in measures:
        if form.format(own) != form.format(other):
            sides["For it" if better * (own - other) > 0 else "Against it"].append(
                f"{label} {form.format(own)} against {form.format(other)}"
            )
        elif label.startswith(("tile", "last", "shared")):
            sides["Equal"].append(f"{label} {form.format(own)}")
    return [f"{side}: {'; '.join(found)}." for side, found in sides.items() if found]


def _differences(candidates: Candidates, k: np.ndarray) -> list[str]:
    parameters = candidates.block.parameters
    repeats = CK_ALIASES if "ndim_spatial" in parameters else ()
    pairs = {
        name: [value_text(value) for value in values[k]]
        for name, values in parameters.items()
        if name not in repeats and f"built_{name}" not in parameters
    }
    found = [
        f"{name} {own} against {other}" for name, (own, other) in pairs.items() if own != other
    ]
    return [
        f"They differ in {', '.join(found)}."
        if found
        else "No parameter tells them apart: the order comes from timings of similar problems."
    ]
