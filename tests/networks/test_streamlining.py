"""The solvers' faster copy of a convolutional decoder is the same function, whatever the module does."""

import pytest
import torch
from torch import nn

import gcs_ray
from gcs_ray.models import streamlined


def norm(channels):
    layer = nn.BatchNorm2d(channels)
    for values in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        values.data.uniform_(0.5, 2)
    return layer


def dcgan():
    first = nn.ConvTranspose2d(5, 6, (4, 3), bias=False)
    return nn.Sequential(first, norm(6), nn.ReLU(True), nn.ConvTranspose2d(6, 4, 4, 2, 1), norm(4), nn.Conv2d(4, 2, 3))


class Awkward(nn.Module):
    def __init__(self, how):
        super().__init__()
        self.how, self.first, self.norm = how, nn.ConvTranspose2d(5, 6, 4), norm(6)
        self.grouped, self.last_norm = nn.ConvTranspose2d(6, 6, 3, groups=2), norm(6)
        if how == "spectral norm":
            nn.utils.spectral_norm(self.first)

    def forward(self, z):
        if self.how == "branches" and z.isnan().any():
            raise ValueError
        hidden = self.first(z)
        x = self.last_norm(self.grouped((self.norm(hidden) + (hidden if self.how == "skips" else 0)).tanh()))
        return x.view(x.size(0), -1) if self.how == "views" else x


@pytest.mark.parametrize(
    ("how", "norms_left"),
    [("dcgan", 0), ("plain", 1), ("views", 1), ("skips", 2), ("branches", 2), ("spectral norm", 2)],
)
def test_it_gives_the_same_signals_and_gradients(how, norms_left):
    torch.manual_seed(0)
    decoder = gcs_ray.prepare(dcgan() if how == "dcgan" else Awkward(how), (5, 1, 1), precision="float64")
    quick, z = streamlined(decoder), torch.randn(7, 5, dtype=torch.float64, requires_grad=True)
    own, found = decoder(z), quick(z)
    torch.testing.assert_close(found, own, rtol=0, atol=1e-13)
    gradients = (torch.autograd.grad(x.sin().sum(), z)[0] for x in (found, own))
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-11)
    counts = [sum(isinstance(part, nn.BatchNorm2d) for part in one.module.modules()) for one in (quick, decoder)]
    assert counts == [norms_left, 2]


def test_a_dcgan_is_recovered_to_its_precision():
    torch.manual_seed(0)
    module = dcgan().eval()
    truth = module(torch.randn(4, 5, 1, 1)).detach()
    assert gcs_ray.recover(module, None, truth).residual.max() < 2e-6
