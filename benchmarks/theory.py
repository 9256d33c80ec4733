"""How near `ep` comes to state evolution as k grows: `python benchmarks/theory.py`.

Each trial has its own random network, k to 4 k to 8 k. A cell is the mean of `rre` squared over theory's.
"""

import tempfile

from timing import print_header, print_row

import gcs_analysis
import gcs_ray

SIZES = 10, 20, 40, 80, 160
# Each problem's m / k, measurement, and further options of the network.
PROBLEMS = {
    "m = k / 2, no noise": (0.5, {"kind": "gaussian"}, {}),
    "m = 2 k, 20 dB": (2, {"kind": "gaussian", "snr_db": 20}, {}),
    "m = 2 k, 10 dB, biases and a linear end": (
        2,
        {"kind": "gaussian", "snr_db": 10},
        {"bias": True, "final": "linear"},
    ),
    "Real magnitudes, m = 2 k, 20 dB": (2, {"kind": "phase", "snr_db": 20}, {}),
    "Complex magnitudes, m = 2 k, 20 dB": (2, {"kind": "phase", "snr_db": 20, "complex": True}, {}),
}


def ratio(k, m_over_k, measurement, options):
    spec = {
        "trials": 3200 // k,
        "m": round(m_over_k * k),
        "networks": [{"kind": "random", "widths": [k, 4 * k, 8 * k], "redraw": True, **options}],
        "measurements": [measurement],
        "solvers": [{"kind": "ep"}],
        "figures": [{"law": "state_evolution"}],
    }
    with tempfile.TemporaryDirectory() as out:
        frame = gcs_analysis.load(gcs_ray.run(spec, out, local=True).out)
    ratios = (frame.rre / gcs_analysis.draw(frame, gcs_analysis.Figure(law="state_evolution")).numbers.law[0]) ** 2
    return f"{ratios.mean():.2f} ± {ratios.sem():.2f}"


if __name__ == "__main__":
    print_header("Problem", *(f"k = {k}" for k in SIZES))
    for name, problem in PROBLEMS.items():
        print_row(name, *(ratio(k, *problem) for k in SIZES))
