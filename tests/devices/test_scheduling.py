"""How batches are cut for GPUs, whose time for a batch is simulated as a fixed part and a part for each trial."""

import heapq
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from gcs_ray.sweep.execute.schedule import LONGEST_SECONDS, Schedule
from gcs_ray.sweep.spec.plan import make_plan
from gcs_ray.sweep.spec.reading import parse_spec

SPEC = {"m": [20, 30], "networks": [{"kind": "random", "widths": [3, 20, 64]}], "measurements": [{"kind": "gaussian"}]}


def simulate(trials, gpus, fixed, each):
    """The seconds of the sweep, those of each batch, and each GPU's trials."""
    plan = make_plan(parse_spec(SPEC | {"trials": trials // 2}, Path.cwd()))
    schedule, running, now = Schedule(plan, np.ones((2, trials // 2), bool)), [], 0.0
    lengths, done = [], Counter()

    def start(gpu):
        if batch := schedule.next_for(gpu, True, gpus):
            heapq.heappush(running, (now + fixed + each * len(batch), gpu, batch))

    for gpu in range(gpus):
        start(gpu)
    while running:
        now, gpu, batch = heapq.heappop(running)
        lengths.append(fixed + each * len(batch))
        done[gpu] += len(batch)
        schedule.learn(batch, len(batch), lengths[-1])
        start(gpu)
    assert done.total() == trials
    return now, lengths, done


@pytest.mark.parametrize(("fixed", "each"), [(0.3, 1e-5), (0.1, 0.02)])
def test_a_small_sweep_is_spread_over_all_gpus(fixed, each):
    done = simulate(2000, 8, fixed, each)[2]
    assert len(done) == 8 and max(done.values()) < 500


def test_slow_trials_come_back_in_small_batches():
    assert max(simulate(5000, 1, 0.5, 0.15)[1]) < LONGEST_SECONDS / 2


@pytest.mark.parametrize(("fixed", "each"), [(0.3, 3e-5), (6.0, 1e-3)])
def test_batches_grow_until_the_gpu_is_full(fixed, each):
    assert simulate(2_000_000, 4, fixed, each)[0] < 2.5 * 2_000_000 * each / 4
