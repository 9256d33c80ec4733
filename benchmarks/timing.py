"""How every solver benchmark takes a time: on one core, warmed up, with the contestants taking turns."""

import os
import time
import timeit
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from workloads import Workload

import gcs_ray
from gcs_ray import Fit, Keys
from gcs_ray.models.decoder import Decoder
from gcs_ray.recovery.recover import solver_of
from gcs_ray.sweep.execute.worker import Worker
from gcs_ray.sweep.spec.curve import Batch
from gcs_ray.sweep.spec.plan import make_plan
from gcs_ray.sweep.spec.reading import parse_spec
from gcs_ray.sweep.store.record import processor, versions

Contestant = Callable[[Workload], np.ndarray]


@dataclass(frozen=True)
class Result:
    seconds: float
    errors: np.ndarray

    def recovered(self, threshold: float | np.ndarray = 1e-5) -> np.ndarray:
        return self.errors < threshold

    def rate(self, threshold: float | np.ndarray = 1e-5) -> float:
        return float(self.recovered(threshold).sum() / self.seconds)

    def cell(self, threshold: float | np.ndarray = 1e-5) -> str:
        milliseconds = 1e3 * self.seconds / len(self.errors)
        return f"{milliseconds:,.{2 if milliseconds > 0.1 else 4}f} ms, {self.recovered(threshold).mean():.0%}"


def one_core() -> None:
    """Pinning also holds JAX, whose thread pool has no setting, to one core."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    threadpool_limits(1)
    print(f"One core of {processor()}; {', '.join(f'{name} {number}' for name, number in versions().items())}\n")


def ours(work: Workload, solver: str = "lm", decoder: Decoder | None = None, **options: object) -> np.ndarray:
    """Through `gcs_ray.recover`, from the user's module, with preparation on the clock unless a `decoder` is given."""
    decoder, found = decoder or gcs_ray.prepare(work.module), []
    for cell in work.cells:
        if isinstance(cell, Fit):
            # The noise level is declared, as a sweep declares it.
            noise = float(cell.noise.mean()) if cell.noise_only else None
            options |= {"noise": noise}
            result = gcs_ray.recover(decoder, cell.operator, cell.target, solver, magnitude=cell.magnitude, **options)
            found.append(result.z.flatten(1).numpy())
        else:  # Spiked models are offered in sweeps only.
            solve = solver_of(solver, options).prepare(decoder)
            found.append(solve(cell, Keys.of(0, 0, range(len(cell)))).z.numpy())
    return np.concatenate(found)


def seconds_in_a_sweep(work: Workload) -> float:
    """A worker's best time of two for the same trials: drawn, measured, solved, scored and made into rows.

    It has built its network before, as it has for all but the first batch of a sweep.
    """
    (curve,) = make_plan(parse_spec(work.spec, Path.cwd())).curves
    batch = Batch(0, *np.divmod(np.arange(len(work.truth)), work.spec["trials"]))
    worker = Worker([curve], "cpu")
    worker.run(batch[:1])
    return min(timeit.repeat(lambda: worker.run(batch), timer=time.process_time, repeat=2, number=1))


def race(
    work: Workload,
    contestants: Mapping[str, Contestant],
    rounds: int = 3,
    enough: float = 4.0,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, Result]:
    """Each contestant's best time of `rounds`. One that takes over `enough` seconds runs again only if it compiles."""
    results: dict[str, Result] = {}
    for turn in range(rounds):
        for name, contestant in contestants.items():
            compiles = turn == 1 and name.startswith(("gcs-ray", "optimistix"))
            if name in results and results[name].seconds > enough and not compiles:
                continue
            began = clock()
            latents = contestant(work)
            seconds = clock() - began
            if name not in results or seconds < results[name].seconds:
                results[name] = Result(seconds, work.errors(latents))
    return results


# For contestants that run in this process on a CPU. Other processes then disturb the times less.
cpu_race = partial(race, clock=time.process_time)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names: str) -> None:
    print_row(*names)
    print("|" + "---|" * len(names))
