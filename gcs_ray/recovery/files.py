"""The user's measurement files, turned into the A and b that `recover` takes; and its result, as a file."""

import io
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, PositiveFloat

from gcs_ray.core.errors import InputError, option
from gcs_ray.core.files import write_atomically
from gcs_ray.core.inputs import ArrayInput, CodeInput, Input, SignalsInput
from gcs_ray.core.prior import PriorInfo
from gcs_ray.data.arrays import as_matrix, pairs_as_complex
from gcs_ray.data.signals import fit_shape
from gcs_ray.operators.bases import BasisInput, basis_for
from gcs_ray.operators.centring import fourier_axes, image_shift_phases, spectra_look_centred
from gcs_ray.operators.coils import CoilsInput
from gcs_ray.operators.masks import mask_rows
from gcs_ray.operators.rows import rows_of
from gcs_ray.recovery.recover import Recovery

_MEANINGS = {
    "approximate": "the fit is not exact, and the estimated error comes from measurements that were held out. That is "
    "to be expected of a real image, which lies outside the network's range, or under noise (give --noise). If "
    "neither applies, check the order of A's columns and the scale of b, and try --set restarts=99.",
    "poor_fit": "the fit hardly predicts the measurements, so x is not to be trusted. Either A does not describe "
    "how b was made (check order, scale and --centred), or the network cannot draw such signals, or a baseline's "
    "alpha is too large, or there are too few measurements for so much noise.",
    "underdetermined": "there are too few independent measurements to single out a signal, so this one may "
    "be wrong however well it fits.",
    "max_iterations": "the solver had not finished; give --set max_iterations=N.",
    "nan": "the network or the operator gave NaN from every start.",
}


class Measured(BaseModel):
    """b is `measurements` as stored or `images` in [0, 1]. A is from `matrix`, `basis`, `coils` or `operator`."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, allow_inf_nan=False)

    measurements: ArrayInput | None = None
    images: SignalsInput | None = None
    matrix: ArrayInput | None = None
    basis: BasisInput | None = None
    mask: ArrayInput | None = None
    centred: bool | None = None
    scale: PositiveFloat = 1.0
    coils: CoilsInput | None = None
    operator: CodeInput | None = None
    operator_args: dict[str, Any] = {}

    def is_read_from(self, path: Path) -> bool:
        return any(isinstance(file, Input) and file.path and file.path.samefile(path) for _, file in self)

    def shown_shape(self) -> tuple[int, ...] | None:
        """That of one signal, where the images, a whole mask or the matrix show it."""
        if self.matrix:
            return self.matrix.value.shape[-1:]
        if self.images and self.basis:
            return self.images.value.shape[1:]
        return self.mask.value.shape if self.mask and self.mask.value.squeeze().ndim == 2 else None

    def readings(self, info: PriorInfo, magnitude: bool) -> tuple[Any, dict[str, np.ndarray]]:
        """A; and b under each convention that it may follow, by a description of that if there are several."""
        file = self.measurements or self.images
        assert file
        b = file.value.reshape(len(file.value), -1) if self.images and not self.basis else file.value
        if self.operator:
            return partial(self.operator.value.load(), **self.operator_args), {"": b}
        if self.matrix:
            matrix = as_matrix(self.matrix.value, info.n)
            return matrix, {"": b[:, 0] if b.shape == (*matrix.shape[-2:-1], 1) else b}
        return self._of_basis(file, info, magnitude)

    def _of_basis(self, file: Input, info: PriorInfo, magnitude: bool) -> tuple[Any, dict[str, np.ndarray]]:
        assert self.basis
        b, basis, axes = file.value, basis_for(self.basis, info.domain), fourier_axes(self.basis, info.shape)
        mask = self.mask.value if self.mask else np.ones(info.shape, bool)
        rows, saved = (mask_rows(mask, info.shape, self.basis, centred) for centred in (self.centred, False))
        is_complex, m = (basis.is_complex or info.is_complex) and not magnitude, len(rows)
        if (
            is_complex
            and b.dtype.kind != "c"
            and b.ndim > 1
            and (b.shape[-2:] == (m, 2) or (len(b), b.shape[-1]) == (2, m))
        ):
            b = pairs_as_complex(b, -1 if b.shape[-2:] == (m, 2) else 0)
        b = b[:, 0] if b.shape == (m, 1) else b
        if self.images or b.ndim > 2 or not (b.shape[-1:] == (m,) or b.size % info.n) or m == info.n:
            # Whole images or spectra, with anything at all in the places that were not measured.
            b = fit_shape(np.atleast_2d(b), info.shape, file.reference, is_complex).reshape(-1, info.n)
            b = b[:, saved][0] if file.value.ndim == 1 else b[:, saved]
        if axes and self.centred is None and b.shape[-1] == m:
            spectra = np.zeros((*b.shape[:-1], info.n))
            spectra[..., saved] = abs(b)
            if spectra_look_centred(spectra, np.isin(np.arange(info.n), saved), axes):
                raise InputError(
                    f"{file.reference} seems to have frequency zero in its middle, as after fftshift. If so, give "
                    f"{option('centred', True)}; if frequency zero is its first entry, give {option('centred', False)}"
                )
        operator = rows_of(basis, torch.from_numpy(rows), self.scale)
        if not (self.centred and is_complex and b.shape[-1] == m):
            return operator, {"": b}
        return operator, {"fftshift(fft(ifftshift(x)))": b * image_shift_phases(rows, axes), "fftshift(fft(x))": b}


def write_recovery(result: Recovery[np.ndarray], shape: tuple[int, ...], out: Path) -> None:
    arrays: dict[str, Any] = {name: np.asarray(value) for name, value in vars(result).items() if value is not None}
    arrays |= {name: arrays[name].reshape(*result.residual.shape, *shape) for name in arrays.keys() & {"x", "spread"}}
    # NumPy would pickle an array of Python strings.
    arrays["status"] = arrays["status"].astype(str)
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    write_atomically(out, buffer.getvalue())


def describe(result: Recovery[np.ndarray]) -> Iterator[str]:
    """A line for each signal, then what each status other than a good fit's means."""
    statuses, residuals, errors = np.atleast_1d(result.status, result.residual, result.estimated_error)
    for index, (status, residual, error) in enumerate(zip(statuses, residuals, errors, strict=True)):
        estimate = "" if np.isnan(error) else f", estimated error {error:.2g}"
        yield f"signal {index}: {status}, relative residual {residual:.2g}{estimate}"
    for status, count in Counter(statuses).items():
        if status in _MEANINGS:
            word = "Note" if status == "approximate" else "Warning"
            yield f"{word}: {count} of {len(statuses)} {status}: {_MEANINGS[status]}"
