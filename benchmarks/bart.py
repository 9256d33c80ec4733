"""The MRI baselines beside BART's `pics`, on one core: python benchmarks/bart.py [KSPACE.npy]

Each side has its best of seven weights, and ours also its default. A time is the processor time of the best weight's
run. BART's includes starting it and reading its files; ours is that of `recover_kspace`, once torch is loaded.

With known maps, simulated scans are scored by the PSNR of the magnitude. With estimated maps, the times include the
estimate. `bart phantom -k` is then scored against the root sum of squares. KSPACE.npy (coils, height, width) is
undersampled and has no reference, so a tenth of its points outside the centre are held out, and the score is how well
the image and the maps predict them, in dB.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib import cbook
from skimage import data, transform
from timing import one_core, print_header, print_row

import gcs_ray
from gcs_ray.data.bart import cfl_planes, read_cfl
from gcs_ray.data.scans import coil_images
from gcs_ray.operators import espirit, patterns
from gcs_ray.operators.centring import image_shift_phases
from gcs_ray.operators.coils import simulated_maps

WEIGHTS, PLANE = 2.0 ** np.arange(7) / 2000, (-2, -1)
METHODS = {"wavelets": ("W:3:0", {"solver": "lasso", "basis": "db4"}), "total variation": ("T:7:0", {"solver": "tv"})}
Score = Callable[[np.ndarray, np.ndarray], float]


def bart(line: str) -> float:
    """Run BART, and return its processor time."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(["bart", *line.split()], check=True, capture_output=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


def save(name: str, planes: np.ndarray) -> None:
    Path(f"{name}.hdr").write_text("# Dimensions\n{1} {2} 1 {0}\n".format(*planes.shape))
    planes.astype(np.complex64).mT.tofile(f"{name}.cfl")


def load(name: str) -> np.ndarray:
    return cfl_planes(read_cfl(Path(f"{name}.cfl")), name)[0]


def spectra(images: np.ndarray) -> np.ndarray:
    return np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(images, PLANE), norm="ortho"), PLANE)


def mask_of(sides: tuple[int, int], pattern: str, acceleration: int) -> np.ndarray:
    mask, keys, (height, width) = np.zeros(sides, bool), gcs_ray.Keys.of(0), sides
    if pattern == "poisson":
        points = patterns.draw_points(pattern, sides, mask.size // acceleration, (20, 20), keys)
    else:
        lines = patterns.draw_lines(pattern, width, width // acceleration, round(0.08 * width), keys)
        points = patterns.points_of_lines(lines, (height, width))
    mask.flat[points[0].numpy()] = True
    return np.fft.fftshift(mask)


def noise(shape: tuple[int, ...], deviation: float) -> np.ndarray:
    return np.random.default_rng(0).normal(size=(*shape, 2)) @ [deviation, deviation * 1j]


def psnr_against(truth: np.ndarray) -> Score:
    return lambda x, _maps: 10 * np.log10(truth.max() ** 2 / np.mean((truth - abs(x)) ** 2))


def race(name: str, method: str, kspace: np.ndarray, maps: np.ndarray | None, score: Score) -> None:
    """Our weights are in the units of the zero-filled image's largest value."""
    penalty, options = METHODS[method]
    save("kspace", kspace)
    calibration = bart("ecalib -m1 kspace maps") if maps is None else save("maps", maps) or 0
    unit = np.linalg.norm(coil_images(kspace), axis=0).max()
    shifted = np.fft.ifftshift(kspace, PLANE)
    shifted = shifted * image_shift_phases(np.arange(kspace[0].size), kspace.shape[1:]).reshape(kspace.shape[1:])
    our_maps = espirit.estimated_maps(shifted, shifted.any(0)) if maps is None else maps

    def theirs(weight: float, iterations: int) -> tuple[float, float]:
        seconds = bart(f"pics -S -i {iterations} -R {penalty}:{weight} kspace maps x") + calibration
        return score(load("x")[0], load("maps")), seconds

    def ours(weight: float | None, **limit: int) -> tuple[float, float]:
        espirit._coarse_maps.cache_clear()
        began, given = time.process_time(), "estimate" if maps is None else maps
        x = gcs_ray.recover_kspace(kspace, given, **options, **limit, alpha=weight and float(weight * unit)).x
        seconds = time.process_time() - began
        return score(x, our_maps), seconds

    sides = partial(theirs, iterations=30), partial(theirs, iterations=100), partial(ours, max_iterations=30)
    results = [*(max(map(side, WEIGHTS)) for side in sides), ours(None)]
    print_row(f"{name}, {method}", *(f"{decibels:.1f} dB, {seconds:.2f} s" for decibels, seconds in results))


def race_simulated(name: str, image: np.ndarray, coils: int, pattern: str, acceleration: int) -> None:
    truth, maps = image / image.max(), simulated_maps(coils, image.shape)
    down, across = np.meshgrid(*(np.linspace(-1, 1, side) for side in image.shape), indexing="ij")
    x = truth * np.exp(1j * (across + down / 2 + 0.7 * (down**2 + across**2)))
    kspace = (spectra(maps * x) + noise(maps.shape, 0.005)) * mask_of(image.shape, pattern, acceleration)
    race(f"{name}, {coils} coils, {pattern} at {acceleration}", "wavelets", kspace, maps, psnr_against(truth))


def race_held_out(name: str, kspace: np.ndarray) -> None:
    is_outer = np.maximum.outer(*(abs(np.arange(side) - side // 2) for side in kspace.shape[1:])) > 12
    held = kspace.any(0) & is_outer & (np.random.default_rng(0).random(is_outer.shape) < 0.1)

    def score(x: np.ndarray, maps: np.ndarray) -> float:
        # BART's centred DFT has the opposite sign for some sizes.
        error = min(np.linalg.norm((sign * spectra(maps * x) - kspace)[:, held]) for sign in (1, -1))
        return 20 * np.log10(np.linalg.norm(kspace[:, held]) / error)

    race(f"{name}, estimated maps", "total variation", kspace * ~held, None, score)


def main(paths: list[str]) -> None:
    scans = [np.load(path) for path in paths]
    print_header("Beside BART", "BART, 30 iterations (its default)", "BART, 100", "gcs-ray, 30", "gcs-ray, by default")
    with cbook.get_sample_data("s1045.ima.gz") as file:
        brain = np.frombuffer(file.read(), ">u2").reshape(256, 256).astype(float)
    photograph = transform.resize(data.camera(), (192, 192))
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        race_simulated("Brain, 256 x 256", brain, 8, "poisson", 6)
        race_simulated("Photograph, 192 x 192", photograph, 6, "poisson", 5)
        race_simulated("Photograph, 192 x 192", photograph, 6, "random-lines", 4)
        bart("phantom -x 128 -k -s 8 phantom")
        whole = load("phantom")
        score = psnr_against(np.linalg.norm(coil_images(whole), axis=0))
        for pattern in ("random-lines", "poisson"):
            kspace = whole * mask_of((128, 128), pattern, 4)
            race(f"`bart phantom -k`, {pattern} at 4, estimated maps", "total variation", kspace, None, score)
        for kspace in scans:
            race_held_out(" x ".join(map(str, kspace.shape)), kspace)


if __name__ == "__main__":
    one_core()
    main(sys.argv[1:])
