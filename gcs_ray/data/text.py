"""A table of numbers in a text file, as NumPy, pandas, MATLAB and spreadsheets write it."""

import re
import warnings
from collections.abc import Iterator

import numpy as np

from gcs_ray.data.places import Place
from gcs_ray.runtime.errors import InputError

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


def _parse(lines: dict[int, str], path: Place) -> np.ndarray:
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


def _are_labels(cells: list[str], others: np.ndarray) -> bool:
    """Whether these are rising whole numbers that count from 0 or 1, or that stand beside `others` with fractions."""
    if len(cells) < 2 or not all(cell.isdecimal() for cell in cells):
        return False
    numbers = np.array(cells, float)
    is_count = len(cells) > 2 and numbers[0] <= 1 and (np.diff(numbers) == 1).all()
    return bool(is_count or ((np.diff(numbers) > 0).all() and (others != others.round()).mean() > 0.5))


def read_text(path: Place) -> np.ndarray:
    """An array with a row for each line: complex, real, or of integers if no number has a decimal point."""
    try:
        lines = _data_lines(path.read_bytes().decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} {_FORM}: {error}") from None
    array, cells = _parse(lines, path), re.compile(r'[^\s,;"]+')
    if array.ndim == 2:
        header = cells.findall(next(iter(lines.values())))
        names = [next(cells.finditer(line))[0] for line in lines.values()]
        for found, others, place, advice in (
            (header, array[1:], "line, which looks like a header", "header=False"),
            (names, array[:, 1:], "column, which looks like row names", "index=False"),
        ):
            if _are_labels(found, others):
                raise InputError(
                    f"{path} has {', '.join(found[:3])}... as its first {place}. Save it without, as by pandas's "
                    f"{advice}; or, if they are data, write the first as {found[0]}.0"
                )
    return array
