"""Recovery from Cartesian k-space as it is usually saved: a spectrum for each coil, with zeros in its gaps."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.fft
import torch
from torch import Tensor, nn

from gcs_ray.core.errors import InputError, option
from gcs_ray.core.operator import Domain
from gcs_ray.core.prior import Prior
from gcs_ray.data.arrays import as_array
from gcs_ray.operators.centring import image_shift_phases, mask_looks_centred, spectra_look_centred
from gcs_ray.operators.coils import Sense, coil_planes, coil_spectra, image_sides, sense, simulated_maps
from gcs_ray.operators.masks import mask_rows
from gcs_ray.priors.networks.decoder import prepare
from gcs_ray.recovery.recover import Recovery, absent_prior, recover

_PLANE = (-2, -1)


def _arranged(kspace: np.ndarray, maps: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
    """The spectra (S, C, H, W), and the maps (S, C, H, W) or (1, C, H, W)."""
    if kspace.dtype.kind != "c" and 2 not in (kspace.shape[0], kspace.shape[-1]):
        raise InputError("k-space must be complex, or have real and imaginary parts on a first or last axis of 2")
    if isinstance(maps, int):
        if maps < 1:
            raise InputError(f"{option('coils', maps)} must be at least 1, or a file of maps")
        sides = coil_planes(kspace, "k-space").shape[-2:]
        planes = coil_planes(kspace, "k-space", sides)
        if maps not in (1, planes.shape[-3]):
            raise InputError(f"k-space of shape {list(kspace.shape)} does not have {maps} coils")
        return planes.reshape(-1, maps, *sides), simulated_maps(maps, sides)[None]
    maps = coil_planes(maps, "the coil maps")
    maps = maps.reshape(-1, *maps.shape[-3:])
    planes = coil_planes(kspace, "k-space", maps.shape[-2:])
    planes = planes.reshape(-1, *(maps.shape if maps.shape[1] == 1 else planes.shape)[-3:])
    if planes.shape[1] != maps.shape[1] or len(maps) not in (1, len(planes)):
        raise InputError(
            f"as slices x coils x height x width, k-space has shape {list(planes.shape)}, but the maps have "
            f"{list(maps.shape)}"
        )
    return planes, maps


def _is_centred(spectra: np.ndarray) -> bool:
    sides, moduli = spectra.shape[-2:], np.linalg.norm(spectra, axis=(0, 1))
    for centred, seen in ((True, moduli), (False, np.fft.fftshift(moduli))):
        if spectra_look_centred(seen, np.ones(sides), sides):
            return centred
    raise InputError(
        "the energy of k-space is neither in its middle nor in its corners, so it does not show where frequency zero "
        f"is. Give {option('centred', True)} or {option('centred', False)}"
    )


def _masks(spectra: np.ndarray, mask: np.ndarray | None, centred: bool) -> np.ndarray:
    """(S, H, W), for spectra with frequency zero at index 0, as these masks have it too."""
    is_filled, sides = np.asarray(spectra.any(1)), spectra.shape[-2:]
    if mask is None:
        # A slice with no data at all is solved as well, and gives zeros.
        return is_filled | ~is_filled.any(_PLANE, keepdims=True)
    given = np.zeros(sides, bool)
    given.flat[rows := mask_rows(mask, sides, "dft-2d", centred)] = True
    if mask_looks_centred(rows, sides) or (given & is_filled.any(0)).sum() < given.sum() / 2:
        raise InputError(
            "the mask does not fit this k-space: it marks mostly zeros, or has frequency zero in another place. "
            "Shift or transpose it, or leave it out to have it read from the zeros of k-space"
        )
    return np.broadcast_to(given, is_filled.shape)


def _without_image_shift(spectra: np.ndarray, maps: np.ndarray, centred: bool) -> np.ndarray:
    """As spectra of fft2(x), where they may be those of fft2(ifftshift(x)). Centred k-space usually is.

    The maps tell: under the right convention, they explain more of the coils' zero-filled images.
    """
    sides = spectra.shape[-2:]
    shifted = spectra * image_shift_phases(np.arange(np.prod(sides)), sides).reshape(sides)
    usual, other = (shifted, spectra) if centred else (spectra, shifted)
    middle = len(spectra) // 2
    own = maps[middle % len(maps)]
    directions = own.conj() / np.linalg.norm(own, axis=0).clip(min=1e-300)
    fits = [np.linalg.norm((directions * scipy.fft.ifft2(one[middle])).sum(0)) for one in (usual, other)]
    return other if fits[1] > 1.001 * fits[0] else usual


def _problems(
    spectra: np.ndarray, maps: np.ndarray, masks: np.ndarray, domain: Domain
) -> Iterator[tuple[Sense, np.ndarray]]:
    """A and b for all the slices if they share their maps and mask, and otherwise for each."""
    size = len(spectra) if len(maps) == 1 and (masks == masks[0]).all() else 1
    for at in range(0, len(spectra), size):
        operator = sense(coil_spectra(domain, maps[at % len(maps)]), torch.from_numpy(np.flatnonzero(masks[at])))
        yield operator, spectra[at : at + size, :, masks[at]].reshape(size, -1)


def recover_kspace(
    kspace: Any,
    maps: Any,
    solver: str | None = None,
    *,
    decoder: nn.Module | Prior | None = None,
    mask: Any = None,
    centred: bool | None = None,
    device: str | None = None,
    **options: Any,
) -> Recovery[Any]:
    """Recover images from undersampled Cartesian k-space, under the orthonormal DFT.

    Args:
        kspace: (C, H, W), or (S, C, H, W) for S slices. The coils may be last, and the complex parts on an axis of 2.
        maps: The coils' sensitivities (C, H, W) or (S, C, H, W); or 1 for a single flat coil.
        solver: A kind of solver; by default "tv", or with a `decoder` as in `recover`.
        decoder: A network, for the solvers that need one. Without it the images are complex.
        mask: The points (H, W), or the lines, to use. By default those where any coil's value is not zero.
        centred: Whether frequency zero is in the middle of k-space and mask. By default the data show it.
        device: Where to compute.
        options: Any others of `recover`, and the solver's, such as alpha=0.005.

    Returns:
        As `recover` does, with x of shape (H, W) for one slice and (S, H, W) for several.

    Raises:
        InputError: If the arguments do not fit together.
    """
    spectra, maps = _arranged(as_array(kspace), maps if isinstance(maps, int) else as_array(maps))
    sides, centred = spectra.shape[-2:], _is_centred(spectra) if centred is None else centred
    if decoder is None:
        decoder = absent_prior(None, sides, device, is_complex=True)
    elif not isinstance(decoder, Prior):
        decoder = prepare(decoder, options.pop("latent_shape", None), device=device)
    if decoder.n != np.prod(sides) or (len(decoder.shape) > 1 and image_sides(decoder.shape) != sides):
        raise InputError(f"k-space has sides {list(sides)}, but the network's signals have shape {list(decoder.shape)}")
    spectra = np.fft.ifftshift(spectra, _PLANE) if centred else spectra
    masks = _masks(spectra, None if mask is None else as_array(mask), centred)
    problems = _problems(_without_image_shift(spectra, maps, centred), maps, masks, Domain(sides, decoder.is_complex))
    results = [vars(recover(decoder, operator, b, solver, **options)) for operator, b in problems]

    def joined(name: str) -> Any:
        values: Any = np.concatenate([result[name] for result in results])
        values = values.reshape(-1, *sides) if name in ("x", "spread") else values
        if isinstance(kspace, Tensor) and name not in ("status", "iterations"):
            values = torch.tensor(values, device=kspace.device)
        return values[0] if len(spectra) == 1 else values

    return Recovery(**{name: joined(name) for name, value in results[0].items() if value is not None})
