"""The headline: both solvers beside their peers on the paper's networks, with m from 40 to 440.

python benchmarks/solvers.py [lm] [stacks] [adam]

`stacks` adds ReLU stacks of random shapes, and compares with scipy alone.
"""

import sys
from functools import partial

import peers
from breadth import drawn_shapes
from scipy.stats import gmean
from timing import Result, cpu_race, one_core, ours, print_header, print_row, seconds_in_a_sweep
from workloads import DCT3, workload

import gcs_ray

NETWORKS = ("mnist-low-coherence", "mnist-high-coherence")
MS = range(40, 441, 80)


def levenberg_marquardt() -> None:
    contestants = {
        "gcs-ray": ours,
        "scipy lm": partial(peers.scipy_least_squares, method="lm"),
        "scipy trf": partial(peers.scipy_least_squares, method="trf"),
        "optimistix QR": peers.optimistix_lm,
        "optimistix Cholesky": partial(peers.optimistix_lm, normal_equations=True),
    }
    print_header("time a trial, recovered", *contestants, "recovered a second, over the best peer's", "in a sweep")
    for name in NETWORKS:
        work = workload(gcs_ray.pretrained(name), DCT3, MS, 40)
        own, *others = cpu_race(work, contestants).values()
        ratio = own.rate() / max(other.rate() for other in others)
        in_a_sweep = ratio * own.seconds / seconds_in_a_sweep(work)
        print_row(name, *(one.cell() for one in (own, *others)), f"{ratio:.1f}", f"{in_a_sweep:.1f}")


def stacks(seed: int = 1) -> None:
    """As for the paper's networks, each has 240 trials."""
    works = {name: partial(workload, gcs_ray.pretrained(name), DCT3, MS) for name in NETWORKS}
    works |= {name: partial(workload, *case[:2], [case[2]]) for name, case in drawn_shapes(seed, 8)}
    print_header("time a trial, recovered", "gcs-ray", "scipy, at its best", "recovered a second, ratio", "in a sweep")
    ratios = []
    for name, make in works.items():
        work = make(40 if name in NETWORKS else 240)
        # With dense matrices scipy has nothing to set up, so fewer trials show its rate.
        fewer = make(30) if name.endswith("dense") else work
        (own,) = cpu_race(work, {"gcs-ray": ours}, enough=0.5).values()
        methods = {method: partial(peers.scipy_least_squares, method=method) for method in ("lm", "trf")}
        peer = max(cpu_race(fewer, methods, enough=0.2).values(), key=Result.rate)
        ratio = own.rate() / peer.rate()
        ratios.append((ratio, ratio * own.seconds / seconds_in_a_sweep(work)))
        print_row(name, own.cell(), peer.cell(), *(f"{one:.1f}" for one in ratios[-1]))
    print_row("geometric mean", "", "", *(f"{one:.1f}" for one in gmean(ratios)))


def adam() -> None:
    contestants = {"gcs-ray": partial(ours, solver="adam"), "hand-batched PyTorch": peers.hand_batched_adam}
    print_header("time a trial, recovered", *contestants, "same outcome", "speed-up")
    for name in NETWORKS:
        own, peer = cpu_race(workload(gcs_ray.pretrained(name), DCT3, MS, 20), contestants).values()
        same = (own.recovered() == peer.recovered()).sum()
        print_row(name, own.cell(), peer.cell(), f"{same} of {len(own.errors)}", f"{peer.seconds / own.seconds:.1f}")


if __name__ == "__main__":
    one_core()
    for part in sys.argv[1:] or ("lm", "stacks", "adam"):
        {"lm": levenberg_marquardt, "stacks": stacks, "adam": adam}[part]()
        print()
