"""What the runner costs: a million cheap trials; Ray beside plain processes; and Ray Tune on the same sweep.

python benchmarks/scale.py [million] [overhead] [tune]

Rates are those of the runs' own records, which start at the first finished batch.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CHEAP = """
seed = {seed}
trials = {trials}
m = {{ start = 4, stop = 40, step = 4 }}
networks = [{{ kind = "random", widths = [2, 16, 40] }}]
measurements = [{{ kind = "gaussian" }}]
solvers = [{{ kind = "lm", restarts = 1 }}]
"""
USUAL = """
seed = {seed}
trials = {trials}
m = {{ start = 40, stop = 400, step = 40 }}
networks = [{{ kind = "pretrained", id = "mnist-low-coherence" }}]
measurements = [{{ kind = "subsampled", basis = "dct3" }}]
"""
# The driver reports its own peak, which a parent could not tell from that of Ray's processes.
DRIVER = """
import resource, sys, gcs_ray
gcs_ray.run(sys.argv[1], sys.argv[2], local=sys.argv[3] == "local")
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
"""


def start(out: Path, spec: str, trials: int, where: str = "ray", seed: int = 0) -> subprocess.Popen[str]:
    out.with_suffix(".toml").write_text(spec.format(trials=trials // 10, seed=seed))
    line = [sys.executable, "-c", DRIVER, out.with_suffix(".toml"), out, where]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def finish(process: subprocess.Popen[str]) -> int:
    return int(process.communicate()[0].splitlines()[-1])


def rate(out: Path) -> float:
    return json.loads(min(out.glob("runs/*.json")).read_text())["trials_per_second"]


def million(folder: Path) -> None:
    print("| trials | time | trials a second | driver's peak | files | resume decided in |\n|" + "---|" * 6)
    for trials in (100_000, 1_000_000):
        out, began = folder / str(trials), time.perf_counter()
        peak, ended = finish(start(out, CHEAP, trials)), time.perf_counter()
        finish(start(out, CHEAP, trials))
        cells = f"{ended - began:.0f} s | {rate(out):,.0f} | {peak / 1e9:.2f} GB | {len(list(out.glob('results/*')))}"
        print(f"| {trials:,} | {cells} | {time.perf_counter() - ended:.1f} s |", flush=True)


def overhead(folder: Path) -> None:
    finish(start(folder / "warm", USUAL, 10, "local"))
    finish(start(folder / "ray", USUAL, 40_000))
    for process in [start(folder / f"local-{seed}", USUAL, 20_000, "local", seed) for seed in (0, 1)]:
        finish(process)
    on_ray, plain = rate(folder / "ray"), rate(folder / "local-0") + rate(folder / "local-1")
    print(f"Trials a second: {on_ray:,.0f} on two actors, {plain:,.0f} in two processes; ratio {on_ray / plain:.2f}")


def tune(folder: Path) -> None:
    """Tune gets our own worker, kept alive by reuse_actors, so that only the runners differ."""
    import numpy as np

    from gcs_ray.sweep.execute.ray_session import ray_session
    from gcs_ray.sweep.spec.curve import Batch
    from gcs_ray.sweep.spec.plan import make_plan
    from gcs_ray.sweep.spec.reading import read_spec

    trials, began = 1000, time.perf_counter()
    finish(start(folder / "ours", USUAL, trials))
    own, began = time.perf_counter() - began, time.perf_counter()
    curves = make_plan(read_spec(folder / "ours.toml")).curves
    with ray_session(None, None, 2**25):
        from ray import tune as ray_tune

        class Trial(ray_tune.Trainable):
            def setup(self, config: dict, curves: tuple) -> None:
                from gcs_ray.sweep.execute.worker import Worker

                self.worker = Worker(curves, "cpu")

            def step(self) -> dict:
                (row,) = self.worker.run(
                    Batch(0, np.array([self.config["cell"]]), np.array([self.config["trial"]]))
                ).to_pylist()
                return {"rre": row["rre"], "done": True}

            def reset_config(self, config: dict) -> bool:
                return True

        grid = {"cell": ray_tune.grid_search(range(10)), "trial": ray_tune.grid_search(range(trials // 10))}
        results = ray_tune.Tuner(
            ray_tune.with_parameters(Trial, curves=curves),
            param_space=grid,
            tune_config=ray_tune.TuneConfig(reuse_actors=True, max_concurrent_trials=2),
            run_config=ray_tune.RunConfig(
                storage_path=str(folder / "tune"),
                verbose=0,
                checkpoint_config=ray_tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
        assert len(results) == trials and not results.errors
    other = time.perf_counter() - began
    print(
        f"{trials:,} trials, start-up included: {own:.0f} s, and {other:.0f} s under Ray Tune; ratio {other / own:.1f}"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or ("million", "overhead", "tune"):
            {"million": million, "overhead": overhead, "tune": tune}[part](Path(scratch))
