"""Decoders of the kind that users bring. Those that need training get it once, on the shipped MNIST test images."""

from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import nn
from torch.nn.functional import softplus

from gcs_ray.data.signals import read_signals
from gcs_ray.shipped import MNIST_TEST_IMAGES
from gcs_ray.training.loop import train
from gcs_ray.training.recipe import Recipe

CACHE = Path(__file__).parent / ".cache"
TRAINING = 9_500


def held_out_digits() -> np.ndarray:
    return read_signals(MNIST_TEST_IMAGES)[TRAINING:]


def dcgan(k: int, channels: list[int], first: int = 4, end: type[nn.Module] = nn.Tanh) -> nn.Sequential:
    """From (k, 1, 1) to `first` x `first`, doubling the side with each further entry of `channels`."""
    torch.manual_seed(0)
    layers: list[nn.Module] = [nn.ConvTranspose2d(k, channels[0], first, bias=False)]
    for before, after in pairwise(channels):
        layers += [nn.BatchNorm2d(before), nn.ReLU(), nn.ConvTranspose2d(before, after, 4, 2, 1, bias=False)]
    return nn.Sequential(*layers, end())


def untrained_dcgan(k: int, channels: list[int]) -> nn.Module:
    """With batch statistics that keep its activations at unit scale, as training would."""
    model = dcgan(k, channels)
    with torch.no_grad():
        torch.optim.swa_utils.update_bn([torch.randn(8, k, 1, 1) for _ in range(4)], model)
    return model.eval()


def digit_dcgan(k: int = 100) -> nn.Module:
    """A small DCGAN generator, trained as the decoder of a VAE."""
    model, path = dcgan(k, [32, 16, 1], first=7, end=nn.Sigmoid), CACHE / f"dcgan-{k}.safetensors"
    if not path.exists():
        images = torch.from_numpy(read_signals(MNIST_TEST_IMAGES)[:TRAINING, None])
        encoder = nn.Sequential(nn.Flatten(), nn.Linear(784, 400), nn.ReLU(), nn.Linear(400, 2 * k))
        optimiser = torch.optim.Adam([*model.parameters(), *encoder.parameters()], 2e-3)
        for batch in (batch for _ in range(12) for batch in images[torch.randperm(TRAINING)].split(64)):
            mean, log_variance = encoder(batch)[..., None, None].chunk(2, 1)
            logits = model[:-1](mean + torch.randn_like(mean) * (log_variance / 2).exp())
            loss = nn.functional.binary_cross_entropy_with_logits(logits, batch, reduction="sum")
            optimiser.zero_grad()
            (loss + (log_variance.exp() + mean**2 - log_variance).sum() / 2).backward()
            optimiser.step()
        CACHE.mkdir(exist_ok=True)
        safetensors.torch.save_file(model.state_dict(), path)
    model.load_state_dict(safetensors.torch.load_file(path))
    return model.eval()


def digit_gan(widths: tuple[int, ...] = (64, 256, 256, 784), leak: float = 0.0) -> nn.Module:
    """A fully connected generator with a tanh end, trained against a discriminator."""

    def stack(sizes: tuple[int, ...], slope: float) -> list[nn.Module]:
        between = partial(nn.LeakyReLU, slope) if slope else nn.ReLU
        return [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), between())][:-1]

    torch.manual_seed(0)
    model = nn.Sequential(*stack(widths, leak), nn.Tanh())
    path = CACHE / f"gan-{'-'.join(map(str, widths))}-{leak}.safetensors"
    if not path.exists():
        images = 2 * torch.from_numpy(read_signals(MNIST_TEST_IMAGES)[:TRAINING]).flatten(1) - 1
        # Without dropout the critic wins, and the generator collapses to a few saturated images.
        critic = nn.Sequential(nn.Dropout(0.3), *stack((784, 256, 256, 1), 0.2))
        critic.insert(-1, nn.Dropout(0.3))
        of_model, of_critic = (
            torch.optim.Adam(part.parameters(), 2e-4, (0.5, 0.999), fused=True) for part in (model, critic)
        )
        for real in (batch for _ in range(80) for batch in images[torch.randperm(TRAINING)].split(100)):
            fake = model(torch.randn(len(real), widths[0]))
            of_critic.zero_grad()
            (softplus(-critic(real)) + softplus(critic(fake.detach()))).mean().backward()
            of_critic.step()
            of_model.zero_grad()
            softplus(-critic(fake)).mean().backward(inputs=list(model.parameters()))
            of_model.step()
        CACHE.mkdir(exist_ok=True)
        safetensors.torch.save_file(model.state_dict(), path)
    model.load_state_dict(safetensors.torch.load_file(path))
    return model.eval()


def softplus_vae() -> nn.Module:
    """The architecture of Bora et al.: 20-500-500-784, with biases, softplus units and a sigmoid end."""
    recipe = Recipe(activation="softplus", bias=True, epochs=25)
    vae = train(read_signals(MNIST_TEST_IMAGES)[:TRAINING], CACHE / "softplus.safetensors", recipe, device="cpu")
    layers: list[nn.Module] = []
    for weight, bias in zip(vae.decoder.weights, vae.decoder.biases, strict=True):
        layers += [nn.Linear(*weight.T.shape), nn.Softplus()]
        layers[-2].weight, layers[-2].bias = weight, bias
    return nn.Sequential(*layers[:-1], nn.Sigmoid())
