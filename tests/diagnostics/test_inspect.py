import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image

import gcs_ray
from gcs_ray.cli import main
from gcs_ray.cli.network_options import load_network

MODELS = """
import torch
from torch import nn

def colour(**norm):
    torch.manual_seed(0)
    first, last = nn.ConvTranspose2d(6, 8, 4), nn.ConvTranspose2d(8, 3, 4, 2, 1)
    module = nn.Sequential(first, nn.BatchNorm2d(8, **norm), nn.ReLU(), last, nn.Tanh())
    module(torch.randn(16, 6, 1, 1))
    return module

def mixing():
    return colour(track_running_stats=False)

class Thresholded(nn.Linear):
    def __init__(self):
        super().__init__(4, 16)

    def forward(self, z):
        return super().forward(z).sign()
"""


@pytest.fixture
def inspect(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "inspected_models.py").write_text(MODELS)

    def run(arguments, status=0):
        result = CliRunner().invoke(main, ["inspect", *arguments.split()], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


def test_shipped_network(inspect):
    text = inspect("mnist-low-coherence --basis dct3 --pairs 10")
    lower, upper = map(float, re.search(r"between (\S+) and (\S+)", text).groups())
    assert lower < upper == round(gcs_ray.coherence(gcs_ray.pretrained("mnist-low-coherence"), "dct3"), 3)
    assert re.search(r"solver path +compiled", text)
    assert re.search(r"verdict +fit to use\n", text)
    assert "up to an unknown constant" in text
    with Image.open("inspection/samples.png") as picture:
        assert picture.width > picture.height


def test_own_convolutional_decoder_and_its_mask(inspect):
    text = inspect("inspected_models.py:colour --basis dft-2d --pairs 3 --mask 50 --out o")
    assert re.search(r"solver path +batched", text)
    assert "an estimate with no upper bound" in text
    mask, probabilities, rows = (np.load(f"o/{name}.npy") for name in ("mask", "probabilities", "rows"))
    assert mask.shape == probabilities.shape == (3, 8, 8)
    assert probabilities.sum() == pytest.approx(1)
    assert len(rows) == 50
    assert gcs_ray.subsampled("dft-2d", mask.shape, mask).outer.rows.tolist() == sorted(set(rows))


def test_curves_and_landscape(inspect, tmp_path):
    text = inspect(
        "random:2,20,40 --pairs 2 --m 10,40 --expansions 4 --k 2,3 --outputs 30,60 --trials 1 --steps 2 "
        "--wdc --landscape"
    )
    assert text.count("WDC deviation at least") == 2
    assert "-0.318 z*" in text
    tables = {path.stem: pd.read_csv(path) for path in tmp_path.glob("inspection/*.csv")}
    assert set(tables) == {"isometry", "tail", "wdc", "typical-coherence", "landscape"}
    assert {path.stem for path in tmp_path.glob("inspection/*.png")} == {*tables, "samples"}
    distortion = tables["isometry"].groupby("m")["value"]
    assert distortion.max()[40] < 1e-10 < 0.1 < distortion.min()[10]
    assert len(tables["wdc"]) == 4
    best = tables["landscape"].loc[tables["landscape"]["loss"].idxmin()]
    assert (best["along"], best["across"]) == pytest.approx((1, 0), abs=0.03)


def test_narrow_first_layer_gets_a_witness_and_a_basis_can_be_a_file(inspect):
    np.save("basis.npy", np.eye(40))
    from_file, named = (inspect(f"random:6,9,40 --pairs 2 --basis {name}") for name in ("basis.npy", "pixel"))
    assert from_file.replace("basis.npy", "pixel") == named
    assert "Proposition A.1" in named
    x, y = np.load("inspection/collision.npy")
    first = load_network("random:6,9,40").module.weights[0].numpy()
    np.testing.assert_allclose(np.maximum(first @ x, 0), np.maximum(first @ y, 0), atol=1e-9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("inspected_models.py:mixing", "other latents in its batch"),
        ("inspected_models.py:Thresholded", "not fit to use; see 'gradients'"),
        ("inspected_models.py:colour --wdc", "--wdc needs a fully connected ReLU network"),
        ("random:2,8 --basis hadamart", "Did you mean 'hadamard'"),
        ("random:2,8 --basis dct-2d", "needs images"),
        ("random:2,8 --m 4,9", "m = 9 must be a whole number from 1 to 8"),
        ("random:2,8 --m 4,x", "'x' is not a valid integer"),
        ("random:2,8 --k 4", "no effect without --expansions"),
        ("random:1,8 --landscape", "at least 2 entries"),
    ],
)
def test_wrong_input_exits_with_2(inspect, arguments, message):
    assert message in inspect(arguments, status=2)


def test_the_manuals_python_example(manual):
    page = manual("how-to/diagnostics.md")
    exec(page.blocks("python")[0], names := {})
    bracket = names["bracket"]
    assert f"| {bracket.upper:.3f} | {bracket.last_layer.rank} | {bracket.last_layer.floor:.3f} |" in page.text
    assert 0 < names["delta"] < 1


def test_help_loads_no_torch():
    code = (
        "import sys; from gcs_ray.cli import main; main(['inspect', '--help'], standalone_mode=False); "
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
