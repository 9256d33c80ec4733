"""Check the GPU path against the CPU's, and time both solvers on it beside hand-batched PyTorch. Ray is not needed.

python benchmarks/gpu.py [--trials 2000]

Without a GPU it counts, for one iteration of each solver, the torch operations that would each launch at least one
kernel, and those that would wait for the device.
"""

import argparse
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import peers
import torch
from timing import ours, print_header, print_row, race
from torch.utils._python_dispatch import TorchDispatchMode
from workloads import DCT3, workload

import gcs_ray
from gcs_ray.solvers.engines import rules
from gcs_ray.solvers.engines.batched import BatchedEngine, gpu_check_interval

NETWORK = "mnist-low-coherence"
SWEEP = """
trials = {trials}
m = {{ start = 40, stop = 440, step = 80 }}
networks = [{{ kind = "pretrained", id = "mnist-low-coherence" }}]
measurements = [{{ kind = "subsampled", basis = "dct3" }}]
"""


class Census(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket.__name__ in ("_local_scalar_dense", "nonzero", "is_nonzero"):
            self.counts["waits"] += 1
        elif not func.is_view:
            self.counts["operations"] += 1
        return func(*args, **(kwargs or {}))


def per_iteration(run: Callable[[int], object]) -> tuple[float, float]:
    totals = []
    for steps in (32, 64):
        with Census() as census:
            run(steps)
        totals.append(census.counts)
    return tuple((totals[1][name] - totals[0][name]) / 32 for name in ("operations", "waits"))


def count_operations() -> None:
    print("There is no GPU here, so nothing is timed.\n")
    # Noise, and limits that are never reached, keep every trial running.
    work = workload(gcs_ray.pretrained(NETWORK), DCT3 | {"snr_db": 0}, [100], 4)

    def batched(rule: rules.Rule, steps: int) -> None:
        engine = BatchedEngine(
            work.decoder, work.cells[0], rule._replace(max_iterations=steps), check_every=gpu_check_interval(rule)
        )
        engine.descend(torch.arange(4), torch.from_numpy(work.starts))

    rules.NO_PROGRESS = -np.inf
    print_header("an iteration of", "operations", "waits for the device")
    for name, run in {
        "adam": partial(batched, rules.Adam(0, 0.0, 0.0, 0.1)),
        "lm": partial(batched, rules.LevenbergMarquardt(0, 0.0, 0.0, 10**6, False)),
        "hand-batched Adam": lambda steps: peers.hand_batched_adam(work, steps=steps),
    }.items():
        print_row(name, *(f"{count:.2f}" for count in per_iteration(run)))


def check_and_time(device: str, trials: int) -> None:
    module = gcs_ray.pretrained(NETWORK)
    small = workload(module, DCT3, [60, 200], 16)
    for solver, options in (("adam", {"max_iterations": 100}), ("lm", {})):
        gap = abs(ours(small, solver, device, **options) - ours(small, solver, **options)).max()
        print(f"{solver}: latents differ from the CPU's by at most {gap:.1e}")
        if not gap < 1e-6:
            raise SystemExit("The GPU path disagrees with the CPU's.")
    contestants = {
        "gcs-ray lm": partial(ours, device=device),
        "gcs-ray adam": partial(ours, solver="adam", device=device),
        "hand-batched Adam": partial(peers.hand_batched_adam, device=device),
    }
    results = race(workload(module, DCT3, [200], trials), contestants, rounds=2, enough=np.inf)
    print_header("", "time a trial, recovered", "speed over hand-batched Adam")
    for name, result in results.items():
        print_row(name, result.cell(), f"{results['hand-batched Adam'].seconds / result.seconds:.1f}")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sweep.toml").write_text(SWEEP.format(trials=trials))
        began = time.perf_counter()
        summary = gcs_ray.run(Path(folder, "sweep.toml"), Path(folder, "out"), local=True)
        print(
            f"A sweep with lm: {60 * summary.trials / (time.perf_counter() - began):,.0f} trials a minute, all included"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=2000)
    if torch.cuda.is_available():
        print(torch.cuda.get_device_name())
        check_and_time("cuda", parser.parse_args().trials)
    else:
        parser.parse_args()
        count_operations()
