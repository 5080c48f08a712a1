"""The small model that a header holds, and its evaluation in Python."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from kernel_pipeline.export.cpp.features import HeaderFeatures, Numbers
from kernel_pipeline.runtime.encoding import Columns
from kernel_pipeline.runtime.rules import Rule

Branch = tuple[int, float, "Branch", "Branch"] | bool
"""A decision tree: (input, threshold, at most, above), or whether the kernel fails."""
_CHUNK = 512


@dataclass(frozen=True)
class Student:
    """The networks score a shortlist. The other kernels are a reserve, in one fixed order."""

    viewpoint: HeaderFeatures
    names: list[str]
    """The shortlist, then the reserve."""
    shortlist: int
    kernels: dict[str, np.ndarray]
    waived: dict[Rule, np.ndarray]
    """By rule, a mask of the kernels that it does not bind."""
    failures: dict[int, Branch]
    """By kernel, over the problem's inputs and then the pair's."""
    low: np.ndarray
    high: np.ndarray
    """Those inputs are held within these."""
    of_input: np.ndarray
    of_kernel: np.ndarray
    """The first layer's weights, with scaling and biases folded in. Their last column skips to the
    output.
    """
    second: np.ndarray
    second_bias: np.ndarray
    output: np.ndarray

    def picks(self, fields: Columns) -> list[str | None]:
        problem, found = self.viewpoint.encode(fields), []
        for start, end in pairwise(
            [*range(0, count := len(next(iter(problem.values()))), _CHUNK), count]
        ):
            cost = self.costs({name: values[start:end, None] for name, values in problem.items()})
            found += [self.names[row.argmin()] if np.isfinite(row.min()) else None for row in cost]
        return found

    def costs(self, problem: Numbers) -> np.ndarray:
        """One row a problem; infinite where the kernel cannot run. `problem` holds columns."""
        inputs, prior = pair_inputs(self.viewpoint, problem, self.kernels, len(self.names))
        barred = np.zeros(inputs.shape[:2], bool) | self.viewpoint.is_impossible(problem)
        for rule, mask in self.viewpoint.rules(problem, self.kernels).items():
            barred |= mask & ~self.waived[rule]
        for kernel, branch in self.failures.items():
            barred[:, kernel] |= np.asarray(follow(branch, list(inputs[:, kernel].T)), bool)
        first = (
            np.clip(inputs[:, : self.shortlist], self.low, self.high) @ self.of_input
            + self.of_kernel
        )
        second = np.maximum(first[..., :-1], 0) @ self.second + self.second_bias
        cost = np.zeros(barred.shape) + RESERVE + np.arange(len(self.names))
        cost[:, : self.shortlist] = (
            np.maximum(second, 0) @ self.output + first[..., -1] + prior[:, : self.shortlist]
        )
        return np.where(barred, np.inf, cost)


RESERVE = 1e6
"""The cost of the reserve's first kernel, which is above any on the shortlist."""


def pair_inputs(
    viewpoint: HeaderFeatures, problem: Numbers, kernels: Numbers, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Inputs by problem, kernel and input, and the prior by problem and kernel."""
    shape, (own, prior) = (
        (len(next(iter(problem.values()))), count),
        viewpoint.of_pair(problem, kernels),
    )
    columns = [np.broadcast_to(each, shape) for each in (*viewpoint.of_problem(problem), *own)]
    return np.stack(columns, axis=2, dtype=np.float64), np.broadcast_to(prior, shape)


def follow(branch: Branch, inputs: list[Any]) -> Any:
    if isinstance(branch, bool):
        return branch
    column, threshold, at_most, above = branch
    return np.where(inputs[column] <= threshold, follow(at_most, inputs), follow(above, inputs))
