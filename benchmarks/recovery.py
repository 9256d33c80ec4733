"""What annealing adds: the default solver beside itself with `anneal = false`, on hard problems of every kind.

python benchmarks/recovery.py [--only TEXT] [--seed N]

Errors are geometric means of rre. No schedule was tuned on the default seed.
"""

import argparse
from collections.abc import Iterator
from functools import partial

import models
from scipy.stats import gmean
from timing import cpu_race, one_core, ours, print_header, print_row
from workloads import DCT3, GAUSSIAN, Workload, workload

import gcs_ray
from gcs_ray import random_decoder

DCT = {"kind": "subsampled", "basis": "dct"}


def cases(only: str, seed: int) -> Iterator[tuple[str, Workload]]:
    deep, five = random_decoder([32, 200, 420, 420, 900], final="linear"), random_decoder([20, 100, 200, 300, 400, 600])
    biased, digits = random_decoder([24, 150, 310, 530], bias=True), models.held_out_digits()
    table = {
        "32-200-420-420-900, m = 40": (deep, GAUSSIAN, 40, 100),
        "32-200-420-420-900, m = 48": (deep, GAUSSIAN, 48, 100),
        "32-200-420-420-900, m = 48, DCT rows": (deep, DCT, 48, 50),
        "32-200-420-420-900, m = 56, 1% noise": (deep, GAUSSIAN | {"snr_db": 40}, 56, 50),
        "20-100-200-300-400-600, m = 40": (five, GAUSSIAN, 40, 50),
        "24-150-310-530, biases, m = 36": (biased, GAUSSIAN, 36, 50),
        "mnist-high-coherence, m = 55, dct3": (gcs_ray.pretrained("mnist-high-coherence"), DCT3, 55, 100),
        "10-500-1000, phase, m = 40": (random_decoder([10, 500, 1000]), {"kind": "phase"}, 40, 50),
        "MNIST GAN, 64-256-256-784, m = 300": (models.digit_gan(), GAUSSIAN, 300, 40),
        "MNIST GAN, 100-128-256-512-784, leaky, m = 300": (
            models.digit_gan((100, 128, 256, 512, 784), 0.2),
            GAUSSIAN,
            300,
            20,
        ),
        "untrained DCGAN, k = 32, m = 44": (models.untrained_dcgan(32, [32, 16, 8, 1]), GAUSSIAN, 44, 40),
        "trained DCGAN, k = 100, m = 115": (models.digit_dcgan(), GAUSSIAN, 115, 16),
        "mnist-sigmoid, real digits, m = 100": (gcs_ray.pretrained("mnist-sigmoid"), GAUSSIAN, 100, 48, 1 - digits),
    }
    for name, (module, measurement, m, count, *images) in table.items():
        if only in name:
            yield name, workload(module, measurement, [m], count, *images, seed=seed)


def main(only: str, seed: int) -> None:
    one_core()
    ours(workload(random_decoder([4, 8, 16]), GAUSSIAN, [5], 2))  # compiles
    print_header("time a trial, recovered, error", "default", "`anneal = false`")
    for name, work in cases(only, seed):
        results = cpu_race(work, {"gcs-ray": ours, "plain": partial(ours, anneal=False)}, rounds=1)
        print_row(name, *(f"{result.cell()}, {gmean(result.errors + 1e-16):.2g}" for result in results.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="")
    parser.add_argument("--seed", type=int, default=100)
    main(**vars(parser.parse_args()))
