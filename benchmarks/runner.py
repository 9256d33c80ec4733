"""Cheap trials through the command, beside another version of gcs-ray; and the driver's own time for each trial.

python benchmarks/runner.py [--beside 4cbea01] [--trials 1000000] [--redraw]

The other version is taken from this repository's history, and runs on the libraries that are installed. Rates are
those of the runs' own records, which start at the first finished batch, and then by the clock around the command.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SPEC = """
trials = {trials}
m = {{ start = 4, stop = 22, step = 2 }}
networks = [{{ kind = "random", widths = [2, 12, 24], redraw = {redraw} }}]
measurements = [{{ kind = "gaussian" }}]
"""
# The command, and then the processor time of its own process without that of the figures.
COMMAND = """
import sys, time, gcs_analysis
from gcs_ray.cli import main

def draw_all(out, draw=gcs_analysis.draw_all):
    print(time.process_time())
    return draw(out)

gcs_analysis.draw_all = draw_all
main(sys.argv[1:])
"""


def export(revision: str, folder: Path) -> Path:
    """A folder from which that version is imported."""
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", revision], cwd=Path(__file__).parents[1])
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    for name in ("analysis", "jobs"):
        (folder / name).rename(folder / f"gcs_{name}")
    return folder


def sweep(folder: Path, trials: int, redraw: bool, source: Path | None) -> tuple[float, float, float]:
    """Trials a second once started, and with everything; and the driver's seconds of processor time."""
    out = Path(tempfile.mkdtemp(dir=folder))
    out.with_suffix(".toml").write_text(SPEC.format(trials=trials // 10, redraw=str(redraw).lower()))
    line = [sys.executable, "-c", COMMAND, "run", out.with_suffix(".toml"), "--out", out]
    environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
    began = time.perf_counter()
    printed = subprocess.check_output(line, cwd=folder, env=environment, stderr=subprocess.DEVNULL, text=True)
    seconds, record = time.perf_counter() - began, json.loads(min(out.glob("runs/*.json")).read_text())
    return record["trials_per_second"], trials / seconds, float(printed.split()[0])


def main(folder: Path, beside: str, trials: int, redraw: bool) -> None:
    print(
        "| version | trials | a second, once started | with start-up and figures | driver, a trial |\n"
        + "|---" * 5
        + "|"
    )
    rates = []
    for name, source in ((beside, export(beside, folder / "other")), ("this one", None)):
        # A small sweep compiles the solver, and shows what the driver spends on starting.
        start_up = sweep(folder, 1000, redraw, source)[2]
        *own, driver = sweep(folder, trials, redraw, source)
        rates.append(own)
        print(f"| {name} | {trials:,} | {own[0]:,.0f} | {own[1]:,.0f} | {1e6 * (driver - start_up) / trials:.1f} µs |")
    print(f"| ratio | | {rates[1][0] / rates[0][0]:.1f} | {rates[1][1] / rates[0][1]:.1f} | |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--beside", default="4cbea01", metavar="COMMIT")
    parser.add_argument("--trials", type=int, default=1_000_000)
    parser.add_argument("--redraw", action="store_true", help="a new network for every trial")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), **vars(parser.parse_args()))
