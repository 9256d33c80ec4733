import numpy as np
import pytest
import torch

import gcs_ray
from gcs_ray.data.signals import read_signals
from gcs_ray.models.splits import split_count
from gcs_ray.models.vae import load_vae
from gcs_ray.priors.blend import beta_at, blend
from gcs_ray.shipped import MNIST_TEST_IMAGES, PRETRAINED, pretrained_path
from gcs_ray.signals.phantom import phantoms


@pytest.mark.parametrize("name", [name for name in PRETRAINED if name.startswith("mnist")])
def test_a_shipped_network_redraws_inverted_test_images(name):
    vae = load_vae(pretrained_path(name).read_bytes(), name)
    images = 1 - torch.from_numpy(read_signals(MNIST_TEST_IMAGES)[:200]).flatten(1)
    drawn = vae.decoder.preactivation(vae.encode(images)[0]).sigmoid()
    # The best linear code of the same size, fitted to these very images, is the reference.
    linear = torch.linalg.svdvals(images - images.mean(0))[20:].square().sum()
    assert (drawn - images).square().sum() < linear
    assert vae.decoder.widths == (20, 500, 500, 784) and vae.architecture.inverted


def test_the_shipped_convolutional_network_redraws_new_phantoms_better_than_a_linear_code():
    vae = load_vae(pretrained_path("phantom-64").read_bytes(), "phantom-64")
    images = phantoms((64, 64), gcs_ray.Keys.of(1, 0, range(300))).flatten(1).float()
    linear = torch.linalg.svdvals(images - images.mean(0))[48:].square().sum()
    assert (vae.decoder(vae.encode(images)[0]) - images).square().sum() < linear / 2


@pytest.mark.parametrize("name", ["phantom-64", "mnist-sigmoid"])
def test_a_pretrained_module_keeps_what_its_file_says(name):
    of_file, of_module = gcs_ray.load_prior("pretrained", id=name), gcs_ray.prepare(gcs_ray.pretrained(name))
    for field in ("shape", "is_inverted", "trained_on", "has_unit_scale"):
        assert getattr(of_module.info, field) == getattr(of_file.info, field)
    assert len(of_module.shape) == 2
    assert split_count(of_file) + 1 == (of_file.info.module_depth or len(of_file.widths) - 1)


def test_ilo_fits_the_hidden_layers_of_the_convolutional_network(trials):
    rows = trials(
        trials=1,
        networks=[{"kind": "pretrained", "id": "phantom-64"}],
        measurements=[{"kind": "identity"}],
        signals=[{"kind": "phantom", "representation": False}],
        solvers=[{"kind": "lm", "restarts": 0}, {"kind": "ilo", "steps": 5, "lr": 0.001, "restarts": 0}],
    )
    assert rows.residual[1] < 0.95 * rows.residual[0]


def test_a_damaged_or_foreign_file_is_named():
    content = pretrained_path(PRETRAINED[0]).read_bytes()
    with pytest.raises(gcs_ray.InputError, match="vae is truncated"):
        load_vae(content[:-1], "vae")
    with pytest.raises(gcs_ray.InputError, match="not a file written by `gcs-ray train`"):
        load_vae(b"PK\x03\x04 and so on", "vae")


def test_a_blend_is_linear_in_beta_and_ends_at_the_high_network():
    low, high = (gcs_ray.random_decoder([3, 8, 12], final="linear", bias=True, seed=seed) for seed in (0, 1))
    z = torch.from_numpy(np.random.default_rng(0).standard_normal((5, 3)))
    torch.testing.assert_close(blend(low, high, 1)(z), high(z))
    torch.testing.assert_close(blend(low, high, 0.25)(z), 0.25 * high(z) + 0.75 * blend(low, high, 0)(z))


def test_beta_is_the_first_crossing_of_a_curve_that_overshoots():
    found = beta_at(0.5, lambda beta: np.sin(2.5 * beta))
    assert found == pytest.approx(np.arcsin(np.sin(2.5) / 2) / 2.5, abs=2e-4)
