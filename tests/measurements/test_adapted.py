"""The adapted schemes, against their definitions carried out draw by draw."""

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
import torch

import gcs_ray
from gcs_ray import Keys, diagnostics
from gcs_ray.operators import sampling
from gcs_ray.options.parse import parse
from gcs_ray.options.registry import find_kind

LOCAL = torch.tensor([3, 2, 1, 1, 0.5, 0.3, 0.2, 0.1]).double()
KEYS = Keys.of(0, 0, range(4000))


def test_distinct_rows_are_those_of_drawing_until_there_are_enough():
    rng, chances, expected = np.random.default_rng(0), (LOCAL**2 / LOCAL.square().sum()).numpy(), []
    for draws in rng.choice(8, (len(KEYS), 400), p=chances):
        last = np.sort(np.unique(draws, return_index=True)[1])[3]
        expected.append(np.bincount(draws[: last + 1], minlength=8) / ((last + 1) * chances))
    rows, scale = sampling.distinct_adapted_rows(4, KEYS, LOCAL)
    found, expected = torch.zeros(len(KEYS), 8).double().scatter(1, rows, scale**2).numpy(), np.array(expected)
    assert ((found > 0).sum(1) == 4).all()
    for row in range(8):
        assert scipy.stats.ks_2samp(found[:, row].round(9), expected[:, row].round(9), method="asymp").pvalue > 1e-3


def test_poisson_numbers_are_scipys():
    uniform = torch.cat([Keys.of(0).uniform(200)[0], torch.tensor([2.0**-33, 1 - 2.0**-33], dtype=torch.float64)])
    for mean in (1e-9, 0.01, 0.7, 5, 300, 1e5):
        found = sampling._poisson(torch.full_like(uniform, mean), uniform)
        np.testing.assert_array_equal(found, scipy.stats.poisson.ppf(uniform, mean))


@pytest.mark.parametrize("m", [1, 3, 6, 8])
def test_the_optimised_chances_sum_to_m(m):
    factor = scipy.optimize.brentq(lambda c: (c * LOCAL**2).clamp(max=1).sum().item() - m + 1e-12, 0, 1e3)
    chances = sampling.optimised_chances(m, LOCAL)
    torch.testing.assert_close(chances, (factor * LOCAL**2).clamp(max=1))
    rows, scale = sampling.bernoulli_rows(chances, KEYS)
    taken = torch.zeros(len(KEYS), 8).double().scatter_add(1, rows, scale**2).mean(0)
    assert ((taken - 1).abs() <= 4 * ((1 / chances - 1) / len(KEYS)).sqrt() + 1e-9).all()


def test_line_coherences_see_which_lines_a_network_uses():
    waves = torch.cos(2 * torch.pi * torch.tensor([[0.0], [2]]) * torch.arange(8) / 8).repeat(1, 6)
    decoder = torch.nn.Linear(2, 48, bias=False)
    decoder.weight.data = waves.T
    found = diagnostics.line_coherences(gcs_ray.prepare(decoder, shape=(6, 8)))
    np.testing.assert_allclose(found, [1, 0, 0.5**0.5, 0, 0, 0, 0.5**0.5, 0], atol=1e-3)


@pytest.mark.parametrize("scheme", ["adapted", "adapted-distinct", "adapted-bernoulli", "adapted-lines"])
def test_the_weights_change_the_loss_and_not_the_data(scheme):
    prior, keys = gcs_ray.prepare(gcs_ray.random_decoder([3, 20, 64]), shape=(8, 8)), Keys.of(0, 0, range(5))
    table = {"kind": "mri", "centre": 0.1} if "lines" in scheme else {"kind": "subsampled", "basis": "dft-2d"}
    x, data = prior.decode(keys.normal(3)), []
    for weighted in (True, False):
        options = table | {"sampling": scheme, "weighted": weighted, "snr_db": 20}
        fit = parse(find_kind("measurement", table["kind"], ""), options).measure(prior, x, 24, keys)
        scale = fit.operator.outer.scale
        data.append((fit.target / scale)[scale > 0])
        assert (len(scale[scale > 0].unique()) > 1) == weighted
    torch.testing.assert_close(*data)
