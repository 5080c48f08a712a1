"""Fits a small neural network to the logarithm of a kernel's time.

Trees are good at cliffs and poor at smooth trade-offs, and cannot extrapolate; this is the
reverse. It is written out here because its loss compares the kernels of one problem with each
other, which scikit-learn's networks cannot do, and a deep-learning library would outweigh the rest.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from kernel_pipeline.common.cores import can_start_workers, in_worker, on_threads, one_blas_thread
from kernel_pipeline.runtime.predictors.mlp import (
    GATES,
    RAMP_SLOPE,
    Network,
    depth_of,
    scaled_inputs,
    with_steps,
)
from kernel_pipeline.training import soap

_MAX_KERNELS_PER_PROBLEM = 8
# Up to so many timings, tuning takes these small steps. More timings allow more, and larger ones.
_TUNING_ROWS = 300
_TUNING_RATE = 1.2e-3
_TUNING_STEPS = 80
_BOLDEST = 2.75
_SCALING = ("step_columns", "step_thresholds", "low", "high", "mean", "scale")
_MAX_STEP_LEVELS = 8
_FOCUS = 0.3  # a kernel is drawn e times less often for each such step of log time behind
_NOISE = 0.035  # the loss is quadratic for errors below this, and linear above
_LEVEL_WEIGHT = 0.05  # of a problem's absolute time, beside the differences between its kernels
_LEVEL_NOISE = 0.1
_MOST_BYTES_SENT = 100e6
SMALL_TABLE = 4000
"""Up to so many rows, a fit takes less time than sharing it out would."""


@dataclass(frozen=True)
class NetworkShape:
    hidden: tuple[int, ...] = (56, 32)
    gate: str = "ramp"
    """A key of GATES."""

    @property
    def rectified(self) -> bool:
        """Whether it has ReLU and no step inputs, which is cheap to run, but picks less well."""
        return self.gate == "step"


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_rows: int
    decay: float
    """The weight decay. A strong one keeps a network smooth across kernels that it never saw."""
    rotates: bool = False
    """SOAP in place of AdamW."""
    rate: float = 2e-2


def fit_networks(
    features: np.ndarray,
    problem: np.ndarray,
    log_time: np.ndarray,
    target: np.ndarray,
    schedule: Schedule,
    seeds: list[int],
    shape: NetworkShape,
    assumed: np.ndarray | None = None,
) -> list[Network]:
    """Fits one network a seed. Rows are sorted by problem.

    `target` is `log_time` less whatever prior the caller has. `assumed` marks the rows whose time
    was not measured.
    """
    scaling = _scaling(features, has_steps=not shape.rectified)
    centre = target.mean()
    inputs = scaled_inputs(features, scaling)
    target = (target - centre).astype(np.float32)

    # A step is many small calls, so threads would mostly wait for the GIL.
    is_sent = len(inputs) > SMALL_TABLE and inputs.nbytes <= _MOST_BYTES_SENT
    is_sent = is_sent and not shape.rectified and can_start_workers()  # a header's comes alone

    def fit(seed: int) -> Network:
        random = np.random.default_rng(seed)
        batches = _batches(problem, log_time, assumed, schedule, random)
        first = _first_weights(inputs.shape[1], shape.hidden, random)
        work = (first, inputs, target, batches, shape.gate, schedule)
        weights = in_worker(_descend, *work) if is_sent else _descend(*work)
        arrays = scaling | weights | {"offset": weights["offset"] + centre}
        return Network(arrays, shape.gate, is_fixed_point=True)

    with one_blas_thread():
        return list(on_threads(fit, seeds, None if len(inputs) > SMALL_TABLE else 1))


def tune_networks(
    networks: list[Network],
    features: np.ndarray,
    problem: np.ndarray,
    log_time: np.ndarray,
    target: np.ndarray,
) -> list[Network]:
    """Nudges fitted networks toward a few new timings. The arguments are as for `fit_networks`."""
    inputs = scaled_inputs(features, networks[0].arrays)
    boldness = min(max(len(target) / _TUNING_ROWS, 1), _BOLDEST)
    schedule = Schedule(round(_TUNING_STEPS * boldness**2), 256, 0, rate=_TUNING_RATE * boldness)
    tuned = []
    for seed, network in enumerate(networks):
        weights = {name: network.arrays[name] for name in network.arrays if name not in _SCALING}
        output = _forward(weights, inputs, network.gate)[0]
        weights["offset"] = weights["offset"] + np.median(target - output)
        batches = _batches(problem, log_time, None, schedule, np.random.default_rng(seed))
        weights = _descend(
            weights, inputs, target.astype(np.float32), batches, network.gate, schedule
        )
        tuned.append(replace(network, arrays=network.arrays | weights))
    return tuned


def _first_weights(
    inputs: int, hidden: tuple[int, ...], random: np.random.Generator
) -> dict[str, np.ndarray]:
    weights = {
        "output": 0.1 * random.normal(size=hidden[-1]) / np.sqrt(hidden[-1]),
        "direct": np.zeros(inputs),
        "offset": np.zeros(1),
    }
    for layer, sides in enumerate(pairwise((inputs, *hidden))):
        weights[f"weights_{layer}"] = random.normal(size=sides) / np.sqrt(max(sides[0], 1))
        weights[f"bias_{layer}"] = np.zeros(sides[1])
    return weights


def _descend(
    first: dict[str, np.ndarray],
    inputs: np.ndarray,
    target: np.ndarray,
    batches: np.ndarray,
    gate: str,
    schedule: Schedule,
) -> dict[str, np.ndarray]:
    def write_gradient(weights: soap.Arrays, grads: soap.Arrays, rows: np.ndarray) -> None:
        gradient(weights, grads, inputs.take(rows.ravel(), axis=0), target[rows], gate)

    return soap.minimize(
        first, write_gradient, batches, schedule.rate, schedule.decay, rotates=schedule.rotates
    )


def gradient(
    w: dict[str, np.ndarray],
    grads: dict[str, np.ndarray],
    inputs: np.ndarray,
    target: np.ndarray,
    gate: str,
) -> None:
    """Writes the loss's gradient to `grads`. `target` has a row a problem, `inputs` one a cell.

    With `error` the output less the target, and `level` its mean over a problem's kernels:

        loss = mean(hypot(error - level, _NOISE) + _LEVEL_WEIGHT * hypot(level, _LEVEL_NOISE))

    Only the differences between kernels decide a pick. The second term keeps the scale right.
    """
    output, layers, slopes = _forward(w, inputs, gate)
    error = output.reshape(target.shape) - target
    averaging = np.full((target.shape[1], 1), 1 / target.shape[1], error.dtype)
    level = error @ averaging
    error -= level
    d_loss = error / np.hypot(error, _NOISE)
    d_loss += _LEVEL_WEIGHT * level / np.hypot(level, _LEVEL_NOISE) - d_loss @ averaging
    d_loss = d_loss.ravel() / d_loss.size
    ones = np.ones(len(d_loss), d_loss.dtype)
    np.matmul(d_loss, layers[-1], out=grads["output"])
    np.matmul(d_loss, inputs, out=grads["direct"])
    grads["offset"][:] = d_loss @ ones
    d_hidden = d_loss[:, None] * w["output"]
    for layer in reversed(range(len(slopes))):
        d_hidden *= slopes[layer]
        np.matmul(layers[layer].T, d_hidden, out=grads[f"weights_{layer}"])
        np.matmul(ones, d_hidden, out=grads[f"bias_{layer}"])
        if layer:
            d_hidden = d_hidden @ w[f"weights_{layer}"].T


def _forward(
    w: dict[str, np.ndarray], inputs: np.ndarray, gate: str
) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]:
    """Returns the output, each layer's values from the inputs on, and the hidden layers' slopes."""
    layers = [inputs]
    slopes = []
    for layer in range(depth_of(w)):
        summed = layers[-1] @ w[f"weights_{layer}"]
        summed += w[f"bias_{layer}"]
        opened = GATES[gate](summed)
        slopes.append(_slope(gate, summed, opened))
        summed *= opened
        layers.append(summed)
    return layers[-1] @ w["output"] + inputs @ w["direct"] + w["offset"], layers, slopes


def _slope(gate: str, summed: np.ndarray, opened: np.ndarray) -> np.ndarray:
    """Returns the derivative of a sum times its gate."""
    if gate == "step":
        return opened
    if gate == "sigmoid":
        return opened * (1 + summed * (1 - opened))
    slope = summed * RAMP_SLOPE
    slope *= np.abs(slope) < 0.5
    slope += opened
    return slope


def _batches(
    problem: np.ndarray,
    log_time: np.ndarray,
    assumed: np.ndarray | None,
    schedule: Schedule,
    random: np.random.Generator,
) -> np.ndarray:
    """Draws row numbers by step, problem and kernel. Fast kernels, which decide a pick, lead."""
    starts = np.flatnonzero(np.diff(problem, prepend=-1))
    counts = np.diff(starts, append=len(problem))
    behind = log_time - np.repeat(np.minimum.reduceat(log_time, starts), counts)
    share = np.exp(-behind / _FOCUS) + 0.03
    if assumed is not None:  # they far outnumber the timings, and get half of the draws at most
        assumed_total, measured_total = (
            np.bincount(problem, share * mask)[problem] for mask in (assumed, ~assumed)
        )
        share[assumed] *= np.minimum(1, measured_total[assumed] / assumed_total[assumed])
    ends = np.cumsum(share)
    edges = np.append(0, ends)[np.append(starts, len(problem))]
    appeal = np.minimum(counts, _MAX_KERNELS_PER_PROBLEM)
    width = max(2, round(np.average(appeal, weights=appeal)))
    size = (schedule.steps, schedule.batch_rows // width, 1)
    drawn = random.choice(len(starts), size, p=appeal / appeal.sum())
    along = (np.arange(width) + random.random(drawn.shape)) / width
    rows = np.searchsorted(ends, edges[drawn] + along * np.diff(edges)[drawn])
    return np.clip(rows, starts[drawn], (starts + counts - 1)[drawn])


def _scaling(features: np.ndarray, *, has_steps: bool) -> dict[str, np.ndarray]:
    """Chooses how to standardize the features.

    One with few values also enters as steps: 64 rows a tile is more than twice 32.
    """
    columns = []
    thresholds = []
    for column, values in enumerate(features.T if has_steps else ()):
        levels = np.unique(values[np.isfinite(values)])
        cuts = (levels[1:] + levels[:-1]) / 2 if 2 < len(levels) <= _MAX_STEP_LEVELS else []
        columns += [column] * len(cuts)
        thresholds += list(cuts)
    scaling = {
        "step_columns": np.array(columns, int),
        "step_thresholds": np.array(thresholds, np.float32),
    }
    known = (values[np.isfinite(values)] for values in with_steps(features, scaling).T)
    facts = [(v.min(), v.max(), v.mean(), v.std()) if len(v) else (0, 0, 0, 0) for v in known]
    low, high, mean, spread = np.array(facts, np.float32).T.copy()
    # A rare flag has a small spread, and would otherwise swamp the other inputs.
    scale = (high > low) / np.maximum(np.maximum(spread, (high - low) / 10), 1e-6)
    return scaling | {"low": low, "high": high, "mean": mean, "scale": scale}
