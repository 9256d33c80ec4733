"""The default solver on convolutional and smooth decoders, beside 1,000 steps of hand-batched Adam.

python benchmarks/own_models.py

Adam gets the better of the rates 0.01 and 0.1, in float32. Errors are geometric means of rre. "To Adam's error" is
the time of the default solver under the lowest cap on its iterations (25, 50, 100, ...) at which its error is no
more than Adam's. deepinv, if it is installed, runs the first few trials.
"""

import importlib.util
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import models
import numpy as np
import peers
import torch
from scipy.stats import gmean, sem
from timing import Result, one_core, ours, print_header, print_row, race
from workloads import GAUSSIAN, Workload, workload

PLANAR = {"kind": "subsampled", "basis": "dct-2d"}


def cases() -> Iterator[tuple[str, Workload]]:
    for name, module in (("DCGAN, k = 100", models.digit_dcgan()), ("softplus VAE, k = 20", models.softplus_vae())):
        yield f"{name}, generated", workload(module, GAUSSIAN, [200], 48)
        yield f"{name}, real digits", workload(module, GAUSSIAN, [200], 48, models.held_out_digits())
    yield (
        "3 x 64 x 64, k = 100, untrained",
        workload(models.untrained_dcgan(100, [64, 32, 16, 8, 3]), PLANAR, [2000], 8),
    )
    large = models.untrained_dcgan(50, [64, 32, 16, 8, 8, 4, 3])
    yield "3 x 256 x 256, k = 50, untrained", workload(large, PLANAR, [20_000], 2)


def once(work: Workload, contestant: object) -> Result:
    return race(work, {"only": contestant}, rounds=1)["only"]


def shown(result: Result) -> str:
    return f"{1e3 * result.seconds / len(result.errors):,.0f} ms, {gmean(result.errors):.3g}"


def first_trials(work: Workload, count: int) -> Workload:
    rows = torch.arange(min(count, len(work.truth)))
    return replace(work, cells=[work.cells[0].select(rows)], truth=work.truth[:count], starts=work.starts[:count])


def main() -> None:
    one_core()
    print_header(
        "time a trial, error", "gcs-ray", "Adam", "deepinv", "error over Adam's", "share of Adam's time to its error"
    )
    for name, work in cases():
        ours(first_trials(work, 1), max_iterations=2, restarts=0)
        adam = min(
            (
                once(work, partial(peers.hand_batched_adam, lr=lr, steps=1000, precision="float32", device="cpu"))
                for lr in (0.01, 0.1)
            ),
            key=lambda result: gmean(result.errors),
        )
        own = once(work, ours)
        capped = (once(work, partial(ours, max_iterations=cap, restarts=0)) for cap in (25, 50, 100, 200, 400))
        level = gmean(adam.errors)
        reached = next(
            (one for one in capped if gmean(one.errors) <= level), own if gmean(own.errors) <= level else None
        )
        share = f"{reached.seconds / adam.seconds:.2f}" if reached else "not reached"
        deepinv = (
            shown(once(first_trials(work, 3), peers.deepinv_csgm)) if importlib.util.find_spec("deepinv") else "absent"
        )
        logs = np.log(own.errors / adam.errors)
        ratio = f"{np.exp(logs.mean()):.3g} (log s.e. {sem(logs):.2g})"
        print_row(name, shown(own), shown(adam), deepinv, ratio, share)


if __name__ == "__main__":
    main()
