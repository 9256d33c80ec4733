"""The page of recipes, as a reader would follow it."""

import runpy

import numpy as np
import pytest
import torch

import gcs_analysis


@pytest.mark.slow
def test_each_recipe_beats_back_projection(manual):
    manual("how-to/recipes.md").follow()
    rows = gcs_analysis.load("runs/recipes")
    assert set(rows[rows.solver != "adjoint"].status) == {"finished"}
    psnr = rows.groupby(["measurement", "solver"], observed=True).psnr.mean()
    assert len(psnr) == 7
    for (measurement, solver), value in psnr.items():
        assert solver == "adjoint" or value > psnr[measurement, "adjoint"] + 3

    # The operator is the Fourier sum itself, up to a factor.
    x = torch.rand(1, 8, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    found = runpy.run_path("radial.py")["radial"](x, spokes=2)[0].numpy()
    radii = np.linspace(-np.pi, np.pi, 8, endpoint=False)
    waves = np.exp(-1j * np.outer(radii, np.arange(8) - 4))
    expected = np.concatenate([waves @ x[0].numpy().sum(axis) for axis in (1, 0)])
    np.testing.assert_allclose(found / found[4], expected / expected[4], atol=1e-3)
