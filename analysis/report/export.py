"""A table as CSV, Markdown or LaTeX. Labels are users' text, and stay text in each."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from gcs_ray.core.errors import require_choice

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row these would be read as arguments of the line break before it.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
# An underscore between letters is plain text in Markdown, and column names are full of them.
_MARKDOWN = re.compile(r"[\\`*\[\]|&$~]|<(?! )|(?<![^\W_])_|_(?![^\W_])")


def render(table: pd.DataFrame, form: str = "markdown") -> str:
    """CSV keeps every digit. The others round, put each interval beside its value, and end with the notes."""
    writers = {"csv": _csv, "markdown": _markdown, "latex": _latex}
    require_choice("format", form, writers)
    return writers[form](table)


def for_reading(
    table: pd.DataFrame, text: Callable[[str], str] = str, number: Callable[[str], str] = str
) -> tuple[list[str], list[list[str]], list[bool]]:
    """The header, the rows, and which columns hold numbers. Counts of mishaps appear if there were any."""

    def entry(value: Any, digits: int = 3) -> str:
        if pd.isna(value):
            return "-"
        if not isinstance(value, int | float | np.number):
            return text(" ".join(str(value).split()))
        if isinstance(value, int | np.integer):
            return number(str(value))
        return number(f"{value:.0f}" if 100 <= abs(float(value)) < 1e5 else f"{value:.{digits}g}")

    ends = {f"{name}_{end}" for name in table for end in ("low", "high")}
    idle = {
        name for name in ("pending", "errors", "nans", "zeros", "unknown") if name in table and not table[name].any()
    }
    names = [name for name in table if name not in ends | idle]
    columns = []
    for name in names:
        column = [entry(value, 4 if name == "coherence" else 3) for value in table[name]]
        if f"{name}_low" in table and f"{name}_high" in table:
            column = [
                middle if pd.isna(low) else f"{middle} ({entry(low)}, {entry(high)})"
                for middle, low, high in zip(column, table[f"{name}_low"], table[f"{name}_high"], strict=True)
            ]
        columns.append(column)
    rows = [list(row) for row in zip(*columns, strict=True)]
    return [text(name) for name in names], rows, [table[name].dtype.kind in "iuf" for name in names]


def _csv(table: pd.DataFrame) -> str:
    def defused(value: Any) -> Any:
        # A spreadsheet runs text that starts like a formula; after an apostrophe it shows it.
        formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if formula else value

    text = {name: column.astype(object).map(defused) for name, column in table.items() if column.dtype.kind == "O"}
    return table.assign(**text).rename(columns=defused).to_csv(index=False, lineterminator="\n")


def _markdown(table: pd.DataFrame) -> str:
    def escaped(text: str) -> str:
        return _MARKDOWN.sub(lambda match: "&lt;" if match[0] == "<" else "\\" + match[0], text)

    header, rows, numeric = for_reading(table, escaped)
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * (width - 1) + (":" if right else "-") for width, right in zip(widths, numeric, strict=True)]
    lines = [
        " | ".join(x.rjust(w) if right else x.ljust(w) for x, w, right in zip(row, widths, numeric, strict=True))
        for row in (header, rule, *rows)
    ]
    notes = "".join(f"\n{escaped(' '.join(note.split()))}" for note in table.attrs.get("notes", []))
    return "".join(f"| {line} |\n" for line in lines) + notes + "\n" * bool(notes)


def _latex(table: pd.DataFrame) -> str:
    def number(text: str) -> str:
        text = re.sub(r"e([+-]\d+)", lambda match: rf"\times10^{{{int(match[1])}}}", text)
        return "$" + text.replace("inf", r"\infty") + "$"

    header, rows, numeric = for_reading(table, lambda text: text.translate(str.maketrans(_LATEX)), number)
    head, *body = (" & ".join(row) + r" \\" for row in (header, *rows))
    lines = [
        *(f"% {' '.join(note.split())}" for note in table.attrs.get("notes", [])),
        r"\begin{tabular}{" + "".join("r" if right else "l" for right in numeric) + "}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"),
    ]
    return "\n".join(lines) + "\n"
