"""How batches are cut and where they go. Their seconds are simulated, so that any pool and any GPU can be tried."""

import heapq
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

from gcs_ray.sweep.execute.pool import WorkerLoss
from gcs_ray.sweep.execute.schedule import LONGEST_SECONDS, Schedule
from gcs_ray.sweep.spec.plan import make_plan
from gcs_ray.sweep.spec.reading import parse_spec

SMALL = {"networks": [{"kind": "random", "widths": [3, 20, 64]}], "measurements": [{"kind": "gaussian"}]}
LARGE = {"networks": [{"kind": "pretrained", "id": "phantom-64"}], "measurements": [{"kind": "subsampled"}]}
# The iterations of a trial at each m, over their mean. The first are the hardest.
HARDNESS = np.array([2.5, 0.9, 0.35, 0.25])


@dataclass
class Device:
    """A batch takes `fixed` seconds and `each` for a trial, by its solver. A worker's first takes `warm_up` more."""

    each: float | dict[str, float]
    fixed: float = 0.0
    warm_up: float = 0.0


@dataclass
class Simulated:
    seconds: float = 0.0
    batches: list = field(default_factory=list)  # Each with its seconds.
    by_worker: Counter = field(default_factory=Counter)
    by_solver: Counter = field(default_factory=Counter)  # By the solver's kind, and whether it ran on a GPU.

    def share_on_gpus(self, solver="lm"):
        return self.by_solver[solver, True] / (self.by_solver[solver, True] + self.by_solver[solver, False])


