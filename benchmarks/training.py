"""A regularised epoch of `gcs-ray train` beside the same loss in plain PyTorch, on one core.

The plain form is what a careful user would write: the basis as a matrix, autograd for the
regulariser, fused Adam and flushed denormals. Both start from the same weights and take the same batches.

    python benchmarks/training.py [--images 10000] [--repeats 3]
"""

import argparse
import copy
import time

import torch
from torch import Tensor

from gcs_ray.data.signals import read_signals
from gcs_ray.models.vae import VAE
from gcs_ray.operators.bases import as_basis
from gcs_ray.shipped import MNIST_TEST_IMAGES
from gcs_ray.training import loop
from gcs_ray.training.recipe import Recipe

GOAL = 2.0


def plain_epoch(vae: VAE, images: Tensor, matrix: Tensor, recipe: Recipe) -> float:
    optimiser = torch.optim.Adam(vae.parameters(), recipe.lr, weight_decay=2 * recipe.weight_decay, fused=True)
    last = vae.decoder.weights[-1]
    identity = torch.eye(last.shape[1])
    order, noise = loop.epoch_draws(len(images), recipe, 1)
    total = 0.0
    torch.set_flush_denormal(True)
    for batch in order.split(recipe.batch_size):
        optimiser.zero_grad()
        loss = loop.vae_loss(vae, images[batch], noise[batch])
        penalty = (matrix @ last).norm(dim=1).max() + 100 * (last.T @ last - identity).square().sum()
        (loss + recipe.strength * penalty).backward()
        optimiser.step()
        total += loss.item()
    return total / len(images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    recipe = Recipe(regulariser="authors", final="linear", invert=True)
    images = 1 - torch.from_numpy(read_signals(MNIST_TEST_IMAGES)[: arguments.images]).flatten(1)
    basis = as_basis(recipe.basis, (28, 28))
    matrix = basis.rows(torch.arange(784), torch.float32)
    start = loop.initial_vae(recipe, (28, 28))
    epochs = {
        "plain PyTorch": lambda vae: plain_epoch(vae, images, matrix, recipe),
        "gcs-ray": lambda vae: loop.train_epoch(
            vae, loop.make_optimiser(vae, recipe), images, basis, recipe, 1, lambda count: None
        ),
    }
    # Taking turns, and the best time of each, keeps a busy moment or a first import from favouring either.
    seconds, losses = dict.fromkeys(epochs, float("inf")), {}
    for _ in range(arguments.repeats):
        for name, epoch in epochs.items():
            vae, began = copy.deepcopy(start), time.process_time()
            losses[name] = epoch(vae)
            seconds[name] = min(seconds[name], time.process_time() - began)
    for name in epochs:
        print(f"{name:14} {seconds[name]:6.2f} s for {len(images):,} images, loss {losses[name]:.2f} per image")
    print(f"ratio {seconds['plain PyTorch'] / seconds['gcs-ray']:.2f} (goal {GOAL:g})")


if __name__ == "__main__":
    main()
