"""A table of numbers in a text file, as NumPy, pandas, MATLAB and spreadsheets write it."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gcs_ray.core.errors import InputError

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_FORM = "must be UTF-8 text of numbers alone, with decimal points and no header or row names"


def _data_lines(text: str) -> dict[int, str]:
    """The lines that hold data, by their number in the file, without comments or a delimiter that ends them all."""
    # A comment has a space after its mark, so a spreadsheet's #DIV/0! is not taken for one.
    numbered = enumerate((re.sub("#( .*|$)", "", line) for line in text.splitlines()), 1)
    lines = {number: line for number, line in numbered if line.strip(" \t,;")}
    if all(line.endswith((",", ";")) for line in lines.values()):
        return {number: line[:-1] for number, line in lines.items()}
    return lines


def _parse(lines: dict[int, str], path: Path) -> np.ndarray:
    text, reached = "".join(lines.values()), 0
    is_complex, last_line = bool(re.search(r"[ij](?<=\d.)", text)), next(reversed(lines.values()), "")
    delimiter = next((mark for mark in ";\t," if mark in last_line), None)

    def counted() -> Iterator[str]:
        nonlocal reached
        for number, line in lines.items():
            reached = number
            # MATLAB and spreadsheets write 1+2i for NumPy's 1+2j.
            yield re.sub(r"(?<=\d)i", "j", line) if is_complex else line

    try:
        with warnings.catch_warnings(action="ignore"):
            array = np.loadtxt(
                counted(), complex if is_complex else float, delimiter=delimiter, quotechar='"', comments=None, ndmin=1
            )
    except ValueError as error:
        # NumPy's own row numbers skip the lines that hold no data.
        raise InputError(f"{path} {_FORM}. In line {reached}, {str(error).partition(' at row')[0]}") from None
    return array if is_complex or re.search("[.eEnN]", text) else array.astype(np.int64)


def read_text(path: Path) -> np.ndarray:
    """An array with a row for each line: complex, real, or of integers if no number has a decimal point."""
    try:
        array = _parse(_data_lines(path.read_text("utf-8-sig")), path)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} {_FORM}: {error}") from None
    # pandas writes these numbers unless it is told not to.
    if array.ndim == 2 and array.shape[1] > 2 and (array[0] == np.arange(array.shape[1])).all():
        raise InputError(f"{path} starts with 0, 1, 2..., which looks like a header; save it with header=False")
    if array.ndim == 2 and len(array) > 2 and (array[:, 0] == np.arange(len(array))).all():
        raise InputError(
            f"{path} has 0, 1, 2... as its first column, which looks like row names; save with index=False"
        )
    return array
