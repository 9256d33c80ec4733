"""What a sweep asks of a GPU, counted on the stand-in, which must be installed."""

import time
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np

from gcs_ray.core import devices
from gcs_ray.solvers.engines.fast_path import FastPath
from gcs_ray.solvers.engines.slots import IDLE
from gcs_ray.sweep.execute.worker import Worker
from gcs_ray.sweep.spec.curve import Batch
from gcs_ray.sweep.spec.plan import make_plan
from gcs_ray.sweep.spec.reading import parse_spec

from . import stand_in


def census(network, solver, trials_a_cell):
    """For one batch with all the m of the paper's first figure, on a worker that has run a few trials before."""
    spec = {
        "m": {"start": 40, "stop": 440, "step": 40},
        "networks": [{"kind": "pretrained", "id": network}],
        "measurements": [{"kind": "subsampled", "basis": "dct3"}],
        "solvers": [solver],
    }
    (curve,) = make_plan(parse_spec(spec, Path.cwd())).curves
    worker, own, stepper = Worker([curve], devices.GPU), Counter(), FastPath.stepper

    def counting_stepper(path, slots):
        step = stepper(path, slots)

        def counted_step():
            is_busy = stand_in.peek(slots.state["trial"]) != IDLE
            own.update({"steps": 1, "slots": len(is_busy), "busy": int(is_busy.sum())})
            step()

        return counted_step

    worker.run(Batch(0, np.zeros(8, int), np.arange(8)))
    batch = Batch(0, *np.divmod(np.arange(len(curve.ms) * trials_a_cell), trials_a_cell))
    stand_in.counts.clear()
    with (
        mock.patch.object(FastPath, "stepper", counting_stepper),
        mock.patch("gcs_ray.sweep.execute.worker.SECONDS_BEFORE_HANDING_IN", np.inf),
    ):
        began = time.process_time()
        rows = worker.run(batch)
        seconds = time.process_time() - began
    counts = stand_in.counts
    assert len(rows) == len(batch) and "error" not in rows.schema.names
    return {
        "trials": len(batch),
        "share recovered": (rows["rre"].to_numpy() < 1e-5).mean(),
        "share of slots busy": own["busy"] / own["slots"],
        "steps for each wait": own["steps"] / counts["waits"],
        "bytes uploaded a trial": counts["bytes uploaded"] / len(batch),
        "launches a trial": counts["launches"] / len(batch),
        "host's µs a trial": 1e6 * (seconds - counts["seconds"]) / len(batch),
    }
