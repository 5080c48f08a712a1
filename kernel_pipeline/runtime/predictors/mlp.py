"""Runs the small networks that predict a kernel's log time."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..columns import distinct
from ..features import FeatureNames, Joint, Pairs
from ..kernels import KernelBlock

# Up to this many multiplications, OpenBLAS keeps a product on the caller's thread.
_SERIAL_PRODUCT = 2**18
_SERIAL_SUM = 2**13  # the same, for a product with one column
_ROWS_IN_CACHE = 256
RAMP_SLOPE = 0.25


def sigmoid(values: np.ndarray) -> np.ndarray:
    result = np.tanh(values * 0.5)
    result += 1
    result *= 0.5
    return result


def ramp(values: np.ndarray) -> np.ndarray:
    """Rises in a straight line from 0 to 1. It is near the sigmoid, and far cheaper."""
    result = values * RAMP_SLOPE
    result += 0.5
    return result.clip(0, 1, out=result)


GATES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "sigmoid": sigmoid,
    "ramp": ramp,
    "step": lambda values: values > 0,
}
"""A hidden unit outputs its sum times a gate of that sum: SiLU, a hard swish, or ReLU."""


@dataclass(frozen=True)
class Network:
    arrays: dict[str, np.ndarray]
    gate: str = "sigmoid"
    """A key of GATES. A stored network that names none has the default."""


class _Part:
    """The first layer, for some neighbouring features alone.

    Its columns are all the networks' units, and last what goes straight to the output.
    """

    def __init__(
        self, shared: dict[str, np.ndarray], weights: np.ndarray, first: int, end: int
    ) -> None:
        stepped = shared["step_columns"]
        steps = np.flatnonzero((stepped >= first) & (stepped < end))
        inputs = np.append(np.arange(first, end), len(weights) - len(stepped) + steps)
        self._scaling = {name: shared[name][inputs] for name in ("low", "high", "mean", "scale")}
        self._scaling["step_columns"] = stepped[steps] - first
        self._scaling["step_thresholds"] = shared["step_thresholds"][steps]
        self._weights = weights[inputs]

    def sums(self, features: np.ndarray) -> np.ndarray:
        inputs = scaled_inputs(features, self._scaling)
        return _serial_product(inputs.astype(np.float64), self._weights)


class Networks:
    """The mean of one fit's networks, for some kernels. In double precision, no row sways another.

    The first layer is a sum over the problem's features, the kernel's and the pair's. Each is
    worked out once, however many pairs share it.
    """

    def __init__(self, networks: list[Network], names: FeatureNames, kernels: KernelBlock) -> None:
        def stacked(name: str) -> np.ndarray:
            return np.array([network.arrays[name] for network in networks], np.float64)

        shared = networks[0].arrays
        first = np.column_stack([*stacked("weights_0"), stacked("direct").mean(axis=0)])
        ends = np.cumsum([0, len(names.problem), len(names.kernel), len(names.pair)]).tolist()
        self._problem, kernel, self._pair = (_Part(shared, first, *at) for at in pairwise(ends))
        bias = np.append(stacked("bias_0"), stacked("offset").mean())
        self._of_kernel = kernel.sums(kernels.matrix) + bias
        self._layers = [
            (stacked(f"weights_{layer}"), stacked(f"bias_{layer}")[:, None])
            for layer in range(1, depth_of(shared))
        ]
        self._output = stacked("output")[..., None] / len(networks)
        self._gate = GATES[networks[0].gate]

    def predict(self, pairs: Pairs, joint: Joint) -> np.ndarray:
        """Returns each pair's log time, less the prior."""
        problems, problem_of_row = distinct(joint.p, pairs.problems.count)
        of_problem = self._problem.sums(pairs.problems.matrix.take(problems, axis=0))
        of_row = self._pair.sums(joint.matrix)
        of_row += of_problem.take(problem_of_row, axis=0) if len(problems) > 1 else of_problem
        total = np.empty(len(pairs))
        for start in range(0, len(pairs), _ROWS_IN_CACHE):
            rows = slice(start, start + _ROWS_IN_CACHE)
            sums = of_row.take(joint.row[rows], axis=0)
            sums += self._of_kernel.take(pairs.k[rows], axis=0)
            total[rows] = sums[:, -1]
            sums *= self._gate(sums)
            hidden = sums[:, :-1].reshape(len(sums), len(self._output), -1).swapaxes(0, 1)
            for weights, bias in self._layers:
                hidden = _serial_product(hidden, weights)
                hidden += bias
                hidden *= self._gate(hidden)
            total[rows] += _serial_product(hidden, self._output).sum(axis=0)[:, 0]
        return total


def with_steps(features: np.ndarray, scaling: dict[str, np.ndarray]) -> np.ndarray:
    """Appends the step inputs: whether a feature with few values lies above each threshold."""
    steps = features.take(scaling["step_columns"], axis=1) > scaling["step_thresholds"]
    return np.concatenate([features, steps], axis=1)


def scaled_inputs(features: np.ndarray, scaling: dict[str, np.ndarray]) -> np.ndarray:
    """Standardizes the features. Beyond what was seen they hold still, and the prior goes on."""
    inputs = with_steps(features, scaling)
    np.maximum(inputs, scaling["low"], out=inputs)
    np.minimum(inputs, scaling["high"], out=inputs)
    inputs -= scaling["mean"]
    inputs *= scaling["scale"]
    inputs[np.isnan(inputs)] = 0
    return inputs


def depth_of(arrays: dict[str, np.ndarray]) -> int:
    """Counts the hidden layers."""
    return sum(name.startswith("bias_") for name in arrays)


def _serial_product(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Multiplies a few rows at a time, so that a pick wakes no thread pool in its host."""
    inputs, units = weights.shape[-2:]
    step = max(2, (_SERIAL_PRODUCT if units > 1 else _SERIAL_SUM) // max(inputs * units, 1))
    if rows.shape[-2] <= step:
        return rows @ weights
    product = np.empty((*rows.shape[:-1], units))
    for start in range(0, rows.shape[-2], step):
        part = np.s_[..., start : start + step, :]
        np.matmul(rows[part], weights, out=product[part])
    return product
