"""The table of cells: their labels, with `config` spelt out as columns."""

import json
from collections.abc import Mapping
from typing import Any

import pandas as pd
import pyarrow as pa

from gcs_analysis.data.axes import as_text, part_of
from gcs_analysis.data.names import Aliases, readable, with_one_label_each
from gcs_ray.core.identity import REVISED_PARTS, Identity, argument_columns
from gcs_ray.core.output import MANIFEST, PLAN, DamagedFileError, Output
from gcs_ray.core.progress import say
from gcs_ray.core.schema import CELLS, LABELS, NO_NETWORK, TUNING

DESCRIPTION = [*LABELS, "m", "k", "n", "noise", "config"]


def spec_of(output: Output) -> dict[str, Any]:
    """The resolved spec; empty where only the results were kept."""
    spec: dict[str, Any] = output.read_record(MANIFEST).get("spec", {})
    return spec


def plan_of(output: Output) -> pd.DataFrame:
    """The cells of the latest spec; none where only the results were kept."""
    try:
        plan = output.read_table(PLAN)
        return plan.cast(pa.schema([*CELLS, *TUNING][: plan.num_columns])).to_pandas()
    except DamagedFileError as error:
        say(f"Skipped: {error}. `gcs-ray run` writes it again.")
    except FileNotFoundError:
        pass
    return CELLS.empty_table().to_pandas()


def _variants(cells: pd.DataFrame) -> pd.Series:
    """1, 2, ... for curves that look alike and differ. One clash at any m keeps the outputs apart at every m."""
    curve = cells.groupby([name for name in DESCRIPTION if name != "m"], dropna=False).ngroup()
    clashes = cells.duplicated(DESCRIPTION).groupby(curve).transform("any")
    origin = cells["output"] * len(cells) + cells.groupby([curve, "m", "output"]).cumcount()
    return origin.where(clashes, 0).groupby(curve).rank(method="dense").astype(int)


def categories(values: Any) -> pd.Categorical:
    return pd.Categorical.from_codes(*pd.factorize(pd.Series(values, dtype=object)))


def _in_the_specs_order(solvers: pd.Categorical, outputs: list[Output]) -> pd.Categorical:
    """A plan goes network by network, which would put a baseline among the first network's solvers."""
    tables = (output.read_record(MANIFEST).get("labels", {}).get("solver", {}) for output in outputs)
    listed = [label for table in tables for label in table.values() if label in solvers.categories]
    return solvers.reorder_categories(list(dict.fromkeys([*listed, *solvers.categories])))


def _column(values: list[Any], references: Mapping[str, str]) -> tuple[Any, dict[str, str]]:
    """Numbers, or text for people; and the stored spelling of the values that are shown otherwise."""
    numbers = pd.Series(values) if all(type(value) in (int, float, type(None)) for value in values) else None
    if numbers is not None and numbers.dtype.kind in "iuf":
        return numbers.to_numpy(), {}
    texts = [None if value is None else as_text(value) for value in values]
    names = readable({text: value for text, value in zip(texts, values, strict=True) if text is not None}, references)
    aliases = {text: name for text, name in names.items() if name != text}
    return categories([text and names[text] for text in texts]), aliases


def _options(config: str) -> dict[str, Any]:
    options: dict[str, Any] = json.loads(config)
    for section, own in Identity.from_config(config, None).options.items() if '_args"' in config else ():
        options |= argument_columns(section, own)
        options[f"{section}_args"] = as_text(own["args"]) if "args" in own else None
    if options.get("network_kind") == NO_NETWORK:  # Its other options only describe the signals.
        options = {
            name: value for name, value in options.items() if name == "network_kind" or part_of(name) != "network"
        }
    return {name: value for name, value in options.items() if value is not None}


def describe_cells(
    outputs: list[Output], plans: list[pd.DataFrame], stored: pd.DataFrame
) -> tuple[pd.DataFrame, list[str], Aliases]:
    """Every planned or stored cell, with notes for the reader and other spellings of its values.

    Plans come first: they hold the latest labels, in the spec's order.
    """
    stored = stored.drop_duplicates("cell_id").sort_values([*LABELS, "config", "m"])
    sources = [
        plan.assign(adaptive=bool(spec_of(output).get("adaptive")), output=number)
        for number, (output, plan) in enumerate(zip(outputs, plans, strict=True))
    ]
    cells = pd.concat([*sources, stored.assign(trials=0, adaptive=False)], ignore_index=True)
    cells = cells.assign(**{"tuning": 0, "tuned": ""} | {name: cells[name] for name in TUNING.names if name in cells})
    cells = cells.fillna({"tuning": 0, "tuned": ""}).astype({"tuning": int})
    cells[["planned", "adaptive"]] = cells.groupby("cell_id")[["trials", "adaptive"]].transform("max")
    cells, notes, aliases = with_one_label_each(cells) if len(outputs) > 1 else (cells, [], {})
    cells = cells.drop_duplicates("cell_id", ignore_index=True)
    variant = _variants(cells)
    codes, configs = pd.factorize(cells["config"])
    parsed = [_options(config) for config in configs]
    unrecorded = {f"{part}_revision": 1 for part in REVISED_PARTS}
    references = {
        key: name for output in outputs for key, name in output.read_record(MANIFEST).get("inputs", {}).items()
    }
    options = {}
    for name in dict.fromkeys(name for config in parsed for name in config):
        values, spellings = _column([config.get(name, unrecorded.get(name)) for config in parsed], references)
        options[name] = values.take(codes)
        aliases |= {name: spellings} if spellings else {}
    described = pd.DataFrame(
        {
            **{name: categories(cells[name]) for name in ("cell_id", *LABELS)},
            "solver": _in_the_specs_order(categories(cells["solver"]), outputs),
            **{name: cells[name] for name in ("m", "k", "n", "noise")},
            **options,
            **({"variant": variant} if (variant > 1).any() else {}),
            **{name: cells[name] for name in ("planned", "adaptive", *TUNING.names)},
        }
    )
    return described, notes, aliases
