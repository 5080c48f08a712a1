"""Fits the small network that an exported header holds, to the full model's predictions."""

import numpy as np

from kernel_pipeline.training.mlp import NetworkShape, Schedule, fit_networks

_SHAPE = NetworkShape(hidden=(32, 16), gate="step")
_DECAY = 0.05  # its teacher has no noise
_MAX_STEPS = 1500


def fit_student(inputs: np.ndarray, prior: np.ndarray, log_ms: np.ndarray) -> dict[str, np.ndarray]:
    """Fits a network to what `prior` leaves of `log_ms`. All three go by problem and kernel.

    Returns the weights under the names of `Student`'s fields.
    """
    problem, kernel = np.nonzero(np.isfinite(log_ms))
    width = inputs.shape[2]
    rows = np.hstack([inputs[problem, kernel], np.eye(log_ms.shape[1])[kernel]]).astype(np.float32)
    times = log_ms[problem, kernel]
    steps = 1 if log_ms.shape[1] == 1 else min(_MAX_STEPS, 100 + len(rows) // 50)
    residuals = times - prior[problem, kernel]
    schedule = Schedule(steps, 512, _DECAY, rotates=True)
    (network,) = fit_networks(rows, problem, times, residuals, schedule, [0], _SHAPE)
    arrays = network.arrays
    first = np.column_stack([arrays["weights_0"], arrays["direct"]]) * arrays["scale"][:, None]
    bias = np.append(arrays["bias_0"], 0) - arrays["mean"] @ first
    weights = {
        "low": arrays["low"][:width],
        "high": arrays["high"][:width],
        "of_input": first[:width],
        "of_kernel": first[width:] + bias,
        "second": arrays["weights_1"],
        "second_bias": arrays["bias_1"],
        "output": arrays["output"],
    }
    # Rounded here, so that Python and the header hold the same numbers, and none is subnormal.
    weights = {name: array * (np.abs(array) > 1e-12) for name, array in weights.items()}
    return {name: np.char.mod("%.6g", array).astype(np.float64) for name, array in weights.items()}
