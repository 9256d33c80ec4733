"""Each real image is projected once for each network, and its projection is its own."""

import numpy as np
import pytest
import torch

import gcs_analysis
import gcs_ray
from gcs_ray.operators import Identity
from gcs_ray.solvers.latent.lm import LmSolver

IMAGES = np.random.default_rng(0).normal(size=(7, 24))
GRID = {"trials": 9, "m": [6, 12], "measurements": [{"kind": "gaussian"}, {"kind": "subsampled", "basis": "dct"}]}
GRID |= {"solvers": [{"kind": "lm"}, {"kind": "adam", "max_iterations": 3}], "pictures": 0}


class Unrecognised(torch.nn.Linear):
    """It is solved in torch, where trials round by their batch."""

    def forward(self, z):
        return super().forward(z.cumsum(1))


def linear(kind, seed):
    torch.manual_seed(seed)
    return kind(3, 24, bias=False).double()


def run(modules, out, local=True, data=IMAGES, **changes):
    networks = [{"name": str(at), "kind": "module", "module": m, "latent_shape": [3]} for at, m in enumerate(modules)]
    spec = GRID | {"networks": networks, "signals": [{"kind": "dataset", "data": data}]} | changes
    summary = gcs_ray.run(spec, out=out, local=local)
    assert not summary.failed, summary.first_error
    return gcs_analysis.load(out)


def assert_distances_to_the_subspaces(frame, modules):
    for at, module in enumerate(modules):
        basis, rows = np.linalg.qr(module.weight.numpy(force=True))[0], frame[frame.network == str(at)]
        distances = np.linalg.norm(IMAGES - IMAGES @ basis @ basis.T, axis=1) / np.linalg.norm(IMAGES, axis=1)
        np.testing.assert_allclose(rows.representation_rre, distances[rows["item"]], rtol=1e-6)


@pytest.mark.parametrize("kind", [torch.nn.Linear, Unrecognised])
def test_each_image_is_projected_once_for_each_network(kind, tmp_path, no_figures, monkeypatch):
    counts = []

    def counting(*given, prepare=LmSolver.prepare):
        solve = prepare(*given)

        def counted(problem, keys):
            counts.append(len(problem) if isinstance(problem.operator, Identity) else 0)
            return solve(problem, keys)

        return counted

    monkeypatch.setattr(LmSolver, "prepare", counting)
    modules = [linear(kind, seed) for seed in (0, 1)]
    assert_distances_to_the_subspaces(run(modules, tmp_path), modules)
    assert sum(counts) == len(modules) * len(IMAGES)


def test_a_projection_does_not_depend_on_the_batch_that_needed_it_first(tmp_path, no_figures):
    small, modules = {"m": 6, "measurements": GRID["measurements"][:1], "trials": 5}, [linear(Unrecognised, 0)]
    first, second = (run(modules, tmp_path / str(size), batch_size=size, **small) for size in (2, 5))
    np.testing.assert_allclose(first.representation_rre, second.representation_rre, rtol=1e-14)


@pytest.mark.slow
def test_workers_are_sent_the_images_of_a_block_from_a_large_set(tmp_path, no_figures, large):
    np.save(tmp_path / "set.npy", IMAGES)
    modules = [linear(Unrecognised, 0)]
    frame = run(modules, tmp_path / "out", local=False, data=str(tmp_path / "set.npy"), batch_size=2)
    assert_distances_to_the_subspaces(frame, modules)
