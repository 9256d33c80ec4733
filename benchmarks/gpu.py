"""Check the GPU path and time it beside its peers, in under ten minutes. Ray is not needed.

python benchmarks/gpu.py [--trials N] [--device cpu | --slow-gpu]

With a GPU it runs `gcs-ray doctor`, races both solvers against hand-batched PyTorch and optimistix under `vmap` on the
same card, and times a sweep through the command. optimistix takes part if JAX can use the card. `--device cpu` tries
the script itself out.

Without a GPU it runs a batch of the paper's sweep on the tests' stand-in device, and counts what it asks of one.
With `--slow-gpu` it instead times a sweep with and without the stand-in, which is far slower than a core.
"""

import argparse
import ctypes
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from functools import partial
from pathlib import Path

import numpy as np
import peers
import peers_batched
import torch
from timing import Contestant, ours, print_header, print_row, race
from workloads import DCT3, workload

import gcs_analysis
import gcs_ray
from gcs_ray.solvers.latent import fast_path

NETWORKS = ("mnist-low-coherence", "mnist-high-coherence")
SWEEP = """
trials = {trials}
m = {{ start = 40, stop = 440, step = 40 }}
networks = [{{ kind = "pretrained", id = ["mnist-low-coherence", "mnist-high-coherence"] }}]
measurements = [{{ kind = "subsampled", basis = "dct3" }}]
"""
CELLS = 22
_MALLOC_TRIM_THRESHOLD, _MALLOC_MMAP_MAX = -1, -4
COMMAND = sys.executable, "-m", "gcs_ray"


def count_on_the_stand_in(trials: int) -> None:
    from tests.devices import census, stand_in

    print("There is no GPU here, so these are counts on a stand-in, and no times of one.\n")
    torch.set_num_threads(1)
    # Freed memory is kept, as a GPU's is, so that giving it back to the system does not count as the host's work.
    for option, value in ((_MALLOC_MMAP_MAX, 0), (_MALLOC_TRIM_THRESHOLD, -1)):
        ctypes.CDLL(None).mallopt(option, value)
    stand_in.install()
    low, high = (census.census(network, {"kind": "lm"}, trials // 11) for network in NETWORKS)
    columns = [census.figures(counts) for counts in (low, high, low + high)]
    print_header("", *NETWORKS, "both")
    for name in columns[0]:
        print_row(name, *(f"{column[name]:,.5g}" for column in columns))


def time_beside_a_slow_gpu(trials: int) -> None:
    from tests.devices import stand_in

    stand_in.install()
    print_header("`local=True`", "seconds", "trials on the stand-in")
    with tempfile.TemporaryDirectory() as folder:
        for name, count, gpus in (("warming up", CELLS, 0), ("CPU alone", trials, 0), ("by default", trials, None)):
            spec, began = tomllib.loads(SWEEP.format(trials=count // CELLS)) | {"figures": []}, time.perf_counter()
            out = gcs_ray.run(spec | {"solvers": [{"kind": "adam"}]}, Path(folder, name), local=True, gpus=gpus).out
            seconds, on_gpu = time.perf_counter() - began, gcs_analysis.load(out)["device"] == "gpu"
            print_row(name, f"{seconds:.1f}", f"{on_gpu.sum():,} of {len(on_gpu):,}")


def jax_can_use(device: str) -> bool:
    if not importlib.util.find_spec("optimistix"):
        return False
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    return (jax.default_backend() == "cpu") == (device == "cpu")


def race_the_peers(device: str, trials: int) -> None:
    # Our first round compiles, as JAX's does, and the best round counts.
    fast_path.SECONDS_BEFORE_FUSING = 0.0
    work = workload(gcs_ray.pretrained(NETWORKS[0]), DCT3, [200], trials)
    decoder = gcs_ray.prepare(work.module, device=device)
    rivals: dict[str, dict[str, Contestant]] = {
        "lm": {"hand-batched PyTorch": partial(peers_batched.hand_batched_lm, device=device)},
        "adam": {"hand-batched PyTorch": partial(peers.hand_batched_adam, device=device)},
    }
    if jax_can_use(device):
        rivals["lm"]["optimistix under vmap"] = peers_batched.optimistix_vmap
    print_header("solver", "time a trial, recovered", "best peer", "", "recovered a second, ratio")
    for solver, others in rivals.items():
        contestants = {"gcs-ray": partial(ours, solver=solver, decoder=decoder), **others}
        results = race(work, contestants, rounds=2, enough=np.inf)
        own = results.pop("gcs-ray")
        best = max(results, key=lambda name: results[name].rate())
        print_row(solver, own.cell(), best, results[best].cell(), f"{own.rate() / results[best].rate():.1f}")


def time_the_command(device: str, trials: int) -> None:
    """The second run finds the first one's compiled step on disk."""
    print_header("`gcs-ray run --local`, with start-up and figures", "trials", "trials a minute")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sweep.toml").write_text(SWEEP.format(trials=trials // CELLS))
        for name in ("first run", "second run"):
            options = "--local", "--out", name, "--gpus", "0" if device == "cpu" else "1"
            began = time.perf_counter()
            subprocess.run([*COMMAND, "run", "sweep.toml", *options], cwd=folder, stdout=subprocess.DEVNULL, check=True)
            count = trials // CELLS * CELLS
            print_row(name, f"{count:,}", f"{60 * count / (time.perf_counter() - began):,.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=33_000, help="in a batch; the sweep has 30 times as many")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else None)
    parser.add_argument("--slow-gpu", action="store_true")
    arguments = parser.parse_args()
    sys.path.append(str(Path(__file__).parents[1]))
    if arguments.slow_gpu:
        time_beside_a_slow_gpu(arguments.trials)
    elif arguments.device:
        subprocess.run([*COMMAND, "doctor"], check=True)
        race_the_peers(arguments.device, arguments.trials)
        print()
        time_the_command(arguments.device, 30 * arguments.trials)
    else:
        count_on_the_stand_in(arguments.trials)
