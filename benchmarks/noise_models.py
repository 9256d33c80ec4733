"""`ep` beside `lm` under each noise model, and what it adds to `lm` for magnitudes.

python benchmarks/noise_models.py [--only TEXT] [--seed N] [--trials N]

Each row is a sweep's trials with default settings. Errors are root mean squares of rre, and "exact" is below 1e-5.
No setting was tuned on the default seed.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import models
import numpy as np
import pandas as pd
from timing import one_core, print_header, print_row

from gcs_analysis.theory.state_evolution import ReluNetwork, predict
from gcs_ray.sweep.execute.worker import Worker
from gcs_ray.sweep.spec.curve import Batch
from gcs_ray.sweep.spec.plan import make_plan
from gcs_ray.sweep.spec.reading import parse_spec

Table = dict[str, Any]
SMALL, WIDE = ({"kind": "random", "widths": widths} for widths in ([20, 100, 400], [80, 320, 640]))
DEEP = {"kind": "random", "widths": [32, 200, 420, 420, 900], "final": "linear"}
LOW, HIGH, SIGMOID = (
    {"kind": "pretrained", "id": f"mnist-{name}"} for name in ("low-coherence", "high-coherence", "sigmoid")
)
GAN = {"kind": "module", "factory": models.digit_gan}
GAUSSIAN, PHASE, DIGITS = {"kind": "gaussian"}, {"kind": "phase"}, {"kind": "dataset", "representation": False}
COMPLEX, FOURIER = PHASE | {"complex": True}, {"kind": "subsampled", "basis": "dft-2d"}

MAGNITUDES = {
    "20-100-400": (SMALL, PHASE, [30, 40]),
    "32-200-420-420-900": (DEEP, PHASE, [48, 64]),
    "20-100-400, complex": (SMALL, COMPLEX, [24, 30]),
    "mnist-low-coherence": (LOW, PHASE, [30]),
}
# The network, the measurement, m, and any signal but the default.
NOISE = {
    "80-320-640, 20 dB": (WIDE, GAUSSIAN | {"snr_db": 20}, 160),
    "80-320-640, 10 dB": (WIDE, GAUSSIAN | {"snr_db": 10}, 160),
    "20-100-400, phase, 20 dB": (SMALL, PHASE | {"snr_db": 20}, 60),
    "20-100-400, one bit": (SMALL, {"kind": "one_bit"}, 1000),
    "20-100-400, 2 bits": (SMALL, GAUSSIAN | {"bits": 2}, 100),
    "20-100-400, 20% outliers": (SMALL, GAUSSIAN | {"outliers": 0.2}, 50),
    "20-100-400, no noise": (SMALL, GAUSSIAN, 22),
    "mnist-low-coherence, 20 dB": (LOW, GAUSSIAN | {"snr_db": 20}, 60),
    "mnist-high-coherence, Fourier rows, 20 dB": (HIGH, FOURIER | {"snr_db": 20}, 50),
    "mnist-high-coherence, Fourier rows, no noise": (HIGH, FOURIER, 24),
    "MNIST GAN, 64-256-256-784, no noise": (GAN, GAUSSIAN, 300),
    "mnist-sigmoid, a few measurements of real digits": (SIGMOID, GAUSSIAN, 25, DIGITS),
    "mnist-sigmoid, real digits": (SIGMOID, GAUSSIAN, 100, DIGITS),
    "mnist-sigmoid, Fourier rows of real digits": (SIGMOID, FOURIER, 50, DIGITS),
}


def rows_of(
    settings: Table, solver: Table, network: Table, measurement: Table, m: int, *signals: Table
) -> pd.DataFrame:
    spec = settings | {"m": m, "networks": [network], "measurements": [measurement], "solvers": [solver]}
    (curve,) = make_plan(parse_spec(spec | ({"signals": list(signals)} if signals else {}), Path.cwd())).curves
    worker, trials = Worker([curve], "cpu"), np.arange(settings["trials"])
    worker.run(Batch(0, trials[:1], trials[:1]))  # It builds the network, and compiles.
    blocks = np.array_split(trials, -(-len(trials) // curve.trials_at_once(m)))
    return pd.concat(worker.run(Batch(0, 0 * block, block)).to_pandas() for block in blocks)


def rms(values: pd.Series) -> float:
    return float(np.sqrt((values**2).mean()))


def outcome(rows: pd.DataFrame) -> str:
    """The share that is exact, or if none is, the error and its median."""
    exact = (rows.rre < 1e-5).mean()
    result = f"{exact:.0%} exact" if exact else f"{rms(rows.rre):.3g} ({rows.rre.median():.3g})"
    return f"{1e3 * rows.seconds.mean():.1f} ms, {result}"


def over_theory(rows: pd.DataFrame, network: Table, measurement: Table, m: int) -> str:
    if network["kind"] != "random" or "snr_db" not in measurement:
        return ""
    noise, is_phase = 10 ** (-measurement["snr_db"] / 20), measurement["kind"] == "phase"
    return f"{rms(rows.rre) ** 2 / predict(ReluNetwork(tuple(network['widths'])), noise, is_phase).error(m):.2f}"


def main(only: str, **settings: int) -> None:
    one_core()
    run = partial(rows_of, settings)
    print_header("magnitudes", "m", "`lm`", "`anneal = false`")
    for name, (network, measurement, ms) in MAGNITUDES.items():
        for m in ms if only in f"{name}, magnitudes" else ():
            solvers = {"kind": "lm"}, {"kind": "lm", "anneal": False}
            print_row(name, m, *(outcome(run(solver, network, measurement, m)) for solver in solvers))
    print()
    print_header("time a trial, error (median)", "m", "`lm`", "`ep`", "expected over true", "squared, over theory's")
    for name, case in NOISE.items():
        if only in name:
            lm, ep = run({"kind": "lm"}, *case), run({"kind": "ep"}, *case)
            expected = f"{rms(ep.stats_expected_rre) / rms(ep.rre):.2f}" if rms(ep.rre) > 1e-5 else ""
            print_row(name, case[2], outcome(lm), outcome(ep), expected, over_theory(ep, *case[:3]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="")
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--trials", type=int, default=128)
    main(**vars(parser.parse_args()))
