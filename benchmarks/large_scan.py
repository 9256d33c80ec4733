"""Peak memory and time of a sweep on one slice of fastMRI's size, 16 coils x 640 x 368: python benchmarks/large_scan.py

Each row is the whole command, with its start, the coil maps and the figures. The networks know next to nothing, and
take a few steps: they show what a step costs.
"""

import tempfile
from pathlib import Path

import h5py
import numpy as np
from large_data import measured
from skimage import data, transform

from gcs_ray.data.scans import coil_images, middle
from gcs_ray.operators.coils import simulated_maps

COILS, SIDES, CROP = 16, (640, 368), (320, 320)
SPEC = """
measurements = [{{ kind = "mri", acceleration = 4 }}]
signals = [{{ kind = "scans", data = "scan.h5" }}]
{network}
solvers = [{{ {solver} }}]
"""
DECODER = 'networks = [{ kind = "pretrained", id = "decoder.safetensors" }]'
DENOISER = 'networks = [{ kind = "mixture", data = "images.npy" }]'
ROWS = {
    "`adjoint`": ("", 'kind = "adjoint"'),
    "`tv`": ("", 'kind = "tv"'),
    "`lasso`, db4": ("", 'kind = "lasso", basis = "db4"'),
    "`lm`, 10 steps, a convolutional decoder": (DECODER, 'kind = "lm", restarts = 0, max_iterations = 10'),
    "`dps`, 10 steps, a mixture": (DENOISER, 'kind = "dps", steps = 10'),
    "`ddnm`, 3 steps, a mixture": (DENOISER, 'kind = "ddnm", steps = 3'),
}


def write_inputs(folder: Path) -> None:
    head, image = transform.resize(data.shepp_logan_phantom(), CROP), np.zeros(SIDES, complex)
    image[middle(SIDES, CROP)] = head * np.exp(1j * np.linspace(0, 2, CROP[1]))
    shifted = np.fft.ifftshift(simulated_maps(COILS, SIDES) * image, (1, 2))
    noise = np.random.default_rng(0).normal(size=(*shifted.shape, 2)) @ [0.005, 0.005j]
    kspace = (1e-4 * (np.fft.fftshift(np.fft.fft2(shifted, norm="ortho"), (1, 2)) + noise)).astype(np.complex64)
    with h5py.File(folder / "scan.h5", "w") as file:
        file["kspace"] = kspace[None]
        file["reconstruction_rss"] = np.linalg.norm(coil_images(kspace), axis=0)[middle(SIDES, CROP)][None]
    np.save(folder / "images.npy", [transform.rotate(head, angle) for angle in range(1, 9)])
    measured(folder, "train --data images.npy --decoder convolutional --epochs 1 --out decoder.safetensors")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(folder := Path(scratch))
        print("| Solver | Time and peak memory |\n|---|---|")
        for number, (name, (network, solver)) in enumerate(ROWS.items()):
            (folder / f"{number}.toml").write_text(SPEC.format(network=network, solver=solver))
            print(f"| {name} | {measured(folder, f'run {number}.toml --local')} |", flush=True)
