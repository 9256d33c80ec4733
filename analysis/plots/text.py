"""Users' text in figures, where it must stay text and fit."""

import textwrap

from matplotlib import rcParams

from gcs_analysis.formats.latex import latex_text

_LONGEST_LABEL = 60


def shortened(text: str) -> str:
    """A long label with its middle cut out, since labels tend to differ at their ends."""
    half = _LONGEST_LABEL // 2
    text = " ".join(text.split())
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}"


def literal(text: str) -> str:
    """Escape what matplotlib would typeset: dollar signs, or with `text.usetex` all that is special to LaTeX."""
    if rcParams["text.usetex"]:
        return "\n".join(map(latex_text, text.split("\n")))
    return text.replace("$", r"\$")


def wrapped(text: str, characters: int) -> str:
    """The text as `literal` gives it, in lines of at most this many characters."""
    return literal(textwrap.fill(text, characters))
