import numpy as np
import pytest
import scipy.fft
import scipy.stats
import torch
from torch.distributions import Normal, kl_divergence

from gcs_ray.operators.bases import as_basis
from gcs_ray.training.loop import initial_vae, vae_loss
from gcs_ray.training.recipe import Recipe
from gcs_ray.training.regulariser import add_regulariser_gradient

SIDE, N = 13, 169
DCT = scipy.fft.dct(np.eye(SIDE), axis=0, norm="ortho")
MATRICES = {
    "dct": scipy.fft.dct(np.eye(N), 2, axis=0, norm="ortho"),
    "dct3": scipy.fft.dct(np.eye(N), 3, axis=0, norm="ortho"),
    "dct-2d": np.kron(DCT, DCT),
    "dft": scipy.fft.fft(np.eye(N), axis=0, norm="ortho"),
    "file": scipy.stats.unitary_group.rvs(N, random_state=0),
}


@pytest.mark.parametrize("width", [7, 150])
@pytest.mark.parametrize("form", ["paper", "authors"])
@pytest.mark.parametrize("name", MATRICES)
def test_the_regularisers_gradient_is_autograds(name, form, width):
    matrix = torch.from_numpy(MATRICES[name])
    weight = torch.tensor(np.random.default_rng(0).standard_normal((N, width)) / SIDE, requires_grad=True)
    excess = (weight.T @ weight - torch.eye(width)).norm()
    value = (matrix @ weight.to(matrix.dtype)).norm(dim=1).max() + (excess if form == "paper" else 100 * excess**2)
    gradient = torch.ones_like(weight)
    basis = as_basis(matrix if name == "file" else name, (SIDE, SIDE))
    found = add_regulariser_gradient(weight, gradient, basis, form, 3.0)
    torch.testing.assert_close(found, value, rtol=1e-12, atol=0)
    torch.testing.assert_close(gradient, 1 + 3 * torch.autograd.grad(value, weight)[0], rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("final", ["linear", "sigmoid"])
def test_the_loss_is_the_negative_evidence_bound_whatever_the_end(final):
    torch.manual_seed(0)
    vae = initial_vae(Recipe(latent=3, hidden=(8,), final=final), (4, 4)).double()
    images, noise = torch.rand(5, 16, dtype=torch.float64), torch.randn(5, 3, dtype=torch.float64)
    mean, log_variance = vae.encode(images)
    posterior = Normal(mean, log_variance.exp().sqrt())
    drawn = vae.decoder(mean + posterior.scale * noise)
    p = drawn.sigmoid() if final == "linear" else drawn
    likelihood = (images * p.log() + (1 - images) * (1 - p).log()).sum()
    torch.testing.assert_close(vae_loss(vae, images, noise), kl_divergence(posterior, Normal(0, 1)).sum() - likelihood)
