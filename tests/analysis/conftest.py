"""Sweeps written by hand in the real format, so that every test knows what its rows hold."""

import hashlib
import json

import numpy as np
import pyarrow as pa
import pytest

from gcs_ray.storage.output import MANIFEST, PLAN, Output
from gcs_ray.storage.schema import CELLS, LABELS, ROWS


class Sweep:
    def __init__(self, path):
        self.path, self.output = path, Output(path)
        self.cells, self.rows = [], []

    def cell(self, m, rre, planned=None, content="", config=None, **columns):
        """A column is one value, or a list with one for each trial. `content` enters the id alone."""
        described = dict(zip(LABELS, ("net", "dct", "latent", "lm"), strict=True))
        described |= {"m": m, "k": 10, "n": 100, "noise": 0.0}
        described |= {name: columns.pop(name) for name in list(described) if name in columns}
        kinds = {f"{label}_kind": described[label] for label in LABELS}
        described["config"] = json.dumps({"seed": 0, **kinds, **(config or {})})
        science = [value for name, value in described.items() if name not in LABELS]
        cell_id = hashlib.sha256(repr([*science, content]).encode()).hexdigest()[:16]
        self.cells.append({"cell_id": cell_id, **described, "trials": planned or len(rre)})
        for trial, error in enumerate(rre):
            status = "error" if error is None else "nan" if np.isnan(error) else "converged"
            row = {"trial_id": f"{cell_id}-{trial}", **described, "trial": trial, "status": status}
            if error is None:
                row["error"] = "RuntimeError: <b>boom</b>"
            else:
                row |= {
                    "rre": error,
                    "latent_rre": None if described["signal"] == "dataset" else 2 * error,
                    "residual": error,
                    "true_residual": 0.0,
                }
                row |= {"iterations": 10, "starts": 1, "seconds": 0.01, "z": [1.0, 2.0]}
                row |= {k: v[trial] if isinstance(v, list) else v for k, v in columns.items()}
            self.rows.append(row)
        return self

    def write(self, name="part", **spec):
        """Stores the rows added since the last call."""
        if self.rows:
            schema = ROWS.append(pa.field("ssim", pa.float64())) if any("ssim" in row for row in self.rows) else ROWS
            self.output.write_table(f"results/{name}.parquet", pa.Table.from_pylist(self.rows, schema))
        self.rows = []
        self.output.write_table(PLAN, pa.Table.from_pylist(self.cells, CELLS))
        self.output.write_json(MANIFEST, {"format": 1, "spec": {"seed": 0, **spec}, "labels": {}})
        return self.path


@pytest.fixture
def sweep(tmp_path):
    return Sweep(tmp_path / "résults one")


@pytest.fixture
def other(tmp_path):
    return Sweep(tmp_path / "two")
