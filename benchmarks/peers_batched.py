"""Levenberg-Marquardt as a competent user would batch it for a GPU, for a linear end and rows of a real basis."""

from functools import cache
from typing import Any

import numpy as np
import torch
from workloads import Workload

import gcs_ray
from gcs_ray.solvers.latent.derivatives import objective_of


def hand_batched_lm(work: Workload, device: str, steps: int = 200) -> np.ndarray:
    """Every trial in one batch, with analytic Jacobians, the basis folded in, and finished trials dropped."""
    objective = objective_of(gcs_ray.prepare(work.module, device=device), work.cells[0], 0.0)
    network, problem = objective.decoder.module, objective.problem
    z = torch.tensor(work.starts, device=device)
    found, trials, damping = z.clone(), torch.arange(len(z), device=device), torch.full_like(z[:, 0], 1e-2)
    identity = torch.eye(z.shape[1], dtype=z.dtype, device=device)
    for _ in range(steps):
        signals, tangents = network.with_tangents(z)
        loss, (gradient, curvature) = problem.loss(signals), problem.gauss_newton(signals, tangents)
        shift = damping * curvature.diagonal(dim1=1, dim2=2).mean(1)
        move = torch.linalg.solve_ex(curvature + shift[:, None, None] * identity, -gradient)[0]
        new_loss = problem.loss(network(z + move))
        z, damping = (
            torch.where((new_loss < loss)[:, None], z + move, z),
            damping * torch.where(new_loss < loss, 0.1, 10),
        )
        found[trials] = z
        is_going = (new_loss > 1e-16 * problem.loss_at_zero) & ((loss - new_loss).abs() > 1e-8 * loss)
        keep = is_going.nonzero()[:, 0]
        if not len(keep):
            break
        z, damping, trials, problem = z[keep], damping[keep], trials[keep], problem.select(keep)
    return found.cpu().numpy()


@cache
def _vmapped_solver() -> Any:
    import jax
    import lineax
    import optimistix

    jax.config.update("jax_enable_x64", True)
    solver = optimistix.LevenbergMarquardt(rtol=1e-8, atol=1e-8, linear_solver=lineax.Normal(lineax.Cholesky()))

    def residual(z: Any, data: Any) -> Any:
        weights, rows, scale, target = data
        for weight in weights[:-1]:
            z = jax.nn.relu(weight @ z)
        return (weights[-1] @ z)[rows] * scale - target

    def solve(z: Any, *data: Any) -> Any:
        return optimistix.least_squares(residual, solver, z, data, max_steps=200, throw=False).value

    return jax.jit(jax.vmap(solve, (0, None, 0, 0, 0)))


def optimistix_vmap(work: Workload) -> np.ndarray:
    objective = objective_of(work.decoder, work.cells[0], 0.0)
    weights, problem = [weight.numpy() for weight in objective.decoder.module.weights], objective.problem
    own = (part.numpy() for part in (problem.operator.rows, problem.operator.scale, problem.target))
    return np.asarray(_vmapped_solver()(work.starts, weights, *own))
