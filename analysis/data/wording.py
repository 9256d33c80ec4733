"""What columns, scores and methods are called in figures, captions and tables. `labels` are the user's own names."""

from collections.abc import Callable, Mapping, Sequence

import pandas as pd

from gcs_analysis.data.axes import part_of, shown
from gcs_ray.core.schema import LABELS, NO_NETWORK

Labels = Mapping[str, str]
_SCORES = {
    "rre": "relative error",
    "latent_rre": "relative error of the latent",
    "representation_rre": "representation error",
    "mse": "squared error per entry",
    "psnr": "PSNR (dB)",
    "ssim": "SSIM",
    "residual": "relative residual",
}
# The values of these say what they are.
_FILES = ("network_id", "network_weights", "signal_data")
# Without its section, such an option would not say what it is.
_VAGUE = ("", "kind", "id", "index", "seed", "weights", "norm", "revision", "version", "data", "files", "args")


def score_name(score: str, labels: Labels) -> str:
    return labels.get(score, _SCORES.get(score, score))


def column_name(column: str, labels: Labels) -> str:
    part, _, option = column.partition("_")
    return labels.get(column, (column if option in _VAGUE or part_of(column) != part else option).replace("_", " "))


def value_name(value: object, labels: Labels) -> str:
    return labels.get(shown(value), shown(value))


def row_names(keys: pd.DataFrame, labels: Labels, fit: Callable[[str], str] = str) -> list[str]:
    """Each row of `keys` in words. A label or a file speaks for itself, and `fit` is applied to each name and value.

    Beside a solver, a baseline's missing network is not named, nor is the only network that there is. An option is not
    named for the entries that do not have it, unless nothing else would be said.
    """
    if "solver" in keys and "network" in keys:
        networks = keys["network"].astype(object).replace(NO_NETWORK, None)
        is_needed = networks.nunique() > 1 or keys.drop(columns="network").duplicated().any()
        keys = keys.assign(network=networks if is_needed else None)

    def words(column: str, value: object) -> str:
        text = fit(value_name(value, labels))
        return (
            text
            if column in LABELS or (column in _FILES and not pd.isna(value))
            else f"{fit(column_name(column, labels))} = {text}"
        )

    rows = [dict(zip(keys, row, strict=True)) for row in zip(*(keys[name] for name in keys), strict=True)]
    said = [{name: value for name, value in row.items() if not pd.isna(value)} or row for row in rows]
    return [", ".join(words(*item) for item in row.items()) for row in said] if len(keys.columns) else [""] * len(keys)


def listed(words: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def method_axes(axes: Sequence[str]) -> list[str]:
    """Those that describe a method, which is a solver with its network. Labels come before options."""
    own = [axis for part in ("solver", "network") for axis in axes if part_of(axis) == part and axis != "n"]
    return sorted(own, key=lambda axis: axis not in LABELS)
