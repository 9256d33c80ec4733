"""What reporting iterates costs: a call when nobody listens, and a solver's seconds with and without a history.

python benchmarks/history.py
"""

import tempfile
import time
import timeit

from timing import one_core, print_header, print_row

import gcs_analysis
import gcs_ray

SPEC = {
    "trials": 16,
    "measurements": [{"kind": "mri", "acceleration": 4, "coils": 4, "snr_db": 30}],
    "signals": [{"kind": "phantom", "shape": [128, 128]}],
    "solvers": [{"kind": "tv"}],
    "figures": [{"y": "psnr"}],
}


def sweep(history: bool) -> tuple[float, float]:
    """The seconds that the results record, and those of the whole run."""
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        gcs_ray.run(SPEC | {"history": history}, out, local=True)
        whole = time.perf_counter() - began
        return gcs_analysis.load(out)["seconds"].sum(), whole


def main() -> None:
    one_core()
    report = gcs_ray.report_iterate
    print(f"A call when nobody listens: {1e3 * timeit.timeit(lambda: report(None), number=10**6):.0f} ns\n")
    rounds = [[sweep(history) for history in (False, True)] for _ in range(3)]
    without, kept = (min(results) for results in zip(*rounds, strict=True))
    print_header("seconds", "without a history", "with one", "ratio")
    for name, before, after in zip(("recorded for the solver", "of the whole run"), without, kept, strict=True):
        print_row(name, f"{before:.2f}", f"{after:.2f}", f"{after / before:.2f}")


if __name__ == "__main__":
    main()
