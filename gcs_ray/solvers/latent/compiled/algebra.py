"""Small dense algebra on flat row-major arrays, whose rows are a whole number of SIMD vectors long.

The products use only the rows that are listed in `picks`, because only a network's active units matter. BLAS would have
to copy those rows first, which costs as much as the product. Sums run in a fixed order, so results repeat to the bit.
"""

import math

import numba
from numpy import ndarray

from gcs_ray.solvers.latent.compiled.decorators import inner
from gcs_ray.solvers.latent.compiled.simd import LANES, broadcast, fma, lanes_for, load, store, sum_lanes


@inner
def _at(array: ndarray, index: int) -> float:
    return array[numba.uintp(index)]


@inner
def add_product(out: ndarray, rows: int, left: ndarray, right: ndarray, picks: ndarray, count: int, width: int) -> None:
    """out (rows, width) += left (rows, count) @ right[picks[:count]]."""
    tiled = rows - rows % 5
    # A band of `right` stays in the first-level cache while every row of `left` passes over it.
    band = 32 if tiled else 8
    for start in range(0, count, band):
        stop = min(start + band, count)
        # Five rows at a time, whose sums stay in five registers.
        for column in range(0, width if tiled else 0, lanes_for(out)):
            for row in range(0, tiled, 5):
                at, first = row * width + column, row * count
                s0, s1, s2 = load(out, at), load(out, at + width), load(out, at + 2 * width)
                s3, s4 = load(out, at + 3 * width), load(out, at + 4 * width)
                for u in range(start, stop):
                    line = load(right, _at(picks, u) * width + column)
                    s0 = fma(broadcast(out, _at(left, first + u)), line, s0)
                    s1 = fma(broadcast(out, _at(left, first + count + u)), line, s1)
                    s2 = fma(broadcast(out, _at(left, first + 2 * count + u)), line, s2)
                    s3 = fma(broadcast(out, _at(left, first + 3 * count + u)), line, s3)
                    s4 = fma(broadcast(out, _at(left, first + 4 * count + u)), line, s4)
                store(out, at, s0)
                store(out, at + width, s1)
                store(out, at + 2 * width, s2)
                store(out, at + 3 * width, s3)
                store(out, at + 4 * width, s4)
        # The remaining rows one by one, with four rows of `right` at a time.
        for row in range(tiled, rows):
            for u in range(start, stop, 4):
                # Past the end, the last row is read again with a factor of zero.
                u1, u2, u3 = min(u + 1, stop - 1), min(u + 2, stop - 1), min(u + 3, stop - 1)
                first = row * count
                f0, f1 = broadcast(out, _at(left, first + u)), broadcast(out, _at(left, first + u1) * (u1 - u))
                f2, f3 = (
                    broadcast(out, _at(left, first + u2) * (u2 - u1)),
                    broadcast(out, _at(left, first + u3) * (u3 - u2)),
                )
                r0, r1 = _at(picks, u) * width, _at(picks, u1) * width
                r2, r3 = _at(picks, u2) * width, _at(picks, u3) * width
                for column in range(0, width, lanes_for(out)):
                    s0 = fma(f0, load(right, r0 + column), load(out, row * width + column))
                    s0 = fma(f1, load(right, r1 + column), s0)
                    s0 = fma(f2, load(right, r2 + column), s0)
                    store(out, row * width + column, fma(f3, load(right, r3 + column), s0))


@inner
def set_product(out: ndarray, rows: int, left: ndarray, right: ndarray, picks: ndarray, count: int, width: int) -> None:
    """out (rows, width) = left (rows, count) @ right[picks[:count]]."""
    for at in range(0, rows * width, lanes_for(out)):
        store(out, at, broadcast(out, 0.0))
    add_product(out, rows, left, right, picks, count, width)


@inner
def row_dots(out: ndarray, matrix: ndarray, picks: ndarray, count: int, vector: ndarray, width: int) -> None:
    """out[i] = matrix[i] . vector for each i in picks[:count], four rows at a time."""
    for u in range(0, count, 4):
        i0, i1 = _at(picks, u), _at(picks, min(u + 1, count - 1))
        i2, i3 = _at(picks, min(u + 2, count - 1)), _at(picks, min(u + 3, count - 1))
        s0 = s1 = s2 = s3 = broadcast(out, 0.0)
        for column in range(0, width, LANES):
            line = load(vector, column)
            s0 = fma(load(matrix, i0 * width + column), line, s0)
            s1 = fma(load(matrix, i1 * width + column), line, s1)
            s2 = fma(load(matrix, i2 * width + column), line, s2)
            s3 = fma(load(matrix, i3 * width + column), line, s3)
        out[i0], out[i1], out[i2], out[i3] = sum_lanes(s0), sum_lanes(s1), sum_lanes(s2), sum_lanes(s3)


@inner
def dot(left: ndarray, right: ndarray, count: int) -> float:
    result = 0.0
    for i in range(count):
        result += left[i] * right[i]
    return result


@inner
def copy(out: ndarray, source: ndarray, count: int) -> None:
    for i in range(count):
        out[i] = source[i]


@inner
def solve_damped(step: ndarray, curvature: ndarray, shift: float, gradient: ndarray, factor: ndarray) -> None:
    """step = -(curvature + shift I)^-1 gradient, or NaN if that matrix is not positive definite.

    Its Cholesky factor is left in the lower triangle of `factor` (k, k).
    """
    k = len(factor)
    stride = len(curvature) // k
    for i in range(k):
        for j in range(i):
            factor[i, j] = (curvature[i * stride + j] - dot(factor[i], factor[j], j)) / factor[j, j]
        factor[i, i] = math.sqrt(curvature[i * stride + i] + shift - dot(factor[i], factor[i], i))
        step[i] = (-gradient[i] - dot(factor[i], step, i)) / factor[i, i]
    for i in range(k - 1, -1, -1):
        step[i] /= factor[i, i]
        for j in range(i):
            step[j] -= factor[i, j] * step[i]
