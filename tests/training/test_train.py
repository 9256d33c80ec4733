import re
import signal
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import scipy.fft
import scipy.io
import torch
from click.testing import CliRunner

import gcs_ray
from gcs_ray.cli import main
from gcs_ray.data.arrays import read_array
from gcs_ray.data.header import read_header
from gcs_ray.models.vae import load_vae
from gcs_ray.shipped import MNIST_TEST_IMAGES, PRETRAINED, pretrained_path
from gcs_ray.training.recipe import Recipe

SMALL = ["--latent", "4", "--hidden", "16,12", "--device", "cpu"]
DIGITS = read_array(MNIST_TEST_IMAGES)[:256, 2::3, 2::3]


@pytest.fixture(autouse=True)
def digits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("digits.npy", DIGITS)


def train(*options, data="digits.npy", out="vae", status=0):
    result = CliRunner().invoke(main, ["train", "--data", data, "--out", out, *SMALL, *map(str, options)])
    assert result.exit_code == status, (result.output, result.exception)
    return result.output


def test_the_regulariser_lowers_coherence_and_the_loss_falls(tmp_path):
    coherence = {}
    for form in ("none", "authors", "paper"):
        output = train("--regulariser", form, "--final", "linear", "--epochs", 12, "--lr", 0.005, out=form)
        losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]
        assert len(losses) == 12 and losses[-1] < losses[0]
        coherence[form] = gcs_ray.coherence(load_vae((tmp_path / form).read_bytes(), form).decoder, basis="dct3")
    assert np.sqrt(12 / 81) <= coherence["authors"] < coherence["none"] and coherence["paper"] < coherence["none"]


def test_a_killed_run_resumes_to_the_same_bytes(tmp_path):
    options = ["--regulariser", "authors", "--batch-size", "16", "--seed", "5"]
    command = [sys.executable, "-c", "from gcs_ray.cli import main; main()", "train", *SMALL, *options]
    command += ["--data", "digits.npy", "--out", "vae", "--epochs", "100000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("epoch 2 "))
        process.kill()
    assert process.returncode == -signal.SIGKILL and not (tmp_path / "vae").exists()
    done = read_header((tmp_path / "vae.checkpoint").read_bytes(), "").training["epochs"]
    assert f"Resuming after epoch {done}" in train(*options, "--epochs", done + 2)
    train(*options, "--epochs", done + 2, out="whole")
    assert (tmp_path / "vae").read_bytes() == (tmp_path / "whole").read_bytes()


def test_a_finished_run_is_extended_but_never_replaced(tmp_path):
    train("--epochs", 1)
    assert "epoch" not in train("--epochs", 1)
    assert "epoch 1 of" not in train("--epochs", 2)
    content = (tmp_path / "vae").read_bytes()
    assert "lr was 0.001, is 0.1" in train("--epochs", 3, "--lr", 0.1, status=2)
    assert "2 epochs already" in train("--epochs", 1, status=2)
    assert (tmp_path / "vae").read_bytes() == content
    assert "choose another --out" in train(out="digits.npy", status=2)
    assert np.array_equal(np.load("digits.npy"), DIGITS)


def test_only_mnist_is_inverted_by_default_whatever_the_files_are_called(tmp_path):
    (tmp_path / "fashion").mkdir()
    header = bytes([0, 0, 8, 3]) + np.array(DIGITS.shape, ">u4").tobytes()
    (tmp_path / "fashion/train-images-idx3-ubyte").write_bytes(header + DIGITS.tobytes())
    np.save("mnist.npy", read_array(MNIST_TEST_IMAGES))
    for number, (data, options, is_inverted) in enumerate(
        [
            ("fashion", [], False),
            ("fashion", ["--invert"], True),
            ("mnist.npy", [], True),
            ("mnist.npy", ["--no-invert"], False),
        ]
    ):
        train("--epochs", 1, "--batch-size", 2000, *options, data=data, out=str(number))
        assert read_header((tmp_path / str(number)).read_bytes(), "").architecture.inverted == is_inverted


def test_a_basis_from_a_file_trains_like_the_same_basis_by_name(tmp_path):
    np.save("basis.npy", scipy.fft.dct(np.eye(81), axis=0, norm="ortho"))
    for basis, out in (("dct", "name"), ("basis.npy", "file")):
        train("--regulariser", "authors", "--basis", basis, "--epochs", 1, "--batch-size", 128, out=out)
    torch.testing.assert_close(*(load_vae((tmp_path / o).read_bytes(), o).state_dict() for o in ("name", "file")))


@pytest.mark.parametrize(
    ("signals", "options", "shape"),
    [(DIGITS.reshape(256, 81), ["--shape", "9,9"], (9, 9)), (np.stack([DIGITS] * 3, -1), [], (3, 9, 9))],
)
def test_the_network_knows_the_shape_of_its_images(signals, options, shape, tmp_path):
    np.savez("set.npz", x=signals, y=[0])
    train("--epochs", 1, "--key", "x", *options, data="set.npz")
    assert read_header((tmp_path / "vae").read_bytes(), "").architecture.shape == shape


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--lr", "0"], "--lr 0.0: it should be greater than 0"),
        (["--hidden", "16x2"], "such as 500,500"),
        (["--basis", "dct"], "no effect without --regulariser"),
        (["--regulariser", "paper", "--basis", "dtc3"], "Did you mean 'dct3'"),
        (["--regulariser", "paper", "--basis", "hadamard"], "powers of two"),
        (["--regulariser", "paper", "--basis", "floats.npy"], "must be 81 x 81"),
        (["--regulariser", "paper", "--hidden", "100"], "lower --hidden"),
        (["--data", "floats.npy"], "must lie in [0, 1], but span [0, 255]"),
        (["--device", "gpu"], "--device gpu cannot be used"),
        (["--out", "digits.npy/vae"], "cannot be written"),
        (["--lr", "1e30"], "lower --lr"),
    ],
)
def test_wrong_options_are_named(options, message, tmp_path):
    np.save("floats.npy", DIGITS.astype(float))
    assert message in train(*options, status=2)
    assert not list(tmp_path.glob("vae*"))


