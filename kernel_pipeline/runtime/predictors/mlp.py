"""Runs the small networks that predict a kernel's log time."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Network:
    arrays: dict[str, np.ndarray]


def predict_mean(networks: list[Network], features: np.ndarray) -> np.ndarray:
    """Of SiLU networks from one fit. In double precision, so no row depends on its place."""
    inputs = scaled_inputs(features, networks[0].arrays).astype(np.float64)
    total = np.zeros(len(inputs))
    for a in (network.arrays for network in networks):
        hidden = inputs
        for layer in range(depth_of(a)):
            hidden = hidden @ a[f"weights_{layer}"]
            hidden += a[f"bias_{layer}"]
            hidden *= sigmoid(hidden)
        total += hidden @ a["output"] + inputs @ a["direct"] + a["offset"]
    return total / len(networks)


def with_steps(features: np.ndarray, scaling: dict[str, np.ndarray]) -> np.ndarray:
    return np.hstack([features, features[:, scaling["step_columns"]] > scaling["step_thresholds"]])


def scaled_inputs(features: np.ndarray, scaling: dict[str, np.ndarray]) -> np.ndarray:
    """Beyond what was seen, inputs hold still, and the caller's prior does the extrapolating."""
    inputs = with_steps(features, scaling)
    np.clip(inputs, scaling["low"], scaling["high"], out=inputs)
    inputs -= scaling["mean"]
    inputs *= scaling["scale"]
    inputs[np.isnan(inputs)] = 0
    return inputs


def depth_of(arrays: dict[str, np.ndarray]) -> int:
    return sum(name.startswith("bias_") for name in arrays)


def sigmoid(values: np.ndarray) -> np.ndarray:
    result = np.tanh(values * 0.5)
    result += 1
    result *= 0.5
    return result
