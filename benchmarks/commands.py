"""Wall time of the commands as users type them, start-up included, and of every preset on the embedded Ray.

python benchmarks/commands.py [PRESET ...]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gcs_jobs.presets import presets


def seconds(*words: object, status: int = 0, **environment: str) -> float:
    began = time.perf_counter()
    line = [sys.executable, "-m", "gcs_ray", *map(str, words)]
    done = subprocess.run(line, capture_output=True, text=True, env=os.environ | environment, check=False)
    if done.returncode != status:
        raise SystemExit(done.stderr)
    return time.perf_counter() - began


def report(name: str, *words: object, repeats: int = 1, status: int = 0, **environment: str) -> None:
    best = min(seconds(*words, status=status, **environment) for _ in range(repeats))
    print(f"| {name} | {best:.1f} s |", flush=True)


def main(folder: Path) -> None:
    print("| command | time |\n|---|---|")
    first, wrong = folder / "first", folder / "wrong.toml"
    if not sys.argv[1:]:
        wrong.write_text(presets()["quickstart"].read_text().replace('"gaussian"', '"gausian"'))
        for name in ("berk-fig1", "quickstart"):
            cold = {"NUMBA_CACHE_DIR": str(folder / f"cache-{name}")}
            report(f"`run {name}`, compiling first", "run", name, "--out", first / name, **cold)
        report("`run quickstart --local`", "run", "quickstart", "--local", "--out", folder / "local")
        report("`--help`", "--help", repeats=3)
        report("a spec error", "run", wrong, repeats=3, status=2)
        report("`status` of berk-fig1", "status", first / "berk-fig1", repeats=3)
        report("`run berk-fig1` when it is finished", "run", "berk-fig1", "--out", first / "berk-fig1", repeats=3)
        report("`plot` of berk-fig1", "plot", first / "berk-fig1")
        report("`report` of berk-fig1", "report", first / "berk-fig1")
        report("`inspect mnist-low-coherence`", "inspect", "mnist-low-coherence", "--out", folder / "inspection")
    for name in sys.argv[1:] or presets():
        report(f"`run {name}`", "run", name, "--out", folder / name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
