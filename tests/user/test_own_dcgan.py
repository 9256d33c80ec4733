import copy
import shutil

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from PIL import Image

import gcs_ray
from gcs_ray.usercode.bundle import bundle

MODELS = """from torch import nn
from blocks import up  # défini à côté

class Generator(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.main = nn.Sequential(*up(4, width, 1, 0), nn.Dropout2d(), nn.ConvTranspose2d(width, 3, 4, 2, 1))

    def forward(self, z):
        return self.main(z).sigmoid()
"""
BLOCKS = """from torch import nn

def up(before, after, stride, padding):
    return nn.ConvTranspose2d(before, after, 4, stride, padding), nn.BatchNorm2d(after), nn.LeakyReLU(0.2, True)
"""
SPEC = """trials = 3
m = [30]

[[networks]]
kind = "module"
factory = 'models.py:Generator'
args = { width = 6 }
weights = 'weights.pth'
precision = "float64"

[[measurements]]
kind = "subsampled"
basis = "dft-2d"
noise = 0.01

[[signals]]
kind = "latent"

[[signals]]
kind = "dataset"
data = 'images.npy'
"""
NUMBERS = ["rre", "residual", "representation_rre"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with a DCGAN that was left in train mode, and the rows of a clean sweep of it."""
    folder = tmp_path_factory.mktemp("project")
    for name, text in (("models.py", MODELS), ("blocks.py", BLOCKS), ("sweep.toml", SPEC)):
        (folder / name).write_text(text, encoding="utf-8")
    torch.manual_seed(0)
    module = bundle("models.py:Generator", folder).load()(width=6)
    for _ in range(30):
        module(torch.randn(8, 4, 1, 1))
    images = copy.deepcopy(module).eval()(torch.randn(3, 4, 1, 1))
    pixels = (255 * images).round().byte().numpy()
    torch.save(module.state_dict(), folder / "weights.pth")
    np.save(folder / "images.npy", pixels / np.float32(255))
    return folder, module, pixels, sweep(folder / "sweep.toml", local=True)


def sweep(spec, **options):
    out = spec.with_suffix(".out")
    gcs_ray.run(spec, out=out, **options)
    rows = pd.read_parquet(out / "results").sort_values(["signal", "trial"], ignore_index=True)
    assert len(rows) == 6 and rows.rre.notna().all()
    return rows


def test_a_module_in_train_mode_recovers_the_same_alone_and_in_a_batch(project):
    module = project[1]
    before = copy.deepcopy(module.state_dict())
    torch.manual_seed(1)
    x = copy.deepcopy(module).eval()(torch.randn(4, 4, 1, 1)).detach()
    matrix = torch.randn(40, 192)
    b = x.flatten(1) @ matrix.T
    together, alone = gcs_ray.recover(module, matrix, b), gcs_ray.recover(module, matrix, b[0])
    torch.testing.assert_close(together.x.float(), x, rtol=0, atol=1e-4)
    torch.testing.assert_close(alone.x, together.x[0], rtol=0, atol=1e-5)
    assert all(part.training for part in module.modules()) and all(p.grad is None for p in module.parameters())
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


@pytest.mark.slow
def test_single_trials_on_ray_equal_a_batch_in_this_process(project):
    folder, _, _, batched = project
    (folder / "single.toml").write_text(f"batch_size = 1\n{SPEC}")
    single = sweep(folder / "single.toml", workers=1)
    assert list(single.trial_id) == list(batched.trial_id)
    np.testing.assert_allclose(single[NUMBERS], batched[NUMBERS], rtol=1e-6)


def test_its_own_signals_are_recovered_to_the_noise(project):
    rows = project[3]
    assert (rows.rre[rows.signal == "latent"] < 0.01).all()


def test_files_as_people_save_them_give_the_same_trials(project, tmp_path):
    clean, _, pixels, expected = project
    folder = tmp_path / "Mes expériences (1)"
    (folder / "mes modèles").mkdir(parents=True)
    (folder / "les images").mkdir()
    spec = SPEC.replace("models.py", r"mes modèles\models.py").replace("images.npy", "les images")
    texts = {"mes modèles/models.py": MODELS, "mes modèles/blocks.py": BLOCKS, "essai n°1.toml": spec}
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    for index, image in enumerate(pixels):
        Image.fromarray(image.transpose(1, 2, 0)).convert("RGBA").save(folder / f"les images/vue {index}.PNG")
    (folder / "les images/.DS_Store").write_bytes(b"\0")
    shutil.copy(clean / "weights.pth", folder)
    rows = sweep(folder / "essai n°1.toml", local=True)
    assert list(rows.trial_id) == list(expected.trial_id)
    np.testing.assert_allclose(rows[NUMBERS], expected[NUMBERS], rtol=1e-6)


def test_a_checkpoint_with_two_generators_and_integer_images(project, tmp_path):
    clean, module, pixels, _ = project
    for name in ("models.py", "blocks.py"):
        shutil.copy(clean / name, tmp_path)
    state = {f"ema.module.{name}": tensor for name, tensor in module.state_dict().items()}
    state |= {f"last.{name}": 0 * tensor for name, tensor in module.state_dict().items()}
    safetensors.torch.save_file(state, tmp_path / "weights.pth")
    np.save(tmp_path / "images.npy", pixels.transpose(0, 2, 3, 1))
    (tmp_path / "sweep.toml").write_text(SPEC)
    with pytest.raises(gcs_ray.InputError, match=r"'ema\.module', 'last'"):
        sweep(tmp_path / "sweep.toml", local=True)
    (tmp_path / "sweep.toml").write_text(SPEC.replace("precision", "weights_key = 'ema'\nprecision"))
    rows = sweep(tmp_path / "sweep.toml", local=True)
    # The images are this generator's own, rounded to eight bits; other weights could not draw them.
    assert rows.representation_rre[rows.signal == "dataset"].max() < 1 / 255
