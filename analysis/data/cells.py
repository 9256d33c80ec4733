"""The table of cells, with a column for each label and for each option that `config` holds."""

import json
from collections.abc import Mapping
from typing import Any

import pandas as pd
import pyarrow as pa

from gcs_analysis.data.axes import as_text, section_of
from gcs_analysis.data.names import Aliases, readable, with_one_label_each
from gcs_analysis.data.spec import spec_of
from gcs_ray.runtime.progress import say
from gcs_ray.storage.identity import REVISED_PARTS, Identity, argument_columns
from gcs_ray.storage.output import MANIFEST, PLAN, DamagedFileError, Output
from gcs_ray.storage.schema import CELLS, LABELS, NO_NETWORK, TUNING

DESCRIPTION = [*LABELS, "m", "k", "n", "noise", "config"]


def plan_of(output: Output) -> pd.DataFrame:
    """The cells of the latest spec; none if the output holds only result files."""
    try:
        plan = output.read_table(PLAN)
        return plan.cast(pa.schema([*CELLS, *TUNING][: plan.num_columns])).to_pandas()
    except DamagedFileError as error:
        say(f"Skipped: {error}. `gcs-ray run` writes it again.")
    except FileNotFoundError:
        pass
    return CELLS.empty_table().to_pandas()


def _variants(cells: pd.DataFrame) -> pd.Series:
    """Number the cells that differ in content although their labels and options are the same: 1, 2 and so on.

    If two outputs clash in this way at one m, their curves are kept apart at every m.
    """
    curve = cells.groupby([name for name in DESCRIPTION if name != "m"], dropna=False).ngroup()
    clashes = cells.duplicated(DESCRIPTION).groupby(curve).transform("any")
    origin = cells["output"] * len(cells) + cells.groupby([curve, "m", "output"]).cumcount()
    return origin.where(clashes, 0).groupby(curve).rank(method="dense").astype(int)


def _categories(values: Any) -> pd.Categorical:
    """The values as categories, in the order in which they first appear."""
    return pd.Categorical.from_codes(*pd.factorize(pd.Series(values, dtype=object)))


def _in_the_specs_order(solvers: pd.Categorical, outputs: list[Output]) -> pd.Categorical:
    """A plan goes network by network, which would put a baseline among the first network's solvers."""
    tables = (output.read_record(MANIFEST).get("labels", {}).get("solver", {}) for output in outputs)
    listed = [label for table in tables for label in table.values() if label in solvers.categories]
    return solvers.reorder_categories(list(dict.fromkeys([*listed, *solvers.categories])))


def _column(values: list[Any], references: Mapping[str, str]) -> tuple[Any, dict[str, str]]:
    """One option's values, as numbers or else as readable text; and the aliases of those that were reworded."""
    numbers = pd.Series(values) if all(type(value) in (int, float, type(None)) for value in values) else None
    if numbers is not None and numbers.dtype.kind in "iuf":
        return numbers.to_numpy(), {}
    texts = [None if value is None else as_text(value) for value in values]
    names = readable({text: value for text, value in zip(texts, values, strict=True) if text is not None}, references)
    aliases = {text: name for text, name in names.items() if name != text}
    return _categories([text and names[text] for text in texts]), aliases


def _options(config: str) -> dict[str, Any]:
    """The options in one cell's `config`, by the name of their column."""
    options: dict[str, Any] = json.loads(config)
    if '_args"' in config:
        for section, own in Identity.from_config(config, None).options.items():
            options |= argument_columns(section, own)
            options[f"{section}_args"] = as_text(own["args"]) if "args" in own else None
    if options.get("network_kind") == NO_NETWORK:
        # A baseline's other network options only give the shape of its signals.
        options = {
            name: value for name, value in options.items() if name == "network_kind" or section_of(name) != "network"
        }
    return {name: value for name, value in options.items() if value is not None}


def _option_columns(configs: pd.Series, outputs: list[Output]) -> tuple[dict[str, Any], Aliases]:
    """A column for each option in the cells' `configs`, and the aliases of its values."""
    codes, distinct = pd.factorize(configs)
    parsed = [_options(config) for config in distinct]
    # Revision 1 is never recorded.
    defaults = {f"{part}_revision": 1 for part in REVISED_PARTS}
    references = {
        key: name for output in outputs for key, name in output.read_record(MANIFEST).get("inputs", {}).items()
    }
    columns, aliases = {}, {}
    for name in dict.fromkeys(name for options in parsed for name in options):
        values, spellings = _column([options.get(name, defaults.get(name)) for options in parsed], references)
        columns[name] = values.take(codes)
        if spellings:
            aliases[name] = spellings
    return columns, aliases


def describe_cells(
    outputs: list[Output], plans: list[pd.DataFrame], stored: pd.DataFrame
) -> tuple[pd.DataFrame, list[str], Aliases]:
    """A row for every cell that is planned or `stored`; notes for the reader; and the aliases of the cells' values."""
    stored = stored.drop_duplicates("cell_id").sort_values([*LABELS, "config", "m"])
    planned = [
        plan.assign(adaptive=bool(spec_of(output).get("adaptive")), output=number)
        for number, (output, plan) in enumerate(zip(outputs, plans, strict=True))
    ]
    # Plans come first, since they hold the latest labels, in the spec's order.
    cells = pd.concat([*planned, stored.assign(trials=0, adaptive=False)], ignore_index=True)
    untuned = {"tuning": 0, "tuned": ""}
    cells = cells.assign(**{name: value for name, value in untuned.items() if name not in cells})
    cells = cells.fillna(untuned).astype({"tuning": int})
    cells[["planned", "adaptive"]] = cells.groupby("cell_id")[["trials", "adaptive"]].transform("max")
    cells, notes, label_aliases = with_one_label_each(cells) if len(outputs) > 1 else (cells, [], {})
    cells = cells.drop_duplicates("cell_id", ignore_index=True)
    variant = _variants(cells)
    options, option_aliases = _option_columns(cells["config"], outputs)
    described = pd.DataFrame(
        {
            **{name: _categories(cells[name]) for name in ("cell_id", *LABELS)},
            "solver": _in_the_specs_order(_categories(cells["solver"]), outputs),
            **{name: cells[name] for name in ("m", "k", "n", "noise")},
            **options,
            **({"variant": variant} if (variant > 1).any() else {}),
            **{name: cells[name] for name in ("planned", "adaptive", *TUNING.names)},
        }
    )
    return described, notes, label_aliases | option_aliases
