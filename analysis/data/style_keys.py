"""Keys of `labels` and `colours` that name nothing in the results, which are most likely mistyped.

They are reported and not refused, since one style may serve several sweeps.
"""

from collections.abc import Iterable, Set
from difflib import get_close_matches

import pandas as pd

from gcs_analysis.data.axes import shown
from gcs_analysis.data.trials import Trials
from gcs_analysis.data.wording import Labels, column_name
from gcs_ray.core.progress import say
from gcs_ray.core.scores import STATS_PREFIX
from gcs_ray.core.style import Style


def report_unknown_keys(trials: Trials, styles: Iterable[Style]) -> None:
    """Name each such key once on standard error, with the nearest key that would have an effect."""
    styles = [style for style in styles if style.labels or isinstance(style.colours, dict)]
    if not styles or trials.cells.empty:
        return
    values = {name: _values(column) for name, column in trials.cells.drop(columns="cell_id").items()}
    labels = {key: text for style in styles for key, text in style.labels.items()}
    # A figure loads only the scores that it needs, so SSIM and solvers' statistics may be there unseen.
    known = {*values, *trials.scores, "success", "ssim"}.union(*values.values())
    for key in labels:
        if key not in known and not key.startswith(STATS_PREFIX):
            _report("labels", key, "column, value or score", known)
    parts = _parts_of_names(values, {}) | _parts_of_names(values, labels)
    for key in dict.fromkeys(key for style in styles if isinstance(style.colours, dict) for key in style.colours):
        if not _is_made_of(key, parts):
            _report("colours", key, "line", parts)


def _values(column: pd.Series) -> set[str]:
    """As they are printed. A column's categories still have the labels of trials that the user has filtered out."""
    categories = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else ()
    return {shown(value) for value in (*column.drop_duplicates(), *categories)}


def _parts_of_names(values: dict[str, set[str]], labels: Labels) -> set[str]:
    """What a line's name can be made of, such as "lm" and "restarts = 5"."""
    named = {(column_name(name, labels), labels.get(value, value)) for name in values for value in values[name]}
    return {part for name, value in named for part in (value, f"{name} = {value}")}


def _is_made_of(name: str, parts: Set[str]) -> bool:
    """Whether it is some `parts` with commas between them. A part may have commas of its own."""
    words, ends = name.split(", "), {0}
    for end in range(1, len(words) + 1):
        if any(", ".join(words[start:end]) in parts for start in ends):
            ends.add(end)
    return len(words) in ends


def _report(option: str, key: str, what: str, known: Set[str]) -> None:
    nearest = get_close_matches(key, known, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    say(f"The key {key!r} of {option} has no effect: no {what} in these results has that name.{hint}")