def plan_of(spec, trials):
    return make_plan(parse_spec(spec | {"m": [20, 30, 40, 50], "trials": trials // 4}, Path.cwd()))


def simulate(plan, workers, gpus, cpu, gpu, on_gpu=None):
    missing = np.ones((len(plan.cell_ids), plan.trials), bool)
    schedule, running, free, warm, found = Schedule(plan, missing, on_gpu), [], set(range(workers)), set(), Simulated()
    while True:
        for worker in sorted(free):
            if batch := schedule.next_for(worker, worker < gpus, workers, gpus):
                device, solver = gpu if batch.on_gpu else cpu, plan.curves[batch.curve].solver.kind
                assert worker < gpus or not batch.on_gpu
                each = device.each[solver] if isinstance(device.each, dict) else device.each
                seconds = device.fixed + each * HARDNESS[batch.cells].sum()
                seconds += device.warm_up * ((worker, batch.on_gpu) not in warm)
                finished = len(batch) * (seconds <= (batch.time_limit or np.inf))
                seconds = seconds if finished else batch.time_limit
                warm |= {(worker, batch.on_gpu)} if seconds >= device.warm_up else set()
                heapq.heappush(running, (found.seconds + seconds, worker, batch, finished, seconds))
                free.remove(worker)
        if not running:
            assert schedule.is_empty and not missing.any()
            return found
        found.seconds, worker, batch, finished, seconds = heapq.heappop(running)
        done = plan.first_cells[batch.curve] + batch.cells[:finished], batch.trials[:finished]
        assert missing[done].all()
        missing[done] = False
        found.batches.append((batch, seconds))
        found.by_worker[worker] += finished
        found.by_solver[plan.curves[batch.curve].solver.kind, batch.on_gpu] += finished
        schedule.learn(batch, finished, seconds, 100 * HARDNESS[batch.cells[:finished]].sum())
        free.add(worker)


def on_gpus_alone(plan, gpus, gpu):
    return simulate(plan, gpus, gpus, None, gpu, on_gpu=True)


@pytest.mark.parametrize("gpu", [Device(1e-5, 0.3), Device(0.02, 0.1)])
def test_a_small_sweep_is_spread_over_all_gpus(gpu):
    done = on_gpus_alone(plan_of(SMALL, 2000), 8, gpu).by_worker
    assert len(done) == 8 and max(done.values()) < 500


def test_slow_trials_come_back_in_small_batches():
    batches = on_gpus_alone(plan_of(SMALL, 5000), 1, Device(0.06, 0.5)).batches
    assert max(seconds for _, seconds in batches) < LONGEST_SECONDS / 2


@pytest.mark.parametrize("gpu", [Device(3e-5, 0.3), Device(1e-3, 6.0)])
def test_batches_grow_until_the_gpu_is_full(gpu):
    assert on_gpus_alone(plan_of(SMALL, 2_000_000), 4, gpu).seconds < 2.5 * 2_000_000 * gpu.each / 4


def test_networks_of_one_shape_share_the_size_of_a_gpus_batches():
    plan = plan_of(SMALL | {"networks": [SMALL["networks"][0] | {"draw": list(range(10))}]}, 2000)
    assert len(on_gpus_alone(plan, 1, Device(1e-5, 0.3)).batches) <= 12


POOLS = [(1, 1), (2, 1), (16, 1), (8, 4)]


@pytest.mark.parametrize(("workers", "gpus"), POOLS)
def test_a_slow_gpu_costs_less_than_a_tenth(workers, gpus):
    rng, plans = np.random.default_rng(workers), {}
    for _ in range(30):
        trials, solvers = int(rng.choice([400, 4000, 20_000])), int(rng.choice([1, 5]))
        spec = SMALL | {"solvers": [{"kind": "lm", "restarts": list(range(solvers))}]}
        plan = plans[trials, solvers] = plans.get((trials, solvers)) or plan_of(spec, trials)
        cpu = Device(10 ** rng.uniform(-3.5, -1.5), 0.002, rng.choice([0.1, 15]))
        gpu = Device(cpu.each * 10 ** rng.uniform(0, 2), 10 ** rng.uniform(-1, 1), rng.uniform(0, 5))
        with_it, without = (simulate(plan, workers, count, cpu, gpu).seconds for count in (gpus, 0))
        assert with_it < 1.1 * without, (trials, solvers, cpu, gpu)


@pytest.mark.parametrize(("workers", "gpus"), POOLS)
def test_a_fast_gpu_gets_the_work(workers, gpus):
    plan, cpu, gpu = plan_of(SMALL, 1_000_000), Device(6e-3, 0.002, 0.5), Device(6e-5, 0.3, 3.0)
    together = simulate(plan, workers, gpus, cpu, gpu)
    assert together.share_on_gpus() > 0.8
    assert together.seconds < on_gpus_alone(plan, gpus, gpu).seconds + 10


def test_cpus_help_a_gpu_that_is_worth_a_few_of_them():
    found = simulate(plan_of(SMALL, 400_000), 9, 1, Device(8e-3, 0.002), Device(1e-3, 0.3, 3.0))
    assert found.seconds < 1.15 * 400_000 * 1e-3 / 2 and 0.4 < found.share_on_gpus() < 0.6


@pytest.mark.parametrize("workers", [1, 4])
def test_each_curve_goes_where_it_is_faster(workers):
    plan = plan_of(SMALL | {"solvers": [{"kind": "adam"}, {"kind": "lm"}]}, 100_000)
    found = simulate(plan, workers, 1, Device({"adam": 6e-3, "lm": 6e-3}), Device({"adam": 3e-2, "lm": 1e-4}, 0.3, 2))
    assert found.share_on_gpus("adam") < 0.02 and found.share_on_gpus("lm") > 0.9


@pytest.mark.parametrize("workers", [1, 16])
def test_a_gpu_never_waits_for_cpus_that_take_hours(workers):
    plan, gpu = plan_of(LARGE, 200), Device(1.0, 2.0, 3.0)
    assert simulate(plan, workers, 1, Device(3600.0), gpu).seconds < 1.25 * on_gpus_alone(plan, 1, gpu).seconds


def test_a_large_network_leaves_a_slow_gpu():
    plan, cpu = plan_of(LARGE, 4000), Device(0.1)
    assert simulate(plan, 1, 1, cpu, Device(0.4, 1.0, 3.0)).seconds < 1.1 * simulate(plan, 1, 0, cpu, None).seconds


def test_slow_trials_of_a_network_are_still_solved_a_few_together():
    batches = simulate(plan_of(LARGE, 400), 1, 0, Device(8.0), None).batches
    assert np.median([len(batch) for batch, _ in batches]) >= 4


def test_a_lost_batch_stays_on_its_kind_of_device_while_there_is_one():
    plan = plan_of(SMALL, 40)
    schedule = Schedule(plan, np.ones((4, 10), bool), on_gpu=True)
    lost = schedule.next_for(0, True, 2, 1)
    assert len(lost) == 40 and schedule.retry(lost, WorkerLoss.DIED) and schedule.next_for(1, False, 2, 1) is None
    again = schedule.next_for(1, False, 1, 0)
    assert not again.on_gpu and len(again) < 40
