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

NETWORKS, MS, SOLVERS, FILES = 25, range(20, 420, 20), ("adam", "lm"), 50
LIMIT_SECONDS, LIMIT_GB = 10, 1


def write_sweep(out: str, rows: int) -> None:
    """Made-up outcomes with every column that a real sweep stores, each cell spread over all the files."""
    import numpy as np
    import pandas as pd
    import pyarrow as pa

    from gcs_ray.core.output import MANIFEST, PLAN, Output
    from gcs_ray.core.schema import CELLS, FORMAT, ROWS, complete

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
    per_file = max(rows // len(cells) // FILES, 1)
    plan = cells.assign(trials=per_file * FILES)
    output.write_table(PLAN, pa.Table.from_pandas(plan, CELLS))
    output.write_json(MANIFEST, {"format": FORMAT, "spec": {}})
    for file in range(FILES):
        part = cells.loc[cells.index.repeat(per_file)].reset_index(drop=True)
        part["trial"] = file * per_file + part.index % per_file
        part["trial_id"] = part["cell_id"] + "-" + part["trial"].astype(str)
        won = rng.logistic(60 + 200 * part["position"], 20) < part["m"]
        scores = ("rre", "latent_rre", "mse", "psnr", "residual", "seconds")
        part = part.assign(
            **{score: 10 ** rng.normal(np.where(won, -9, -1), 0.3) for score in scores},
            coherence=0.82 + 0.16 * part["position"],
            status="converged",
            true_residual=0.0,
            iterations=rng.integers(5, 5000, len(part)),
            starts=1,
            z=list(rng.normal(size=(len(part), 20))),
        )
        table = pa.Table.from_pandas(part, pa.schema(field for field in ROWS if field.name in part))
        output.write_table(f"results/{file}.parquet", complete(table))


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
