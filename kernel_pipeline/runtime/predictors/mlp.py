"""Runs the small networks that predict a kernel's log time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

# Up to this many multiplications, OpenBLAS keeps a product on the caller's thread.
_SERIAL_PRODUCT = 2**18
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
"""A hidden unit gives its sum times a gate of it: SiLU, a hard swish, or ReLU."""


@dataclass(frozen=True)
class Network:
    arrays: dict[str, np.ndarray]
    gate: str = "sigmoid"
    """One of GATES. A stored network that names none has this one."""


def predict_mean(networks: list[Network], features: np.ndarray) -> np.ndarray:
    """Averages the networks of one fit. In double precision, no row depends on its place."""
    inputs = scaled_inputs(features, networks[0].arrays).astype(np.float64)
    total = np.zeros(len(inputs))
    for network in networks:
        arrays = network.arrays
        hidden = inputs
        for layer in range(depth_of(arrays)):
            hidden = _serial_product(hidden, arrays[f"weights_{layer}"])
            hidden += arrays[f"bias_{layer}"]
            hidden *= GATES[network.gate](hidden)
        total += np.einsum("ij,j", hidden, arrays["output"])
        total += np.einsum("ij,j", inputs, arrays["direct"]) + arrays["offset"]
    return total / len(networks)


def with_steps(features: np.ndarray, scaling: dict[str, np.ndarray]) -> np.ndarray:
    """Appends the step inputs: whether a feature with few values lies above each threshold."""
    return np.hstack([features, features[:, scaling["step_columns"]] > scaling["step_thresholds"]])


def scaled_inputs(features: np.ndarray, scaling: dict[str, np.ndarray]) -> np.ndarray:
    """Standardizes the features. Beyond what was seen they hold still, and the prior goes on."""
    inputs = with_steps(features, scaling)
    np.clip(inputs, scaling["low"], scaling["high"], out=inputs)
    inputs -= scaling["mean"]
    inputs *= scaling["scale"]
    inputs[np.isnan(inputs)] = 0
    return inputs


def depth_of(arrays: dict[str, np.ndarray]) -> int:
    """Counts the hidden layers."""
    return sum(name.startswith("bias_") for name in arrays)


def _serial_product(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Multiplies a few rows at a time, so that a pick wakes no thread pool in its host."""
    product = np.empty((len(rows), weights.shape[1]))
    step = max(2, _SERIAL_PRODUCT // max(weights.size, 1))
    for start in range(0, len(rows), step):
        np.matmul(rows[start : start + step], weights, out=product[start : start + step])
    return product
