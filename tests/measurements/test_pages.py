"""The specs and commands of the how-to guides on MRI, adapted sampling and recovery do what the pages say."""

import shlex
import tomllib
from pathlib import Path

import h5py
import numpy as np
import torch
from click.testing import CliRunner

import gcs_ray
from gcs_ray.cli import main
from gcs_ray.operators.coils import simulated_maps
from gcs_ray.signals.phantom import phantoms

PLANE = (-2, -1)


def lines(width, step):
    """Every `step`-th column and the middle ones, with frequency zero in the middle."""
    return (np.arange(width) % step == 0) | (abs(np.arange(width) - width // 2) < 3)


def test_the_mri_specs(manual, trials, tmp_path):
    first, own_files, measured = map(tomllib.loads, manual("how-to/mri.md").blocks("toml"))
    first["signals"][0]["shape"] = [32, 32]
    errors = trials(**first | {"networks": None, "m": None, "trials": 1}).groupby("solver").rre.mean()
    assert errors["tv"] < errors["adjoint"] > errors["lasso"]

    np.save(tmp_path / "slices.npy", phantoms((32, 32), gcs_ray.Keys.of(0)).numpy())
    np.save(tmp_path / "maps.npy", simulated_maps(4, (32, 32)))
    for step in (4, 8):
        np.save(tmp_path / f"mask-{step}x.npy", lines(32, step))
    rows = trials(**first | own_files | {"networks": None, "m": None, "trials": 1})
    assert set(rows.m) == {32 * lines(32, step).sum() for step in (4, 8)} and rows.rre.max() < 0.6

    (tmp_path / "multicoil_val").mkdir()
    images = np.fft.ifftshift(simulated_maps(2, (16, 96)) * phantoms((16, 96), gcs_ray.Keys.of(0)).numpy(), PLANE)
    with h5py.File(tmp_path / "multicoil_val/a.h5", "w") as file:
        file["kspace"] = np.fft.fftshift(np.fft.fft2(images), PLANE)[None]
    rows = trials(**measured, networks=None, m=None, trials=1, solvers=[{"kind": "adjoint"}]).sort_values("m")
    assert rows.m.tolist() == [16 * 12, 16 * 24] and rows.rre.is_monotonic_decreasing


def test_adapted_sampling_beats_uniform(manual, trials):
    (spec,) = map(tomllib.loads, manual("how-to/adapted-sampling.md").blocks("toml"))
    errors = trials(**spec | {"m": spec["m"][:1], "trials": 4}).groupby("measurement").rre.median()
    assert errors["dft-2d-adapted-distinct"] < errors["dft-2d"]


def test_a_calibration_error_in_blocks_sets_the_error(manual, trials):
    (_, name, code), (_, _, spec), _ = manual("how-to/own-measurements.md").fences()
    Path(name).write_text(code)
    rows = trials(**tomllib.loads(spec) | {"m": [128], "trials": 4})
    small, large = rows.groupby("config")[["true_residual", "rre"]].median().sort_values("rre").itertuples()
    # The gains' error is a mean of 128 weighted squares, so it lies well within a factor of 2 of its size.
    assert 0.005 < small.true_residual < 0.02 and 0.05 < large.true_residual < 0.2 and large.rre > 3 * small.rre


def test_the_recover_commands(manual):
    page, rng = manual("how-to/recover.md"), np.random.default_rng(0)
    x = gcs_ray.pretrained("mnist-sigmoid").double()(torch.tensor(rng.normal(size=(1, 20)))).numpy().reshape(28, 28)
    matrix, maps, (blur,) = rng.normal(size=(150, 784)), simulated_maps(4, x.shape), page.blocks("python")
    Path("blur.py").write_text(blur)
    exec(blur, names := {})
    arrays = {"A": matrix, "b": matrix @ x.ravel(), "mask": lines(28, 2), "maps": maps}
    arrays["spectra"] = np.fft.fftshift(np.fft.fft2(x, norm="ortho"))
    arrays["blurred"] = names["forward"](torch.tensor(x)[None], stride=2)
    for name, array in arrays.items():
        np.save(name, array)
    with h5py.File("scan.h5", "w") as file:
        file["kspace"] = np.fft.fftshift(np.fft.fft2(maps * x, norm="ortho"), PLANE) * lines(28, 2)

    assert len(page.blocks("sh")) == 4
    for command in page.blocks("sh"):
        result = CliRunner().invoke(main, words := shlex.split(command)[1:])
        assert result.exit_code == 0, result.output
        error = np.linalg.norm(np.load(words[-1])["x"].reshape(x.shape) - x) / np.linalg.norm(x)
        assert error < (0.02 if "none" in words else 1e-6), command
