"""The laws that a figure can draw: what each predicts, and where it applies. `gcs_analysis.theory` computes them."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from gcs_ray.runtime.errors import InputError, suggest

# One cell's values, by the name of their column. An option that is not set is left out.
Cell = Mapping[str, Any]

# The scores that each law predicts. The first is the default `y` of its curves.
LAW_PREDICTS = {
    "state_evolution": ("rre", "mse", "success"),
    "donoho_tanner": ("success",),
    "noise": ("mse",),
    "one_bit": ("rre",),
    "unique_preimage": ("success",),
}
# These also predict the m at which recovery begins, which a phase portrait can show.
BOUNDARY_LAWS = ("state_evolution", "donoho_tanner")
# A Gaussian measurement with any other option is no longer the one that those laws describe.
_PLAIN_OPTIONS = {f"measurement_{name}" for name in ("kind", "complex", "snr_db", "snr_of", "revision", "version")}


def layer_sizes(k: int, expansion: float, depth: int) -> tuple[int, ...]:
    """The widths of a random network that is given by these three options."""
    return tuple(max(1, round(k * expansion**layer)) for layer in range(depth + 1))


def why_not(law: str, cell: Cell) -> str | None:
    """Why one of the `BOUNDARY_LAWS` does not apply to a cell; None if it does."""
    kinds = {"signal": ["sparse"], "measurement": ["gaussian"]}
    if law == "state_evolution":
        kinds = {"network": ["random"], "signal": ["latent"], "measurement": ["gaussian", "phase"]}
    for section, allowed in kinds.items():
        if (kind := cell.get(f"{section}_kind")) not in allowed:
            return f"it needs a {section} of the kind {' or '.join(allowed)}, not {kind}"
    if others := [name for name in cell if name.startswith("measurement_") and name not in _PLAIN_OPTIONS]:
        return f"it does not hold for a measurement with {others[0].removeprefix('measurement_')}"
    if law == "state_evolution" and cell.get("network_final") == "sigmoid":
        return "it does not hold for a network that ends with a sigmoid"
    if law == "donoho_tanner" and (cell.get("noise") or "measurement_snr_db" in cell):
        return "it does not hold under noise"
    return None


def law_name(law: str | Callable[..., Any]) -> str:
    """A built-in law's name, or the name of a user's function."""
    text = law if isinstance(law, str) else getattr(getattr(law, "func", law), "__name__", type(law).__name__)
    return text.rpartition(":")[2].strip("<>")


def columns_taken(function: Callable[..., Any], columns: Iterable[str]) -> list[str]:
    """The columns that a user's law is given: those that its parameters are named after."""
    columns, taken = list(columns), []
    for name, parameter in inspect.signature(function).parameters.items():
        if name in columns:
            taken.append(name)
        elif parameter.default is parameter.empty:
            raise InputError(
                f"the law {law_name(function)} takes {name!r}, which is no column. {suggest(name, columns)}"
            )
    return taken
