import pytest
import torch
from torch import nn

from gcs_ray import InputError, diagnostics, prepare
from gcs_ray.diagnostics import samples


class Faulty(nn.Module):
    def __init__(self, fault):
        super().__init__()
        torch.manual_seed(0)
        self.linear, self.fault = nn.Linear(4, 16), fault

    def forward(self, z):
        return self.fault(self.linear(z).tanh())


class OpaqueDouble(torch.autograd.Function):
    """As a compiled kernel is: its backward pass cannot be differentiated."""

    @staticmethod
    def forward(context, x):
        return 2 * x

    @staticmethod
    def backward(context, gradient):
        return torch.from_numpy(2 * gradient.numpy())


def dcgan(**batch_norm):
    torch.manual_seed(0)
    first, last = nn.ConvTranspose2d(6, 8, 4), nn.ConvTranspose2d(8, 3, 4, 2, 1)
    return nn.Sequential(first, nn.BatchNorm2d(8, **batch_norm), nn.ReLU(), last, nn.Tanh())


def complaints(module):
    return [(check.name, check.verdict) for check in diagnostics.check_decoder(module) if check.verdict != "ok"]


def test_a_dcgan_in_train_mode_is_fit():
    module = dcgan().train()
    assert complaints(module) == [("output", "failed")], "its BatchNorm has seen no data yet"
    module(torch.randn(16, 6, 1, 1))
    assert complaints(module) == []
    assert module.training


def test_batch_statistics_are_caught():
    with pytest.raises(InputError, match="other latents in its batch"):
        complaints(dcgan(track_running_stats=False))


@pytest.mark.parametrize(
    ("fault", "name", "verdict"),
    [
        (lambda x: x.log(), "output", "failed"),
        (lambda x: 0 * x, "output", "failed"),
        (lambda x: 1 + x / 200, "output", "warning"),
        (lambda x: x.sign(), "gradients", "failed"),
        (lambda x: x + x.detach(), "gradients", "warning"),
        (OpaqueDouble.apply, "Jacobian", "warning"),
        (lambda x: x[:, :2].repeat(1, 8), "Jacobian", "warning"),
    ],
)
def test_each_fault_is_named(fault, name, verdict):
    assert complaints(Faulty(fault)) == [(name, verdict)]


def test_a_jacobian_too_large_for_memory_still_gives_a_lower_bound(monkeypatch):
    torch.manual_seed(0)
    decoder = prepare(nn.Sequential(nn.Linear(12, 64), nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 1, 1)))
    whole = diagnostics.coherence_bracket(decoder, pairs=3)
    monkeypatch.setattr(samples, "MAX_ENTRIES", 2 * 3 * 64)
    part = diagnostics.coherence_bracket(decoder, pairs=3)
    assert (part.floor, whole.floor) == (
        diagnostics.coherence_floor(7, 64),
        diagnostics.coherence_floor(12, 64),
    )
    assert part.floor < part.lower < whole.lower
