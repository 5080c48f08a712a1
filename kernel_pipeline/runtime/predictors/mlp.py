"""Runs the small networks that predict a kernel's log time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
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
# In fixed point, a layer's inputs are multiples of 2^-10. Its weights take what is left of
# float32's 24 bits, if the inputs of a sum average below 4.
_INPUT_BITS = 10
_WEIGHT_BITS = 24 - _INPUT_BITS - 2
_ROUNDER = np.array(1.5 * 2 ** (23 - _INPUT_BITS), np.float32)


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
    is_fixed_point: bool = False
    """Whether it runs in single precision, on values so rounded that its products are exact."""


class _Layer:
    """Weights whose product with a row does not depend on the rows beside it.

    BLAS adds in an order that changes with a row's position. That shows in single precision,
    unless no sum needs rounding.
    """

    def __init__(self, weights: np.ndarray, *, is_fixed_point: bool) -> None:
        if is_fixed_point:
            exponents = np.frexp(np.abs(weights).sum(axis=-2, keepdims=True))[1]
            step = np.exp2(exponents - _WEIGHT_BITS)
            weights = ((weights / step).round() * step).astype(np.float32)
        self.weights = weights
        self._is_fixed_point = is_fixed_point
        inputs, units = weights.shape[-2:]
        most = _SERIAL_PRODUCT if units > 1 else _SERIAL_SUM
        self._step = max(2, most // max(inputs * units, 1))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Multiplies, and may round `rows` in place."""
        if self._is_fixed_point:
            rows += _ROUNDER
            rows -= _ROUNDER
        if rows.shape[-2] <= self._step:
            return rows @ self.weights
        # A few rows at a time, so that a pick wakes no thread pool in its host.
        product = np.empty((*rows.shape[:-1], self.weights.shape[-1]), self.weights.dtype)
        for start in range(0, rows.shape[-2], self._step):
            part = np.s_[..., start : start + self._step, :]
            np.matmul(rows[part], self.weights, out=product[part])
        return product


class _Part:
    """The first layer, for some neighbouring features alone.

    Its columns are all the networks' units, and last what goes straight to the output.
    """

    def __init__(self, network: Network, weights: np.ndarray, first: int, end: int) -> None:
        shared = network.arrays
        stepped = shared["step_columns"]
        steps = np.flatnonzero((stepped >= first) & (stepped < end))
        inputs = np.append(np.arange(first, end), len(weights) - len(stepped) + steps)
        self._scaling = {
            name: shared[name][None, inputs] for name in ("low", "high", "mean", "scale")
        }
        self._scaling["step_columns"] = stepped[steps] - first
        self._scaling["step_thresholds"] = shared["step_thresholds"][None, steps]
        self._layer = _Layer(weights[inputs], is_fixed_point=network.is_fixed_point)

    def sums(self, features: np.ndarray) -> np.ndarray:
        return self._layer(scaled_inputs(features, self._scaling))


class Networks:
    """The mean of one fit's networks, for some kernels.

    The first layer is a sum over the problem's features, the kernel's and the pair's. Each is
    worked out once, however many pairs share it.
    """

    def __init__(self, networks: list[Network], names: FeatureNames, kernels: KernelBlock) -> None:
        def stacked(name: str) -> np.ndarray:
            return np.array([network.arrays[name] for network in networks], np.float64)

        any_one = networks[0]
        layer = partial(_Layer, is_fixed_point=any_one.is_fixed_point)
        first = np.column_stack([*stacked("weights_0"), stacked("direct").mean(axis=0)])
        ends = np.cumsum([0, len(names.problem), len(names.kernel), len(names.pair)]).tolist()
        self._problem, kernel, self._pair = (_Part(any_one, first, *at) for at in pairwise(ends))
        self._of_kernel = kernel.sums(kernels.matrix)
        self._of_kernel += np.append(stacked("bias_0"), stacked("offset").mean())
        dtype = self._of_kernel.dtype
        self._layers = [
            (layer(stacked(f"weights_{n}")), stacked(f"bias_{n}")[:, None].astype(dtype))
            for n in range(1, depth_of(any_one.arrays))
        ]
        self._output = layer(stacked("output")[..., None] / len(networks))
        self._count = len(networks)
        self._gate = GATES[any_one.gate]

    def predict(self, pairs: Pairs, joint: Joint) -> np.ndarray:
        """Returns each pair's log time."""
        problems, problem_of_row = distinct(joint.p, pairs.problems.count)
        of_problem = self._problem.sums(pairs.problems.matrix.take(problems, axis=0))
        of_row = self._pair.sums(joint.matrix)
        of_row += of_problem.take(problem_of_row, axis=0)
        total = joint.prior[joint.row]
        for start in range(0, len(total), _ROWS_IN_CACHE):
            rows = slice(start, start + _ROWS_IN_CACHE)
            sums = of_row.take(joint.row[rows], axis=0)
            sums += self._of_kernel.take(pairs.k[rows], axis=0)
            direct = sums[:, -1].copy()
            sums *= self._gate(sums)
            hidden = sums[:, :-1].reshape(len(sums), self._count, -1).swapaxes(0, 1)
            for layer, bias in self._layers:
                hidden = layer(hidden)
                hidden += bias
                hidden *= self._gate(hidden)
            total[rows] += sum(self._output(hidden)[..., 0], direct)
        return total


def with_steps(features: np.ndarray, scaling: dict[str, np.ndarray]) -> np.ndarray:
    """Appends the step inputs: whether a feature with few values lies above each threshold."""
    if not len(scaling["step_columns"]):
        return features
    steps = features.take(scaling["step_columns"], axis=1) > scaling["step_thresholds"]
    return np.concatenate([features, steps], axis=1)


def scaled_inputs(features: np.ndarray, scaling: dict[str, np.ndarray]) -> np.ndarray:
    """Standardizes the features. Beyond what was seen they hold still, and the prior goes on."""
    inputs = np.maximum(with_steps(features, scaling), scaling["low"])
    np.minimum(inputs, scaling["high"], out=inputs)
    inputs -= scaling["mean"]
    inputs *= scaling["scale"]
    inputs[np.isnan(inputs)] = 0
    return inputs


def depth_of(arrays: dict[str, np.ndarray]) -> int:
    """Counts the hidden layers."""
    return sum(name.startswith("bias_") for name in arrays)
