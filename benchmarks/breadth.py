"""Both solvers beside their peers, on inputs that nothing was tuned to.

python benchmarks/breadth.py [lm] [adam] [--only TEXT] [--seed N]

A noiseless trial is recovered when its rre is below 1e-5, and a noisy one when its error is within a fifth of the
least that any solver reached on it. Only the best peer is shown: the one that recovers most signals a second.
"""

import argparse
import importlib.util
from collections.abc import Iterator
from functools import partial

import numpy as np
import peers
from timing import Contestant, cpu_race, one_core, ours, print_header, print_row, seconds_in_a_sweep
from workloads import DCT3, GAUSSIAN, Workload, workload

import gcs_ray
from gcs_ray import random_decoder
from gcs_ray.contracts.problem import Fit

DCT = {"kind": "subsampled", "basis": "dct"}


def drawn_shapes(seed: int, count: int = 4) -> Iterator[tuple[str, tuple[object, ...]]]:
    """ReLU stacks of random sizes, with DCT rows and with dense matrices in turn."""
    rng = np.random.default_rng(seed)
    for measurement, name in count // 2 * [(DCT, "DCT rows"), (GAUSSIAN, "dense")]:
        k, final = int(rng.integers(4, 65)), str(rng.choice(["relu", "linear"]))
        widths = [k, *np.sort(rng.integers(6 * k, 6 * k + 900, rng.integers(2, 5))).tolist()]
        network = random_decoder(widths, final=final, seed=rng)
        yield f"drawn: {'-'.join(map(str, widths))}, {final} end, {name}", (network, measurement, 5 * k, 30)


def cases(only: str, seed: int = 0) -> Iterator[tuple[str, Workload, bool]]:
    """Each case's name and workload, and whether it is noisy."""
    low, sigmoid = gcs_ray.pretrained("mnist-low-coherence"), gcs_ray.pretrained("mnist-sigmoid")
    image = random_decoder([16, 256, 1024], signal_shape=(32, 32), seed=3)
    phase, spiked = random_decoder([10, 500, 1000]), random_decoder([10, 250, 1700])
    table = {
        "one signal, MNIST, dense": (low, GAUSSIAN, 100, 1),
        "one signal, MNIST, dense, prepared": (low, GAUSSIAN, 100, 1),
        "MNIST, dense": (low, GAUSSIAN, 100, 40),
        "MNIST, 1% noise": (low, DCT3 | {"noise": 2.5}, 100, 40),
        "MNIST, sigmoid end": (sigmoid, DCT3, 300, 20),
        "2-16-64, dense": (random_decoder([2, 16, 64]), GAUSSIAN, 12, 200),
        "12-100-200-300-400-600, biases": (random_decoder([12, 100, 200, 300, 400, 600], bias=True), DCT, 120, 20),
        "200-800-2000, linear end": (random_decoder([200, 800, 2000], final="linear"), DCT, 900, 6),
        "30-400-8192, linear end, DFT": (
            random_decoder([30, 400, 8192], final="linear"),
            DCT | {"basis": "dft"},
            100,
            40,
        ),
        "16-256-1024, complex dense": (image, GAUSSIAN | {"complex": True}, 50, 40),
        "16-256-1024, inpainting": (image, {"kind": "inpaint"}, 200, 40),
        "16-256-1024, identity": (image, {"kind": "identity"}, 1024, 40),
        "16-256-1024, one bit": (image, {"kind": "one_bit"}, 4000, 40),
        "10-500-1000, phase": (phase, {"kind": "phase"}, 100, 20),
        "10-500-1000, complex phase": (phase, {"kind": "phase", "complex": True}, 100, 20),
        "10-250-1700, Wigner": (spiked, {"kind": "wigner", "noise": 1.0}, 1700, 4),
        "10-250-1700, Wishart": (spiked, {"kind": "wishart"}, 500, 4),
    }
    for name, (module, measurement, m, count) in (table | dict(drawn_shapes(seed))).items():
        if only in name:
            noisy = "noise" in measurement or measurement["kind"] in ("one_bit", "wigner", "wishart")
            yield name, workload(module, measurement, [m], count), noisy


def rivals(work: Workload) -> dict[str, Contestant]:
    found: dict[str, Contestant] = {"PyTorch Adam": partial(peers.hand_batched_adam, steps=1000)}
    if isinstance(work.cells[0], Fit):
        found |= {f"scipy {method}": partial(peers.scipy_least_squares, method=method) for method in ("lm", "trf")}
        found["optimistix"] = partial(peers.optimistix_lm, normal_equations=True)
        # Taking a trial at a time, it can lead only where there is just one.
        if importlib.util.find_spec("deepinv") and len(work.truth) == 1:
            found["deepinv"] = peers.deepinv_csgm
    return found


def levenberg_marquardt(only: str, seed: int) -> None:
    print_header("time a trial, recovered", "gcs-ray lm", "best peer", "", "recovered a second, ratio", "in a sweep")
    for name, work, noisy in cases(only, seed):
        # The peers always get the prepared weights.
        own_way = partial(ours, decoder=work.decoder) if name.endswith("prepared") else ours
        results = cpu_race(work, {"gcs-ray": own_way, **rivals(work)}, enough=1.0)
        bar = 1.2 * np.min([result.errors for result in results.values()], axis=0) if noisy else 1e-5
        own = results.pop("gcs-ray")
        best = max(results, key=lambda peer: results[peer].rate(bar))
        ratio = own.rate(bar) / results[best].rate(bar) if results[best].rate(bar) else np.inf
        print_row(
            name,
            own.cell(bar),
            best,
            results[best].cell(bar),
            f"{ratio:.1f}",
            f"{ratio * own.seconds / seconds_in_a_sweep(work):.1f}",
        )


def adam(only: str, seed: int) -> None:
    print_header("up to 1,000 steps: time a trial, recovered", "gcs-ray adam", "hand-batched PyTorch", "speed-up")
    for name, work, _ in cases(only, seed):
        contestants = {
            "gcs-ray": partial(ours, solver="adam", max_iterations=1000),
            "peer": partial(peers.hand_batched_adam, steps=1000),
        }
        own, peer = cpu_race(work, contestants, enough=1.0).values()
        print_row(name, own.cell(), peer.cell(), f"{peer.seconds / own.seconds:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["lm", "adam"])
    parser.add_argument("--only", default="")
    parser.add_argument("--seed", type=int, default=0, help="for the shapes that are drawn")
    arguments = parser.parse_args()
    one_core()
    for part in arguments.parts:
        {"lm": levenberg_marquardt, "adam": adam}[part](arguments.only, arguments.seed)
        print()
