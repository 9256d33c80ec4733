from pathlib import Path

import numpy as np
import pytest
import scipy.fft
import torch
from click.testing import CliRunner
from PIL import Image

import gcs_ray
from gcs_ray.cli import main

RNG = np.random.default_rng(0)
Z, A, MASK = RNG.standard_normal((2, 20)), RNG.standard_normal((150, 784)), RNG.random((28, 28)) < 0.5
X = gcs_ray.pretrained("mnist-sigmoid").double()(torch.from_numpy(Z)).numpy().reshape(2, 28, 28)
FLAT, SPECTRA = X.reshape(2, -1), np.fft.fft2(X, norm="ortho")
OPERATOR = "def differences(x, step):\n    return (x[:, step:] - x[:, :-step])[:, ::2]\n"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("set up.npz", A=A, few=A[:12], mask=MASK, rows=[5, 3, *range(40, 300)], b=FLAT @ A.T)
    Image.fromarray(MASK).convert("RGB").save("colour mask.png")
    Image.fromarray(MASK).save("mask.png")
    Path("ops.py").write_text(OPERATOR)


def recover(b, *options, status=0):
    if not isinstance(b, str):
        np.save("b.npy", b)
    arguments = ["recover", "mnist-sigmoid", b if isinstance(b, str) else "b.npy", "--out", "x.npz", *options]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == status, (result.output, result.exception)
    return result.output


@pytest.mark.parametrize(
    ("b", "options"),
    [
        ("set up.npz:b", ["--matrix", "set up.npz:A"]),
        (SPECTRA[:, MASK], ["--basis", "dft-2d", "--mask", "set up.npz:mask"]),
        (SPECTRA * MASK * 28, ["--basis", "dft-2d", "--mask", "mask.png", "--scale", "28"]),
        (
            scipy.fft.dct(FLAT, norm="ortho")[:, [5, 3, *range(40, 300)]],
            ["--basis", "dct", "--mask", "set up.npz:rows"],
        ),
        (np.where(MASK, X, 7).reshape(2, -1), ["--basis", "pixel", "--mask", "colour mask.png"]),
        (X, ["--basis", "pixel", "--set", "restarts=12"]),
        ((X[:, 2:] - X[:, :-2])[:, ::2], ["--operator", "ops.py:differences", "--operator-arg", "step=2"]),
    ],
    ids=["matrix", "k-space", "zero-filled", "rows", "inpainting", "whole", "operator"],
)
def test_signals_measured_with_numpy_are_recovered(b, options):
    output = recover(b, *options)
    result = np.load("x.npz")
    np.testing.assert_allclose(result["x"], X, atol=1e-6)
    np.testing.assert_allclose(result["z"], Z, atol=1e-4)
    assert list(result["status"]) == ["converged"] * 2
    assert "signal 1: converged" in output and "Warning" not in output


@pytest.mark.parametrize("shifts_image", [False, True])
def test_centred_k_space_is_refused_until_it_is_said_to_be(shifts_image):
    spectra = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(X, (1, 2)) if shifts_image else X, norm="ortho"), (1, 2))
    pairs, options = (
        np.stack([spectra.real, spectra.imag], -1) * MASK[..., None],
        ["--basis", "dft-2d", "--mask", "mask.png"],
    )
    assert "give --centred" in recover(pairs, *options, status=2)
    recover(pairs, *options, "--centred")
    np.testing.assert_allclose(np.load("x.npz")["x"], X, atol=1e-6)


def test_a_column_is_one_signal():
    recover(A @ FLAT[:1].T, "--matrix", "set up.npz:A")
    np.testing.assert_allclose(np.load("x.npz")["x"], X[0], atol=1e-6)


def test_a_picture_with_holes_is_filled_in():
    Image.fromarray((255 * X[0] * MASK).round().astype(np.uint8)).save("holes.png")
    recover("holes.png", "--basis", "pixel", "--mask", "mask.png")
    assert np.std(np.load("x.npz")["x"].ravel() - FLAT[0]) < 1 / 255


def test_a_result_that_cannot_be_trusted_says_so():
    output = recover(np.stack([A @ FLAT[0], -A @ FLAT[1]]), "--matrix", "set up.npz:A", status=3)
    assert "signal 0: converged" in output and "signal 1: poor_fit" in output and "1 of 2 poor_fit" in output
    output = recover(A[:12] @ FLAT[0], "--matrix", "set up.npz:few", "--overwrite", status=3)
    assert "signal 0: underdetermined" in output


def test_no_file_is_lost():
    Path("x.npz").write_text("an earlier result")
    before = Path("set up.npz").read_bytes()
    assert "--overwrite" in recover("set up.npz:b", "--matrix", "set up.npz:A", status=2)
    Path("link.npz").symlink_to("set up.npz")
    for out in ("set up.npz", "link.npz"):
        options = ["--matrix", "set up.npz:A", "--out", out, "--overwrite"]
        assert "one of the inputs" in recover(FLAT @ A.T, *options, status=2)
    assert Path("set up.npz").read_bytes() == before and Path("x.npz").read_text() == "an earlier result"


@pytest.mark.parametrize(
    ("b", "options", "message"),
    [
        (X, [], "one of --matrix, --basis, --coils and --operator"),
        (X, ["--mask", "mask.png"], "--mask needs --basis"),
        (X, ["--basis", "pixel", "--out", "x.npy"], "an .npz file"),
        (X, ["--basis", "pixel", "--set", "restart=3"], "Did you mean 'restarts'"),
        (X, ["--basis", "pixel", "--set", "curvature=secant"], "a line of a spec"),
        (X, ["--basis", "pixel", "--device", "gpu"], "--device gpu"),
        (X, ["--basis", "pixel", "--set", "restarts=-1"], "restarts = -1"),
        (X[:1], ["--basis", "dft-2d"], "give --magnitude"),
        (X, ["--basis", "pixel", "--noise", "-1"], "--noise -1"),
        (X, ["--basis", "pixel", "--shape", "5,5"], "--shape 5,5"),
        (X * np.nan, ["--basis", "pixel"], "NaN"),
        (np.ones(149), ["--matrix", "set up.npz:A"], "(150,)"),
        (np.ones(5), ["--basis", "dct", "--mask", "mask.png"], f"({MASK.sum()},)"),
        ("set up.npz", ["--matrix", "set up.npz:A"], "as in set up.npz:NAME"),
        (X, ["--operator", "ops.py:differences"], "step"),
    ],
)
def test_wrong_input_is_named(b, options, message):
    assert message in recover(b, *options, status=2)
    assert not Path("x.npz").exists()
