import torch


class Generator(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter((torch.arange(48.0).reshape(3, 16) % 7 - 3) / 4)

    def forward(self, z):
        return (z @ self.weight).tanh()


def clamped(decoder, problem, z):
    return z.clamp(min=0.2)


def mean_error(truth, estimate):
    return (truth - estimate).abs().mean(1)


spec = {
    "trials": 2,
    "m": [4],
    "metrics": [mean_error],
    "networks": [{"kind": "module", "module": Generator(), "latent_shape": [3]}],
    "measurements": [{"kind": "gaussian"}],
    "solvers": [{"kind": "custom", "function": clamped}, {"kind": "guess"}],
    "figures": [{"y": "rre"}],
}
