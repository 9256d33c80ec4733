"""Any of the tables, by name, straight from some sweeps' outputs."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from gcs_analysis.data.axes import select
from gcs_analysis.data.loading import Location, load_shown, open_sweeps
from gcs_analysis.data.sweeps import spec_success
from gcs_analysis.stats.diagnosis import diagnose
from gcs_analysis.stats.paired import compare
from gcs_analysis.stats.summary import summarise, transitions
from gcs_ray.core.errors import InputError

_TABLES: dict[str, Callable[..., pd.DataFrame]] = {
    "summary": summarise,
    "transitions": transitions,
    "compare": compare,
    "failures": diagnose,
}


def table_of(
    outs: Sequence[Location], kind: str, arguments: Sequence[str], options: Mapping[str, Any], everything: bool = False
) -> pd.DataFrame:
    """`arguments` and `options` are those of the table's function; `options` may also hold `where`."""
    accepted = inspect.signature(_TABLES[kind]).parameters
    if unused := [name for name in options if name not in (*accepted, "where")]:
        raise InputError(f"the {kind} table has no use for {', '.join(unused)}")
    settings = {**options, **spec_success(open_sweeps(outs), options)}
    frame = select(load_shown(outs, everything), options.get("where", {}))
    return _TABLES[kind](frame, *arguments, **{name: settings[name] for name in settings if name in accepted})
