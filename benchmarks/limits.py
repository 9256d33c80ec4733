"""How far the compiled solvers' slowest rows are from this processor's limits, by counted operations.

python benchmarks/limits.py
"""

import time
import timeit
from collections.abc import Callable
from itertools import pairwise

import torch
from timing import one_core
from workloads import GAUSSIAN, Workload, workload

import gcs_ray


def seconds(function: Callable[[], object]) -> float:
    return min(timeit.repeat(function, timer=time.process_time, repeat=30, number=1))


def regions(work: Workload, z: torch.Tensor) -> list[torch.Tensor]:
    """For each layer, which units are active at each latent."""
    slopes = work.decoder.layers.with_slopes(z)[1]
    return [torch.ones(len(z), work.decoder.n, dtype=torch.bool) if one is None else one > 0 for one in slopes]


def jacobians(widths: list[int], final: str) -> None:
    """The time that `lm`'s Jacobians would take at the peak rate of a float32 matrix product."""
    k, m, square = widths[0], 5 * widths[0], torch.randn(768, 768).numpy()
    rate = 768**3 / seconds(lambda: square @ square)
    work = workload(gcs_ray.random_decoder(widths, final=final), GAUSSIAN, [m], 10)
    found = gcs_ray.recover(work.decoder, work.cells[0].operator, work.cells[0].target)
    active = [float(on.sum(1).double().mean()) for on in regions(work, found.z)]
    products = k * sum(ins * outs for ins, outs in pairwise([*active, m]))
    count = found.iterations.mean()
    print(
        f"lm, {widths}: {count:.1f} iterations; a Jacobian is {products / 1e6:.0f} million products, "
        f"or {1e3 * products / rate:.2f} ms at {rate / 1e9:.0f} billion a second"
    )


def rereading(widths: list[int]) -> None:
    """When a unit switches, `adam` must read the active rows of all later layers once. This is how long that takes."""
    m, stored = 5 * widths[0], torch.randn(2**20, dtype=torch.float64)
    rate = stored.nbytes / seconds(stored.sum)
    work = workload(gcs_ray.random_decoder(widths), GAUSSIAN, [m], 4)
    z = torch.tensor(work.starts, requires_grad=True)
    optimiser, before, read, sizes = torch.optim.Adam([z], lr=0.1), regions(work, z.detach()), 0.0, [*widths[2:], m]
    for _ in range(300):
        optimiser.zero_grad()
        work.cells[0].loss(work.decoder(z)).sum().backward()
        optimiser.step()
        now, has_switched = regions(work, z.detach()), torch.zeros(len(z), dtype=torch.bool)
        for on, was_on, size in zip(now, before, sizes, strict=True):
            read += 8 * size * float((on.sum(1) * has_switched).double().mean())
            has_switched |= (on != was_on).any(1)
        before = now
    print(f"adam, {widths}: {read / 1e6:.0f} MB a trial, or {1e3 * read / rate:.1f} ms at {rate / 1e9:.0f} GB a second")


if __name__ == "__main__":
    one_core()
    jacobians([61, 377, 1242], "linear")
    jacobians([44, 297, 1114], "relu")
    rereading([38, 346, 640, 962, 967])
