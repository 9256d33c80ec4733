import torch
from torch import nn


def make(width):
    return nn.Sequential(nn.Linear(2, width), nn.ReLU(), nn.Linear(width, 16))


def descend(decoder, problem, z, steps):
    # Plain gradient descent.
    for _ in range(steps):
        z = z.detach().requires_grad_()
        z = z - 0.1 * torch.autograd.grad(problem.loss(decoder(z)).sum(), z)[0]
    return z
