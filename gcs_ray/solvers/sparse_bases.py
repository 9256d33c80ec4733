"""The option `basis` of `lasso` and `sparse_gen`: a named basis, a wavelet, or a file that holds a matrix."""

from pathlib import Path
from typing import Annotated

from gcs_ray.contracts.operator import Domain
from gcs_ray.operators.bases import BASIS_NAMES
from gcs_ray.operators.wavelets import WAVELET_NAMES, Extension, Wavelets, levels_and_extension
from gcs_ray.options.array_inputs import array_input
from gcs_ray.options.inputs import Input, Reader, read_by
from gcs_ray.runtime.errors import InputError, suggest


def _read_basis(reader: Reader, given: object) -> Input | str:
    if isinstance(given, str) and given in (*BASIS_NAMES, *WAVELET_NAMES):
        return given
    # The end of a name like "bior2.2" is no file's suffix.
    if isinstance(given, str) and not Path(given).suffix.strip(".0123456789"):
        examples = ("pixel", "dct", "dct-2d", "hadamard", "haar", "db4", "sym8", "coif2")
        raise InputError(f"it is neither a basis, an orthogonal wavelet nor a file. {suggest(given, examples)}")
    return array_input(reader, given)


SparseBasis = Annotated[Input | str, read_by(_read_basis)]


def wavelets_for(
    basis: Input | str, shape: tuple[int, ...], levels: int | None = None, extension: Extension | None = None
) -> Wavelets | None:
    """The transform of signals of this shape, or None if `basis` is no wavelet."""
    if not (isinstance(basis, str) and basis in WAVELET_NAMES):
        return None
    return Wavelets(Domain(shape), basis, *levels_and_extension(basis, shape, levels, extension))