def test_help_lists_every_option():
    output = train("--help")
    assert all(f"--{name.replace('_', '-')} " in output for name in Recipe.model_fields)


def test_a_convolutional_decoder_learns_resumes_and_recovers_its_own_signals(tmp_path, trials):
    options = ["--decoder", "convolutional", "--shape", "18,21", "--count", 96, "--batch-size", 8, "--lr", 0.01]
    losses = re.findall(r"loss ([\d.]+)", train(*options, "--epochs", 4, data="phantom"))
    assert float(losses[-1]) < 0.8 * float(losses[0])
    for epochs in (2, 4):
        train(*options, "--epochs", epochs, data="phantom", out="resumed")
    assert (tmp_path / "vae").read_bytes() == (tmp_path / "resumed").read_bytes()
    networks, measurements = [{"kind": "pretrained", "id": "vae"}], [{"kind": "mri", "acceleration": 2, "coils": 2}]
    assert trials(networks=networks, measurements=measurements).rre.max() < 1e-3
    assert gcs_ray.pretrained("vae")(torch.zeros(2, 4)).shape == (2, 18 * 21)


def test_a_convolutional_decoder_takes_colour_and_refuses_what_it_cannot_do():
    np.save("colour.npy", np.random.default_rng(0).random((8, 9, 10, 3)))
    convolutional = "--decoder", "convolutional", "--epochs", 1
    train(*convolutional, data="colour.npy")
    assert gcs_ray.load_prior("pretrained", id="vae").shape == (3, 9, 10)
    assert "needs images" in train(*convolutional, "--shape", 81, out="other", status=2)
    assert "--decoder dense" in train(*convolutional, "--regulariser", "paper", out="other", status=2)
    assert "too many" in train(*convolutional, "--hidden", "4,4,4,4", out="other", status=2)
    assert "lower --count" in train(*convolutional, "--shape", "512,512", data="phantom", out="other", status=2)


def test_the_manuals_commands_run(manual):
    np.save("images.npy", np.random.default_rng(0).random((4, 32, 32)))
    lines = re.findall(r"^gcs-ray (train .* --data )\S+(.*)", manual("how-to/training.md").text, re.MULTILINE)
    assert len(lines) == 3
    for before, after in lines:
        words = f"{before}images.npy{after} --epochs 1 --device cpu".split()
        assert CliRunner().invoke(main, words, catch_exceptions=False).exit_code == 0
        assert gcs_ray.load_prior("pretrained", id=words[2]).shape == (32, 32)


@pytest.mark.parametrize("name", PRETRAINED)
def test_the_manual_gives_the_options_that_made_a_shipped_network(name, manual):
    line = re.search(rf"^\| `{name}` \| `(.*)`", manual("how-to/training.md").text, re.MULTILINE)[1]
    options = re.findall(r"--(\w+) (\w+)", line)
    stated = Recipe(**{option: value for option, value in options if option != "data"}, invert="mnist" in name)
    stored = read_header(pretrained_path(name).read_bytes(), name).training
    assert stated == Recipe(**{option: stored[option] for option in stored.keys() & Recipe.model_fields})


def test_stacks_and_folders_of_volumes_are_read_as_a_sweep_reads_them(tmp_path):
    (tmp_path / "scans").mkdir()
    for number, part in enumerate(np.split(DIGITS.transpose(1, 2, 0), 2, axis=2)):
        nibabel.save(nibabel.Nifti1Image(4 * part.astype(np.int16), np.eye(4)), f"scans/{number}.nii.gz")
    scipy.io.savemat("stack.mat", {"x": DIGITS.transpose(1, 2, 0)})
    assert "--axes hwn for 256 of 9 x 9" in train(data="stack.mat", status=2)
    train("--epochs", 1, out="rows")
    train("--epochs", 1, "--axes", "hwn", data="stack.mat", out="stack")
    assert f"range = [0, {1 / 1020:.6g}]" in train("--epochs", 1, data="scans", out="volumes")
    assert len({(tmp_path / out).read_bytes() for out in ("rows", "stack", "volumes")}) == 1
