import numpy as np
import pytest

from kernel_pipeline.runtime.predictors.mlp import GATES
from kernel_pipeline.training.mlp import gradient
from kernel_pipeline.training.soap import minimize

SHAPES = {"weights_0": (5, 7), "bias_0": (7,), "weights_1": (7, 4), "bias_1": (4,)}
SHAPES |= {"output": (4,), "direct": (5,), "offset": (1,)}


def loss(w, inputs, target, gate):
    """The loss as docs/models.md writes it."""
    hidden = inputs
    for layer in range(2):
        summed = hidden @ w[f"weights_{layer}"] + w[f"bias_{layer}"]
        hidden = summed * GATES[gate](summed)
    output = hidden @ w["output"] + inputs @ w["direct"] + w["offset"]
    error = output.reshape(target.shape) - target
    level = error.mean(axis=1, keepdims=True)
    return np.mean(np.hypot(error - level, 0.035) + 0.05 * np.hypot(level, 0.1))


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("seed", range(4))
def test_the_gradient_is_that_of_the_loss_by_finite_differences(gate, seed):
    random = np.random.default_rng(seed)
    w = {name: random.normal(size=shape) for name, shape in SHAPES.items()}
    inputs = random.normal(size=(6 * 3, 5))
    # Small errors try the loss's quadratic part, and large ones its linear part.
    scale = (1, 0.01)[seed % 2]
    w |= {name: w[name] * scale for name in ("output", "direct", "offset")}
    target = random.normal(size=(6, 3)) * scale
    grads = {name: np.full(shape, np.nan) for name, shape in SHAPES.items()}
    gradient(w, grads, inputs, target, gate)
    for name, array in w.items():
        for place in np.ndindex(array.shape):
            step = np.zeros(array.shape)
            step[place] = 1e-7
            up, down = (loss(w | {name: array + s}, inputs, target, gate) for s in (step, -step))
            assert grads[name][place] == pytest.approx((up - down) / 2e-7, rel=1e-4, abs=1e-6)


def test_soap_solves_what_correlated_inputs_keep_adam_from():
    random = np.random.default_rng(0)
    turn = np.linalg.qr(random.normal(size=(12, 12)))[0]
    inputs = (random.normal(size=(400, 12)) * np.geomspace(1, 0.03, 12)) @ turn
    wanted = random.normal(size=(12, 3))

    def write_gradient(weights, grads, rows):
        grads["w"][:] = inputs[rows].T @ inputs[rows] @ (weights["w"] - wanted)

    first, batches = {"w": np.zeros((12, 3))}, random.integers(400, size=(300, 64))
    soap, adam = (
        np.abs(minimize(first, write_gradient, batches, 0.1, 0, rotates=on)["w"] - wanted).mean()
        for on in (True, False)
    )
    assert soap < adam / 5
