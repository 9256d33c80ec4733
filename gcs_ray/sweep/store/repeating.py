"""How to compute stored trials again, and whether they came out the same."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gcs_ray.core.schema import complete
from gcs_ray.sweep.spec.curve import Curve, listing

# An output's records of runs, by name.
Runs = Mapping[str, Mapping[str, Any]]
# Relative and absolute. One machine repeats a batch to the bit. Another rounds float32 differently, and may therefore
# stop a solver an iteration sooner.
ON_ONE_MACHINE, ON_ANY_MACHINE = (1e-6, 1e-9), (1e-3, 5e-6)


def numbers(rows: pa.Table | pa.RecordBatch, columns: Sequence[str]) -> np.ndarray:
    """An array (row, column), with NaN for what is null."""
    table = complete(pa.table(rows), columns)
    return np.stack([table[name].cast(pa.float64()).to_numpy() for name in columns], axis=1)


def differ(stored: np.ndarray, again: np.ndarray, tolerances: tuple[float, float]) -> np.ndarray:
    found: np.ndarray = ~np.isclose(again, stored, *tolerances, equal_nan=True)
    return found


def companies(curve: Curve, rows: pa.Table, runs: Runs) -> np.ndarray:
    """The `Batch.company` in which each stored row was solved."""
    found = complete(rows, ["batch", "run", "m", "trial"]).to_pylist()
    return np.array([row["batch"] or _block(curve, row, runs.get(row["run"], {}).get("spec")) for row in found], object)


def _block(curve: Curve, row: Mapping[str, Any], spec: Mapping[str, Any] | None) -> str:
    """Format 2 did not record batches. This is the one that its run formed, if that started from an empty output."""
    if curve.ignores_batch or not spec or not isinstance(trials := spec.get("trials"), int):
        return ""
    ms = [row["m"]] if curve.measurement.fixed_m(curve.info) else spec["m"]
    size = spec.get("batch_size") or curve.trials_at_once(ms[-1])
    first = (ms.index(row["m"]) * trials + row["trial"]) // size * size
    cells, block = np.divmod(np.arange(first, min(first + size, len(ms) * trials)), trials)
    is_with_it = (np.take(ms, cells) == row["m"]) | curve.measurement.can_be_padded
    return listing(np.take(ms, cells)[is_with_it], block[is_with_it])
