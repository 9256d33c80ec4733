"""What columns, scores and methods are called in figures, captions and tables. `labels` are the user's own names."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress

import pandas as pd

from gcs_analysis.data.axes import ACCELERATION, count_distinct, section_of, shown
from gcs_ray.storage.schema import LABELS, NO_NETWORK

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
# The values of these columns are names of files, which need no "column = " before them.
_FILES = ("network_id", "network_weights", "signal_data")
# These options keep their section in their name: "network seed" is clear, and "seed" is not.
_VAGUE = ("", "kind", "id", "index", "seed", "weights", "norm", "revision", "version", "data", "files", "args")
_OF_METHODS = ("solver", "network", "measurement")
# These say how hard the problem is, and not how it is approached.
_CONDITIONS = ("n", "noise", ACCELERATION, "measurement_snr_db", "measurement_outliers", "measurement_bits")


def score_name(score: str, labels: Labels) -> str:
    return labels.get(score, _SCORES.get(score, score))


def column_name(column: str, labels: Labels) -> str:
    """Such as "restarts" for solver_restarts."""
    section, _, option = column.partition("_")
    name = option if section_of(column) == section and option not in _VAGUE else column
    return labels.get(column, name.replace("_", " "))


def value_name(value: object, labels: Labels) -> str:
    return labels.get(shown(value), shown(value))


def row_names(keys: pd.DataFrame, labels: Labels, shorten: Callable[[str], str] = str) -> list[str]:
    """Each row of `keys` in words, such as "lm, vae, restarts = 5". `shorten` is applied to each name and value.

    A solver's network is not named if it has none, or if there is only one. An option is not named in a row that lacks
    it, unless nothing else would be said.
    """
    if keys.columns.empty:
        return [""] * len(keys)
    if "solver" in keys and "network" in keys:
        networks = keys["network"].astype(object).replace(NO_NETWORK, None)
        is_needed = networks.nunique() > 1 or keys.drop(columns="network").duplicated().any()
        keys = keys.assign(network=networks if is_needed else None)

    def words(column: str, value: object) -> str:
        text = shorten(value_name(value, labels))
        if column in LABELS or (column in _FILES and not pd.isna(value)):
            return text
        return f"{shorten(column_name(column, labels))} = {text}"

    rows = [dict(zip(keys, row, strict=True)) for row in zip(*(keys[name] for name in keys), strict=True)]
    said = [{name: value for name, value in row.items() if not pd.isna(value)} or row for row in rows]
    return [", ".join(words(*item) for item in row.items()) for row in said]


def listed(words: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def method_axes(axes: Sequence[str]) -> list[str]:
    """Those of the axes that describe a method: its solver, network and way of sampling. Labels come before options."""
    own = [axis for section in _OF_METHODS for axis in axes if section_of(axis) == section and axis not in _CONDITIONS]
    return sorted(own, key=lambda axis: (section_of(axis) == "measurement", axis not in LABELS))


def compared_axes(keys: pd.DataFrame, amount: Sequence[str], only_methods: bool = False) -> list[str]:
    """Which columns of `keys` tell apart what is compared. The others, with the `amount` measured, are the setting.

    Solvers and networks are compared. If that leaves each without a rival in its setting, ways of sampling are too;
    and failing that whatever else varies, unless `only_methods` are wanted.
    """
    axes = list(keys.columns.drop(amount))
    methods = method_axes(axes)
    choices = [[axis for axis in methods if section_of(axis) != "measurement"], methods]
    if not only_methods:
        choices.append([*methods, *(axis for axis in axes if axis not in methods and axis != "n")])
    has_rivals = (
        count_distinct(keys, [a for a in axes if a not in own]) < count_distinct(keys, axes) for own in choices
    )
    return next(compress(choices, has_rivals), choices[-1])
