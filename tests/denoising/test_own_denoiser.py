"""Users' own denoisers, as priors."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import gcs_ray
from gcs_ray import InputError, load_prior


class Wiener(torch.nn.Module):
    """The denoiser of white Gaussian signals. It works in place, as users' modules may."""

    def __init__(self, variance=1.0):
        super().__init__()
        self.register_buffer("variance", torch.tensor(variance))

    def forward(self, x, sigma):
        return x.mul_((self.variance / (self.variance + sigma**2))[:, None, None])


@pytest.mark.parametrize("is_complex", [False, True])
def test_a_users_denoiser_with_its_weights(tmp_path, trials, is_complex):
    torch.save(Wiener(0.25).state_dict(), tmp_path / "wiener.pt")
    network = {
        "kind": "diffusion",
        "factory": Wiener,
        "weights": "wiener.pt",
        "shape": [8, 8],
        "range": [-1, 1],
        "complex": is_complex,
    }
    rows = trials(
        networks=[network], solvers=[{"kind": "dps"}], measurements=[{"kind": "subsampled"}], m=[16], trials=64
    )
    # Three quarters of the directions are not measured, and in each a draw and the truth differ by twice the variance.
    assert rows.mse.mean() == pytest.approx(0.75 * 2 * 0.25 * (1 + is_complex), rel=0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"module": Wiener()}, "give the shape"),
        ({"module": Wiener(), "shape": [64]}, "must take signals x of shape"),
        ({"module": lambda x, sigma: x + torch.randn_like(x), "shape": [64]}, "is random"),
        ({"module": lambda x, sigma: x / 0, "shape": [64]}, "NaN or infinity"),
    ],
)
def test_a_users_denoiser_is_tried_first(options, message):
    with pytest.raises(InputError, match=message):
        load_prior("diffusion", **options)


def test_dps_refuses_a_denoiser_without_gradients():
    prior = load_prior("diffusion", module=lambda x, sigma: x.detach() / 2, shape=[4])
    with pytest.raises(InputError, match="daps and ddnm need none"):
        gcs_ray.recover(prior, None, np.ones(4))


class OnePass(torch.autograd.Function):
    """Like guided-diffusion's blocks, it asks for its weight's gradient, and forgets its input after one pass."""

    @staticmethod
    def forward(context, x, weight):
        context.held = [(x.detach(), weight)]
        return (x * weight).tanh()

    @staticmethod
    def backward(context, change):
        x, weight = context.held.pop()
        with torch.enable_grad():
            return torch.autograd.grad((x.requires_grad_() * weight).tanh(), (x, weight), change)


def plain_block(x, weight):
    return (x * weight).tanh()


class WithBlock(torch.nn.Module):
    def __init__(self, block):
        super().__init__()
        self.block, self.weight = block, torch.nn.Parameter(torch.tensor(0.9))

    def forward(self, x, sigma):
        return self.block(x / (1 + sigma[:, None] ** 2), self.weight)


@pytest.mark.parametrize("options", [{}, {"zeta": 0.3}])
@pytest.mark.parametrize("block", [OnePass.apply, partial(checkpoint, plain_block, use_reentrant=True)])
def test_dps_is_the_same_under_blocks_that_recompute_themselves(block, options):
    def found(block):
        prior = load_prior("diffusion", module=WithBlock(block), shape=[6], range=[-1, 1], version=1)
        return gcs_ray.recover(prior, np.tri(4, 6), np.full(4, 0.5), noise=0.1, steps=5, **options).x

    np.testing.assert_allclose(found(block), found(plain_block), atol=1e-6)


def test_the_manuals_denoiser(manual):
    exec(manual("how-to/denoising-priors.md").blocks("python")[1], names := {})
    torch.testing.assert_close(names["prior"].denoise(torch.ones(1, 64), 1.0), torch.full((1, 64), 0.5))
