import numpy as np
import torch


def generator():
    layer = torch.nn.Linear(3, 16, bias=False)
    layer.weight.data = torch.tensor(np.load("weights.npy"))
    return torch.nn.Sequential(layer, torch.nn.Tanh(), torch.nn.Unflatten(1, (4, 4)))


def differences(x):
    return x.flatten(1).diff()[:, ::3]


def descend(decoder, problem, z, step=0.1):
    z = torch.randn_like(z).requires_grad_()
    optimiser = torch.optim.SGD([z], lr=step)
    for _ in range(10):
        optimiser.zero_grad()
        problem.loss(decoder(z)).sum().backward()
        optimiser.step()
    return z


def largest_error(truth, estimate):
    return (truth - estimate).flatten(1).abs().amax(1)
