"""A million rows loaded, summarised and plotted: the time and the peak memory of a fresh process.

python benchmarks/analysis.py [--rows 1000000]
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

NETWORKS, MS, SOLVERS = 25, range(20, 420, 20), ("adam", "lm")
FEWEST_FILES, MOST_ROWS_IN_A_FILE = 50, 200_000
LIMIT_SECONDS, LIMIT_GB = 10, 1


def write_sweep(out: str, rows: int, latents: bool = True) -> None:
    """Made-up outcomes with every column that a real sweep stores, each cell spread over all the files."""
    import numpy as np
    import pandas as pd
    import pyarrow as pa
    import pyarrow.compute as pc

    from gcs_ray.storage.output import MANIFEST, PLAN, Output
    from gcs_ray.storage.schema import CELLS, FORMAT, ROWS, complete

    rng, output = np.random.default_rng(0), Output(out)
    cells = pd.merge(
        pd.DataFrame({"position": np.linspace(0, 1, NETWORKS)}),
        pd.DataFrame([(solver, m) for solver in SOLVERS for m in MS], columns=["solver", "m"]),
        how="cross",
    ).assign(network="blend", measurement="dct", signal="latent", k=20, n=784, noise=0.0)
    cells["cell_id"] = [rng.bytes(8).hex() for _ in range(len(cells))]
    options = {"seed": 0, "signal_kind": "latent", **{f"solver_option{index}": 0.5 for index in range(12)}}
    cells["config"] = [
        json.dumps(
            {**options, "solver_kind": solver, "network_position": position, "network_weights": f"{position:.30f}"}
        )
        for solver, position in zip(cells["solver"], cells["position"], strict=True)
    ]
    files = max(FEWEST_FILES, rows // MOST_ROWS_IN_A_FILE)
    per_file = max(rows // len(cells) // files, 1)
    plan = pa.Table.from_pandas(cells.assign(trials=per_file * files), CELLS)
    output.write_table(PLAN, plan)
    output.write_json(MANIFEST, {"format": FORMAT, "spec": {}})
    cell, place = np.divmod(np.arange(len(cells) * per_file), per_file)
    described = complete(plan, [name for name in CELLS.names if name in ROWS.names]).take(cell)
    position, m = cells["position"].to_numpy()[cell], cells["m"].to_numpy()[cell]
    for file in range(files):
        trial, won = file * per_file + place, rng.logistic(60 + 200 * position, 20) < m
        scores = ("rre", "latent_rre", "mse", "psnr", "residual", "seconds")
        columns = {score: 10 ** rng.normal(np.where(won, -9, -1), 0.3) for score in scores} | {
            "trial_id": pc.binary_join_element_wise(plan["cell_id"].take(cell), pa.array(trial).cast(pa.string()), "-"),
            "trial": trial,
            "coherence": 0.82 + 0.16 * position,
            "status": pa.repeat("converged", len(cell)),
            "true_residual": np.zeros(len(cell)),
            "iterations": rng.integers(5, 5000, len(cell)),
            "starts": np.ones(len(cell), int),
            "item": trial % 10_000,
        }
        if latents:
            columns["z"] = pa.ListArray.from_arrays(20 * np.arange(len(cell) + 1), rng.normal(size=20 * len(cell)))
        if not file:
            picture = pa.array([rng.random(784) if first else None for first in trial == 0], ROWS.field("x_hat").type)
            columns |= {"x_true": picture, "x_hat": picture, "shape": [None if one else [28, 28] for one in trial]}
        columns |= dict(zip(described.column_names, described.columns, strict=True))
        output.write_table(f"results/{file}.parquet", complete(pa.table(columns)))


def measure(out: str) -> None:
    start = time.perf_counter()
    from gcs_analysis import Figure, draw, load, summarise, transitions

    def report(step: str) -> tuple[float, float]:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        seconds = time.perf_counter() - start
        print(f"{step:<44} {seconds:5.1f} s {peak / 1e9:5.2f} GB")
        return seconds, peak / 1e9

    report("imported")
    frame = load(out, pending=True)
    report(f"loaded {len(frame):,} rows")
    report(f"summarised {len(summarise(frame)):,} cells")
    report(f"located {len(transitions(frame)):,} transitions")
    draw(frame).encode()
    draw(frame, Figure(kind="phase")).encode()
    seconds, gigabytes = report("plotted curves and phase portraits")
    met = seconds <= LIMIT_SECONDS and gigabytes <= LIMIT_GB
    print(f"Target of {LIMIT_SECONDS} s and {LIMIT_GB} GB: {'met' if met else 'missed'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--measure", metavar="OUT", help="measure this sweep in place of a made-up one")
    arguments = parser.parse_args()
    if arguments.measure:
        measure(arguments.measure)
        return
    with tempfile.TemporaryDirectory() as out:
        # A child's peak memory starts from its parent's, so the parent stays small.
        with ProcessPoolExecutor(1) as writer:
            writer.submit(write_sweep, out, arguments.rows).result()
        subprocess.run([sys.executable, __file__, "--measure", out], check=True)


if __name__ == "__main__":
    main()
