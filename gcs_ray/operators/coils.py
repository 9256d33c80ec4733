"""Coil sensitivity maps, simulated or as users save them, and the layouts of k-space. No torch is needed."""

from __future__ import annotations

import math
from typing import Annotated

import numpy as np
from pydantic import PositiveInt

from gcs_ray.core.array_inputs import array_input
from gcs_ray.core.errors import InputError, option
from gcs_ray.core.inputs import Input, Reader, read_by
from gcs_ray.data.arrays import pairs_as_complex

# The distance of simulated coils from the middle of the image, whose edges are at 1.
_RING_RADIUS = 1.5
# Of two axes of k-space, one holds frequencies if its energy's peak, over the mean, is this many times the other's.
_CLEARLY_SHARPER = 2.0


def _read_coils(reader: Reader, given: object) -> Input | int:
    if not isinstance(given, int | float):
        return array_input(reader, given)
    if type(given) is not int or given < 1:
        raise InputError("it must be a whole number of coils, at least 1, or a file of maps")
    return given


# The type of an option that gives a number of coils to simulate, or their maps.
CoilsInput = Annotated[Input | int, read_by(_read_coils, written_as=PositiveInt | str)]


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
    fields = directions / (_RING_RADIUS * directions - (across + 1j * down[:, None]))
    maps: np.ndarray = fields / np.linalg.norm(fields, axis=0)
    return maps


def _as_planes(array: np.ndarray, name: str, pairs_from_axes: int) -> np.ndarray:
    """With three or four axes, none of length 1 but the first of three, and with any complex parts joined.

    Real data with a first or last axis of 2 hold complex parts if they have at least `pairs_from_axes` axes.
    """
    planes = array.squeeze()
    if planes.dtype.kind != "c" and planes.ndim > 2 and 2 in (planes.shape[0], planes.shape[-1]):
        if planes.shape[0] == planes.shape[-1] or planes.ndim < pairs_from_axes:
            raise InputError(
                f"in {name} of shape {list(array.shape)}, an axis of 2 may count coils or hold real and imaginary "
                "parts; save them as complex numbers"
            )
        planes = pairs_as_complex(planes, -1 if planes.shape[-1] == 2 else 0)
    if planes.ndim not in (2, 3, 4):
        raise InputError(f"{name} must have shape [coils, H, W] or [slices, coils, H, W], not {list(array.shape)}")
    if not planes.any():
        raise InputError(f"every value of {name} is zero")
    return planes[None] if planes.ndim == 2 else planes


def _with_sides(planes: np.ndarray, sides: tuple[int, ...], name: str, saved_shape: tuple[int, ...]) -> np.ndarray:
    """Complex planes with the coils before the height and width, which must be `sides`."""
    planes = planes if planes.shape[-2:] == sides else np.moveaxis(planes, -1, -3)
    if planes.shape[-2:] != sides:
        raise InputError(f"{name} must have shape [coils, {sides[0]}, {sides[1]}], not {list(saved_shape)}")
    return planes.astype(complex)


def arranged_maps(array: np.ndarray, sides: tuple[int, ...] | None = None) -> np.ndarray:
    """Saved coil maps as (C, H, W), or as (S, C, H, W) for several slices.

    They may have the coils last, and the complex parts on a first or last axis of 2. Without the images' `sides`, the
    coils are on the shorter of the two axes that could count them.
    """
    # Maps may be real, so those of shape (2, H, W) could belong to two coils.
    planes = _as_planes(array, "the coil maps", pairs_from_axes=4)
    sides = sides or (planes.shape[-3:-1] if planes.shape[-1] < planes.shape[-3] else planes.shape[-2:])
    return _with_sides(planes, sides, "the coil maps", array.shape)


def maps_of_one_slice(array: np.ndarray, sides: tuple[int, int] | None = None) -> np.ndarray:
    """`arranged_maps` for one set of maps (C, H, W)."""
    maps = arranged_maps(array, sides)
    if maps.ndim > 3:
        raise InputError(f"the coil maps of shape {list(array.shape)} are for several slices; give those of one")
    return maps


def _has_coils_last(spectra: np.ndarray) -> bool:
    """Whether the last axis, and not the third from last, counts the coils, or a single coil's slices.

    Along an axis of frequencies the energy has a sharp peak, and from coil to coil it has none. Where that does not
    tell the two axes apart, the shorter one counts the coils.
    """
    energy = np.square(abs(spectra), dtype=float).reshape(-1, *spectra.shape[-3:]).sum((0, 2))
    first, last = (profile.max() / profile[profile > 0].mean() for profile in (energy.sum(1), energy.sum(0)))
    if max(first, last) > _CLEARLY_SHARPER * min(first, last):
        return bool(first > last)
    return spectra.shape[-1] < spectra.shape[-3]


def arranged_kspace(array: np.ndarray, sides: tuple[int, ...] | None = None) -> np.ndarray:
    """Saved k-space as (C, H, W) or (S, C, H, W), from the layouts of `arranged_maps`. It needs no `sides`."""
    planes = _as_planes(array, "k-space", pairs_from_axes=3)
    if planes.dtype.kind != "c":
        raise InputError("k-space must be complex, or have real and imaginary parts on a first or last axis of 2")
    if sides:
        return _with_sides(planes, sides, "k-space", array.shape)
    return (np.moveaxis(planes, -1, -3) if _has_coils_last(planes) else planes).astype(complex)
