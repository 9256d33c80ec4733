"""Parallel MRI: b = P F S x, for coil maps S, the orthonormal 2-D DFT F, and one mask P for all coils."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from gcs_ray.core.batches import real_view
from gcs_ray.core.errors import InputError, option
from gcs_ray.core.inputs import Input, Reader, array_input, read_by
from gcs_ray.core.lazy import torch
from gcs_ray.core.operator import Domain, Product
from gcs_ray.data.arrays import as_array, pairs_as_complex
from gcs_ray.operators.masks import mask_rows
from gcs_ray.operators.matrices import OnDomain, complex_type, in_double
from gcs_ray.operators.rows import Rows

if TYPE_CHECKING:
    from torch import Tensor

# A CPU takes the coils in groups whose images stay in its cache.
_CACHE_BYTES = 2**20
# The distance of simulated coils from the middle of the image, whose edges are at 1.
_RING = 1.5


def _read_coils(reader: Reader, given: object) -> Input | int:
    if not isinstance(given, int | float):
        return array_input(reader, given)
    if type(given) is not int or given < 1:
        raise InputError("it must be a whole number of coils, at least 1, or a file of maps")
    return given


# The type of an option that gives a number of coils to simulate, or their maps.
CoilsInput = Annotated[Input | int, read_by(_read_coils)]


def image_sides(shape: tuple[int, ...]) -> tuple[int, int]:
    """The height and width of a signal that is one plane. Raises InputError for any other."""
    if len(shape) < 2 or math.prod(shape[:-2]) != 1:
        advice = f"give a {option('shape')}" if len(shape) < 2 else "real and imaginary parts must be complex numbers"
        raise InputError(f"it needs images of one channel, but the signals have shape {list(shape)}; {advice}")
    return shape[-2], shape[-1]


def simulated_maps(coils: int, sides: tuple[int, ...]) -> np.ndarray:
    """Maps (C, H, W) with sum |S_c|^2 = 1. Each is the field of a wire on a ring around the image; one coil is flat."""
    if coils == 1:
        return np.ones((1, *sides), complex)
    down, across = ((np.arange(side) - side // 2) / (side / 2) for side in sides)
    directions = np.exp(2j * np.pi * np.arange(coils) / coils)[:, None, None]
    fields = directions / (_RING * directions - (across + 1j * down[:, None]))
    maps: np.ndarray = fields / np.linalg.norm(fields, axis=0)
    return maps


def coil_planes(array: np.ndarray, name: str, sides: tuple[int, ...] | None = None) -> np.ndarray:
    """Maps or spectra as (C, H, W), or (S, C, H, W) for several slices. `name` says which, for messages.

    They may have the coils last, and the complex parts on a first or last axis of 2. Without the images' `sides`, the
    coils are on the shorter of the two axes that could count them.
    """
    planes = array.squeeze()
    if planes.dtype.kind != "c" and planes.ndim > 2 and 2 in (planes.shape[0], planes.shape[-1]):
        if planes.shape[0] == planes.shape[-1] or (planes.ndim == 3 and name != "k-space"):
            raise InputError(
                f"in {name} of shape {list(array.shape)}, an axis of 2 may count coils or hold real and imaginary "
                "parts; save them as complex numbers"
            )
        planes = pairs_as_complex(planes, -1 if planes.shape[-1] == 2 else 0)
    planes = planes[None] if planes.ndim == 2 else planes
    if planes.ndim > 2 and (planes.shape[-2:] != sides if sides else planes.shape[-1] < planes.shape[-3]):
        planes = np.moveaxis(planes, -1, -3)
    if planes.ndim not in (3, 4) or planes.shape[-2:] != (sides or planes.shape[-2:]):
        wanted = ", ".join(map(str, sides or "HW"))
        raise InputError(f"{name} must have shape [coils, {wanted}], not {list(array.shape)}")
    if not planes.any():
        raise InputError(f"every value of {name} is zero")
    return planes.astype(complex)


def arranged_maps(array: np.ndarray, sides: tuple[int, int] | None = None) -> np.ndarray:
    """One set of maps (C, H, W), from any layout that `coil_planes` takes."""
    maps = coil_planes(array, "the coil maps", sides)
    if maps.ndim > 3:
        raise InputError(f"the coil maps of shape {list(array.shape)} are for several slices; give those of one")
    return maps


@dataclass(frozen=True, eq=False)
class CoilSpectra(OnDomain):
    """F S: the whole spectrum of each coil's image, one after another. `maps` has shape (C, H, W)."""

    maps: Tensor

    @property
    def m(self) -> int:
        return self.maps.numel()

    @property
    def is_complex(self) -> bool:
        return True

    def forward(self, x: Tensor) -> Tensor:
        maps = self.maps.to(x.device, complex_type(x))
        return torch.fft.fft2(maps * x.unflatten(-1, (1, *maps.shape[1:])), norm="ortho").flatten(-3)

    def adjoint(self, y: Tensor) -> Tensor:
        maps = self.maps.to(y.device, complex_type(y))
        return (maps.conj() * torch.fft.ifft2(y.unflatten(-1, maps.shape), norm="ortho")).sum(-3).flatten(-2)


