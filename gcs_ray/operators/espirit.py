"""Coil maps from the fully sampled centre of k-space, by ESPIRiT (Uecker et al., 2014).

The small patches of the centre, taken over all coils, span a subspace. Seen from one pixel, the projection onto it is
a C x C matrix, whose eigenvector of eigenvalue 1 holds the coils' sensitivities there. Those matrices vary slowly, so
they are solved on a coarse grid, and the result is interpolated.
"""

from functools import lru_cache

import numpy as np

from gcs_ray.runtime.errors import InputError

# The largest sides of the centre that is used, of a patch, and of the coarse grid.
_CENTRE, _PATCH, _GRID = 24, 6, 48
_SMALLEST_CENTRE = 4
# The subspace keeps singular values above this fraction of the largest.
_LEAST_SINGULAR_VALUE = 0.02
# A pixel with a smaller eigenvalue holds no signal, and its maps are zero.
_LEAST_EIGENVALUE = 0.8


def require_centre(height: int, width: int) -> None:
    if min(height, width) < _SMALLEST_CENTRE:
        raise InputError(
            f"coil maps are estimated from the fully sampled centre of k-space, which has {height} x {width} points "
            f"and needs {_SMALLEST_CENTRE} x {_SMALLEST_CENTRE}. Sample a larger centre, or give the maps"
        )


def _centre(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the largest block about frequency zero that the `mask` (H, W) marks all of."""

    def block(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(height)[:, None] - height // 2, np.arange(width) - width // 2

    heights, widths = (range(1, min(side, _CENTRE) + 1) for side in mask.shape)
    filled = [(height, width) for height in heights for width in widths if mask[block(height, width)].all()]
    height, width = max(filled, key=lambda sides: (min(sides), sum(sides)), default=(0, 0))
    require_centre(height, width)
    return block(height, width)


@lru_cache(maxsize=512)
def _coarse_maps(values: bytes, shape: tuple[int, ...]) -> np.ndarray:
    """On the coarse grid: each coil's map, and then the eigenvalue. The centre comes as bytes, to be a cache's key."""
    centre = np.frombuffer(values, complex).reshape(shape)
    sides = [min(_PATCH, side // 2) for side in shape[1:]]
    windows = np.lib.stride_tricks.sliding_window_view(centre, sides, axis=(1, 2))
    patches = windows.transpose(0, 3, 4, 1, 2).reshape(len(centre) * sides[0] * sides[1], -1)
    vectors, singular_values, _ = np.linalg.svd(patches, full_matrices=False)
    kernels = vectors[:, singular_values > _LEAST_SINGULAR_VALUE * singular_values[0]].reshape(len(centre), *sides, -1)
    down, across = (np.exp(2j * np.pi * np.outer(np.arange(_GRID), np.arange(side)) / _GRID) for side in sides)
    rows = np.einsum("ya,cabk->ybck", down, kernels).astype(np.complex64)
    seen = (np.tensordot(across.astype(np.complex64), row, 1) for row in rows)
    eigenvalues, eigenvectors = np.linalg.eigh([part @ part.conj().mT / (sides[0] * sides[1]) for part in seen])
    maps = eigenvectors[..., -1]
    # An eigenvector's phase is arbitrary. It is set against the strongest combination of coils, which makes it smooth.
    strongest = np.linalg.svd(centre.reshape(len(centre), -1), full_matrices=False)[0][:, 0]
    maps = maps * np.exp(-1j * np.angle(maps @ strongest.conj()))[..., None]
    return np.concatenate([np.moveaxis(maps, -1, 0), eigenvalues[None, ..., -1]]).astype(np.complex64)


def _interpolation(side: int) -> np.ndarray:
    """The matrix (side, _GRID) of periodic cubic interpolation."""
    t = abs((np.arange(side)[:, None] * _GRID / side - np.arange(_GRID) + _GRID / 2) % _GRID - _GRID / 2)
    return np.select([t < 1, t < 2], [(1.5 * t - 2.5) * t**2 + 1, ((2.5 - 0.5 * t) * t - 4) * t + 2]).astype("f4")


def estimated_maps(spectra: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Maps (C, H, W) whose squared moduli sum to 1, or to 0 outside the body.

    `spectra` (C, H, W) are fft2 of the coils' images, and only the points that `mask` (H, W) marks are looked at.
    """
    if len(spectra) == 1 or not spectra.any():
        return np.full(spectra.shape, len(spectra) ** -0.5, complex)
    centre = spectra[(slice(None), *_centre(mask))].astype(complex)
    coarse = _coarse_maps(centre.tobytes(), centre.shape)
    fine = _interpolation(mask.shape[0]) @ coarse @ _interpolation(mask.shape[1]).T
    maps: np.ndarray = fine[:-1] * ((fine[-1].real > _LEAST_EIGENVALUE) / np.linalg.norm(fine[:-1], axis=0))
    return maps.astype(complex)
