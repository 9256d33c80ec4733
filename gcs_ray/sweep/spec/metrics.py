"""A spec's `metrics`: each is the name of a kind, a function or class, "file.py:name", or a table of options."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import cast

from gcs_ray.contracts.metric import Metric
from gcs_ray.options.code_inputs import code_input
from gcs_ray.options.inputs import Reader
from gcs_ray.runtime.errors import InputError
from gcs_ray.storage.schema import CELLS, LABELS, ROWS, TUNED_PREFIX
from gcs_ray.storage.scores import SCORES, STATS_PREFIX
from gcs_ray.sweep.spec.axes import expand

# A metric's name becomes a column, so it must differ from the other columns that the results or the analysis have.
_TAKEN = {*ROWS.names, *CELLS.names, "success", "seed", "variant", "planned", "adaptive", "current", "draws_revision"}
_TAKEN_PREFIXES = (*(f"{label}_" for label in LABELS), STATS_PREFIX, TUNED_PREFIX)


def _table(given: object, reader: Reader) -> Mapping[str, object]:
    """A metric in any of its short forms, as a table of options."""
    if isinstance(given, Mapping):
        return {"kind": "custom", **given} if "function" in given else given
    if isinstance(given, str) and ":" not in given:
        return {"kind": given}
    found = given
    # Code that cannot be imported is reported where the metric is checked, which may be in a job that has its packages.
    with contextlib.suppress(InputError):
        if isinstance(given, str) and (code := reader.once(code_input, given)).is_code:
            found = code.value.load()
    is_kind = isinstance(found, type) and issubclass(found, Metric)
    return {"kind": given} if is_kind else {"kind": "custom", "function": given}


def read_metrics(listed: Sequence[object], reader: Reader) -> tuple[Metric, ...]:
    metrics: dict[str, Metric] = {}
    for index, given in enumerate(listed):
        if isinstance(given, str) and given in SCORES:
            continue  # Every trial has it anyway.
        where = f"metrics[{index}]"
        metric, *others = cast(
            tuple[Metric, ...], expand("metric", _table(given, reader), f"{where}.", reader).variants
        )
        if others:
            raise InputError(f"{where} has a list of values, but a metric is one column; give each its own entry")
        if not re.fullmatch(r"[^\W\d][\w-]*", metric.label) or metric.label == "lambda":
            raise InputError(f"{where} needs a name of letters, digits, _ and -, which {metric.label!r} is not")
        if metric.label in {*_TAKEN, *metrics} or metric.label.startswith(_TAKEN_PREFIXES):
            raise InputError(f"{where} is called {metric.label!r}, which could be another column; give it another name")
        metrics[metric.label] = metric
    return tuple(metrics.values())