@dataclass(frozen=True, eq=False)
class Sense(Product):
    """P F S, where P takes the same points, with the same weights, from each coil's spectrum."""

    outer: Rows
    inner: CoilSpectra

    def _density(self) -> Tensor:
        """The diagonal of P* P for one coil, as (B, H, W) or (1, H, W)."""
        points, sides = self.m // len(self.inner.maps), self.inner.maps.shape[1:]
        one_coil = Rows(self.domain, self.outer.rows[..., :points], self.outer.scale[..., :points])
        return one_coil.density().reshape(-1, *sides)

    def squared_norm_bound(self) -> Tensor:
        sensitivity = real_view(self.inner.maps[..., None]).square().sum((0, -1))
        return self._density().amax((1, 2)) * sensitivity.max()

    def gram(self) -> Callable[[Tensor], Tensor]:
        maps, density = self.inner.maps, self._density()[:, None]
        # Along a line that is measured whole, the DFT and its inverse cancel.
        axes = [axis for axis in (-2, -1) if not torch.equal(density, density.narrow(axis, 0, 1).expand_as(density))]
        axes, weights, conjugates = axes or [-1], density.to(maps.dtype), maps.conj().resolve_conj()

        def apply(x: Tensor) -> Tensor:
            images = x.reshape(len(x), 1, *maps.shape[1:]).to(maps.dtype)
            total = torch.zeros_like(images[:, 0])
            size = max(1, _CACHE_BYTES // images.nbytes) if x.device.type == "cpu" else len(maps)
            for some, conjugate in zip(maps.split(size), conjugates.split(size), strict=True):
                spectra = torch.fft.fftn(some * images, dim=axes).mul_(weights)
                parts = torch.fft.ifftn(spectra, dim=axes).mul_(conjugate)
                total += parts.sum(1) if len(some) > 1 else parts[:, 0]
            return (total if self.domain.is_complex else total.real).reshape(x.shape)

        return apply


def coil_spectra(domain: Domain, maps: np.ndarray) -> CoilSpectra:
    return CoilSpectra(domain, in_double(maps))


def sense(spectra: CoilSpectra, points: Tensor, weights: Tensor | None = None) -> Sense:
    """The operator that takes `points` (m,) or (B, m) of each coil's flat spectrum, times any `weights`."""
    coils, n = len(spectra.maps), spectra.domain.n
    rows = (points[..., None, :] + n * torch.arange(coils, device=points.device)[:, None]).flatten(-2)
    scale = torch.ones_like(rows, dtype=torch.float64) if weights is None else weights.tile(coils)
    return Sense(Rows(Domain((spectra.m,), True), rows, scale), spectra)


def mri(
    mask: Any, maps: Any = None, *, centred: bool | None = None, is_complex: bool = True, shape: Any = None
) -> Sense:
    """The operator of Cartesian MRI. It gives `fft2(maps * x, norm="ortho")` at the mask's points, coil after coil.

    Args:
        mask: The points (H, W), or the whole lines, that are measured.
        maps: The coils' sensitivities (C, H, W); a number of coils to simulate; or None for one flat coil.
        centred: Whether frequency zero is in the middle of `mask`, as after fftshift, and not at index 0.
        is_complex: Whether the images are.
        shape: Of one image, where neither `mask` nor `maps` shows it.

    Raises:
        InputError: If the arguments do not fit together, or the mask looks centred and that is not said.

    >>> mri(np.arange(8) % 2 == 0, maps=4, shape=(6, 8)).shape
    (96, 48)
    """
    mask, sides = as_array(mask), image_sides(tuple(shape)) if shape else None
    if isinstance(maps, int | None):
        maps = simulated_maps(maps or 1, sides or image_sides(mask.shape))
    maps = arranged_maps(as_array(maps), sides)
    points = torch.from_numpy(mask_rows(mask, maps.shape[1:], "dft-2d", centred))
    return sense(coil_spectra(Domain(tuple(shape or maps.shape[1:]), is_complex), maps), points)
