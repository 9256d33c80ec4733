"""Peak memory, and the time to start and to resume, of four trials on data sets of 1 and 10 GB.

The files are sparse, so they take about 1% of their size on disk, and reading them costs no time on a disk.

python benchmarks/large_data.py [npy] [hdf5] [nifti]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import nibabel
import numpy as np

SIDE, SLICES = 512, 100
IMAGE_BYTES = 4 * SIDE**2
SPEC = """
trials = {trials}
measurements = [{{ kind = "mri", acceleration = 4 }}]
signals = [{{ kind = "dataset", data = "{data}" }}]
solvers = [{{ kind = "adjoint" }}]
figures = [{{ y = "psnr" }}]
"""


def fill(path: Path, offset: int, count: int) -> None:
    """Give each of the images that start at this `offset` one random row, and leave a hole for the rest."""
    with path.open("r+b") as file:
        file.truncate(offset + count * IMAGE_BYTES)
        for number in range(count):
            file.seek(offset + number * IMAGE_BYTES)
            file.write(np.random.default_rng().random(SIDE, np.float32).tobytes())


def npy(folder: Path, count: int) -> Path:
    path = folder / "images.npy"
    fill(path, np.lib.format.open_memmap(path, "w+", np.float32, (count, SIDE, SIDE)).offset, count)
    return path


def hdf5(folder: Path, count: int) -> Path:
    with h5py.File(path := folder / "images.h5", "w") as file:
        images = file.create_dataset("images", (count, SIDE, SIDE), np.float32)
        images[0] = 0
        offset = images.id.get_offset()
    fill(path, offset, count)
    return path


def nifti(folder: Path, count: int) -> Path:
    header = nibabel.Nifti1Header()
    header.set_data_shape((SIDE, SIDE, SLICES))
    (volumes := folder / "volumes").mkdir()
    for number in range(count // SLICES):
        with (path := volumes / f"{number}.nii").open("wb") as file:
            header.write_to(file)
        fill(path, header.get_data_offset(), SLICES)
    return volumes


def measured(folder: Path, command: str) -> str:
    """The time and peak memory of one of our commands."""
    line, began = [Path(sys.executable).with_name("gcs-ray"), *command.split()], time.perf_counter()
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    process = subprocess.Popen(line, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"gcs-ray {command} failed")
    seconds, busy = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
    return f"{seconds:.1f} s ({busy:.1f} s of CPU), {usage.ru_maxrss / 2**20:.2f} GiB"


def run(folder: Path, data: Path, trials: int) -> str:
    (folder / "sweep.toml").write_text(SPEC.format(trials=trials, data=data.name))
    return measured(folder, "run sweep.toml --local")


if __name__ == "__main__":
    print("| Data | First run | Resumed, with nothing to do | Resumed, with 4 more trials |\n|---|---|---|---|")
    for write in (one for one in (npy, hdf5, nifti) if one.__name__ in sys.argv or not sys.argv[1:]):
        for gigabytes in (1, 10):
            with tempfile.TemporaryDirectory() as scratch:
                data = write(Path(scratch), 1000 * gigabytes)
                cells = [run(Path(scratch), data, trials) for trials in (4, 4, 8)]
                print(f"| {write.__name__}, {gigabytes} GB | {' | '.join(cells)} |", flush=True)
