"""Check the GPU path and time it beside its peers, in under ten minutes. Ray is not needed.

python benchmarks/gpu.py [--trials N] [--device cpu]

With a GPU it runs `gcs-ray doctor`, races both solvers against hand-batched PyTorch and optimistix under `vmap` on the
same card, and times a sweep through the command. optimistix takes part if JAX can use the card. `--device cpu` tries
the script itself out.

Without a GPU it runs a batch of the paper's sweep on the tests' stand-in device, and counts what it asks of one.
"""

import argparse
import ctypes
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import peers
import peers_batched
import torch
from timing import Contestant, ours, print_header, print_row, race
from workloads import DCT3, workload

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
    sys.path.append(str(Path(__file__).parents[1]))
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
    arguments = parser.parse_args()
    if arguments.device:
        subprocess.run([*COMMAND, "doctor"], check=True)
        race_the_peers(arguments.device, arguments.trials)
        print()
        time_the_command(arguments.device, 30 * arguments.trials)
    else:
        count_on_the_stand_in(arguments.trials)
