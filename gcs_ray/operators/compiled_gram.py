"""A' A x on a CPU, compiled by numba. Such a product waits on memory, so each row of A is read only once."""

from pathlib import Path

import numpy as np
from numpy import ndarray

from gcs_ray.runtime.jit import cached_njit


@cached_njit([Path(__file__)], nogil=True, fastmath={"reassoc", "contract"})
def gram_products(matrices: ndarray, signals: ndarray) -> ndarray:
    """For real `signals` (B, n), and contiguous `matrices` (B, m, n) or (1, m, n) of the same type."""
    products, m = np.zeros_like(signals), matrices.shape[1]
    for trial in range(len(signals)):
        matrix, x, total = matrices[trial % len(matrices)], signals[trial], products[trial]
        for row in range(0, m - 3, 4):
            a, b, c, d = matrix[row], matrix[row + 1], matrix[row + 2], matrix[row + 3]
            of_a = of_b = of_c = of_d = x.dtype.type(0)
            for j in range(len(x)):
                of_a, of_b, of_c, of_d = of_a + a[j] * x[j], of_b + b[j] * x[j], of_c + c[j] * x[j], of_d + d[j] * x[j]
            for j in range(len(x)):
                total[j] += of_a * a[j] + of_b * b[j] + of_c * c[j] + of_d * d[j]
        for row in range(m - m % 4, m):
            total += (matrix[row] * x).sum() * matrix[row]
    return products
