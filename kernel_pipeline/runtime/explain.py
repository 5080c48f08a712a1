"""Explains why one kernel is ranked above another, in a kernel engineer's terms."""

from collections.abc import Container

import numpy as np

from .candidates import Candidates
from .columns import Columns
from .features import Pairs
from .geometry import Geometry
from .model import Model
from .names import distinct_parameters
from .values import value_text

_TOO_CLOSE = 0.01


def explanations(
    model: Model,
    fields: Columns,
    candidates: Candidates,
    ranked: Columns,
    measured: Container[int] = (),
    error: float | None = None,
) -> list[str]:
    """Explains, for each row from `rank_fields`, why it beat the next one of its problem.

    `measured` has the problems whose first pick is a measured winner. `error` is the typical
    relative error of the predicted times, or None if no held-out timings have shown it.
    """
    problems = model.features.problems(fields)
    problem, kernel, ms = (list(ranked[name]) for name in ("problem", "kernel", "predicted_ms"))
    texts = []
    for row, rank in enumerate(ranked["rank"]):
        if problem[row + 1 : row + 2] != [problem[row]]:
            only = "No other candidate can run this problem."
            texts.append(only if rank == 1 else "No further candidate can run it.")
            continue
        k = np.array([candidates.position_of[name] for name in kernel[row : row + 2]])
        if rank == 1 and problem[row] in measured:
            why = f"Measured fastest on this very problem. The model would pick {kernel[row + 1]}."
            texts.append(f"{why} {_differences(candidates, k)}")
            continue
        both = Pairs(model.features, problems, candidates.block, np.full(2, problem[row]), k)
        gain = ms[row + 1] / ms[row] - 1
        claim = _claim(kernel[row + 1], gain, error, ranked["in_range"][row])
        sentences = [claim, model.predictor.remark]
        tiling = model.features.tiling
        if (geometry := both.geometry()) and not (tiling and tiling.is_inferred):
            sentences += _trade_offs(geometry)
        sentences.append(_differences(candidates, k))
        texts.append(" ".join(filter(None, sentences)))
    return texts


def _claim(other: str, gain: float, error: float | None, in_range: bool) -> str:
    """Words a predicted lead, with its size only where the data can show that."""
    if error is None:
        return f"Ranked above {other}, but the data cannot show by how much."
    if not in_range:
        return f"Ranked above {other}, but outside the trained range no margin is known."
    if gain < -max(error, _TOO_CLOSE):
        return (
            f"Ranked above {other}, which is predicted faster, but less reliable on such problems."
        )
    if gain < max(error, _TOO_CLOSE):
        return f"Predicted about as fast as {other}, within the model's error."
    return f"Predicted {gain:.0%} faster than {other}."


def _trade_offs(geometry: Geometry) -> list[str]:
    """Lists each measure of the two kernels under the side that it favours."""
    reuse = geometry.step_flops / geometry.step_bytes
    measures = [
        ("tile waste", 1 - np.prod(geometry.useful, axis=0), "{:.0%}", -1),
        (
            f"last round's fill of {geometry.device.num_cus} CUs",
            geometry.per_cu - geometry.rounds + 1,
            "{:.0%}",
            1,
        ),
        ("rounds of workgroups", geometry.rounds, "{:,.0f}", -1),
        ("shared memory", geometry.shared_bytes / 1024, "{:.0f} KiB", -1),
        ("workgroups that fit on a CU", geometry.resident, "{:.0f}", 1),
        ("FLOPs for each byte loaded", reuse, "{:.0f}", 1),
        ("steps over K", geometry.steps, "{:,.0f}", -1),
    ]
    sides: dict[str, list[str]] = {"For it": [], "Against it": [], "Equal": []}
    for label, (first, second), form, better in measures:
        if form.format(first) != form.format(second):
            sides["For it" if better * (first - second) > 0 else "Against it"].append(
                f"{label} {form.format(first)} against {form.format(second)}"
            )
        elif label.startswith(("tile", "last", "shared")):
            sides["Equal"].append(f"{label} {form.format(first)}")
    return [f"{side}: {'; '.join(points)}." for side, points in sides.items() if points]


def _differences(candidates: Candidates, k: np.ndarray) -> str:
    parameters = candidates.block.parameters
    differences = []
    for name in distinct_parameters(parameters):
        first, second = map(value_text, parameters[name][k])
        if first != second:
            differences.append(f"{name} {first} against {second}")
    if not differences:
        return "No parameter tells them apart: the order comes from timings of similar problems."
    return f"They differ in {', '.join(differences)}."
