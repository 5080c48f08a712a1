"""What each op should give, by numpy, on flat operands in the kernel's own layout."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernel_pipeline.measure.messages import Work


class Reference(NamedTuple):
    a_size: int
    b_size: int
    compute: Callable[[np.ndarray, np.ndarray], np.ndarray]


def reference_for(work: Work) -> Reference:
    m, n, k = (work.fields[name] for name in "mnk")

    def matrix(flat: np.ndarray, rows: int, columns: int, order: str) -> np.ndarray:
        return flat.reshape(rows, columns) if order == "r" else flat.reshape(columns, rows).T

    return Reference(
        m * k, k * n, lambda a, b: matrix(a, m, k, work.layout[0]) @ matrix(b, k, n, work.layout[1])
    )
