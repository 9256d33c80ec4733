"""The mixture's denoiser, draws, fit and posterior, against the textbook's formulas and scikit-learn."""

import gzip

import numpy as np
import pytest
import torch

import gcs_ray
from gcs_ray import InputError, Keys, load_prior, operators


@pytest.mark.parametrize("sigma", [1e-3, 0.3, 50.0])
def test_the_denoiser_is_the_posterior_mean(reference, sigma):
    mixture = reference()
    x = mixture.means + sigma * np.random.default_rng(1).standard_normal((3, 12))
    expected = [mixture.posterior(np.eye(12), row, sigma)[0] for row in x]
    np.testing.assert_allclose(mixture.prior().denoise(torch.tensor(x), sigma), expected, atol=1e-9)


def test_each_form_of_the_covariances_gives_the_same_prior():
    means, x = np.array([[0.0, 1, 2], [3, 1, 0]]), torch.tensor([[1.0, 1, 1]]).double()
    for short, diagonals in ((np.array([1.0, 2]), [[1, 1, 1], [2, 2, 2]]), (2 * [[[1.0, 2, 3], [3, 0, 1]]])):
        forms = np.array(short), np.array([np.diag(row) for row in diagonals], float)
        torch.testing.assert_close(*(load_prior("mixture", means=means, covariances=c).denoise(x, 1) for c in forms))


def test_draws_have_the_mixtures_moments(reference):
    mixture = reference()
    mean, covariance = mixture.posterior(np.zeros((1, 12)), np.zeros(1), 1.0)
    keys, prior = Keys.of(0, trials=range(8000)), mixture.prior()
    # The second is how a prior that has only a denoiser is drawn from.
    for drawn in (prior.draw(keys).numpy(), gcs_ray.Denoiser.draw(prior, keys).numpy()):
        assert abs(drawn.mean(0) - mean).max() < 0.08
        assert np.linalg.norm(np.cov(drawn.T) - covariance) < 0.08 * np.linalg.norm(covariance)


@pytest.mark.parametrize(("m", "sigma"), [(1, 0.0), (5, 0.0), (5, 0.3), (20, 0.3)])
@pytest.mark.parametrize("is_shared", [True, False])
def test_exact_is_the_posterior_mean_and_spread(reference, m, sigma, is_shared):
    mixture, rng = reference(), np.random.default_rng(m)
    matrices = rng.standard_normal((1 if is_shared else 3, m, 12)).repeat(3 if is_shared else 1, 0)
    b = rng.standard_normal((3, m))
    found = gcs_ray.recover(mixture.prior(), matrices[0] if is_shared else matrices, b, "exact", noise=sigma * m**0.5)
    for matrix, row, x, spread in zip(matrices, b, found.x, found.spread, strict=True):
        mean, covariance = mixture.posterior(matrix, row, sigma)
        np.testing.assert_allclose([x, spread], [mean, np.diag(covariance) ** 0.5], atol=1e-8)


@pytest.mark.parametrize("is_complex", [False, True])
def test_exact_under_complex_measurements(reference, is_complex):
    """Rows 1 and 5 of the DFT of a real signal of 6 entries say the same, each with noise of its own."""
    mixture = reference(n=6 * (1 + is_complex))
    means = mixture.means.view(complex) if is_complex else mixture.means
    prior = load_prior("mixture", **vars(mixture) | {"means": means})
    rows = np.fft.fft(np.eye(6))[[0, 1, 5]]
    on_parts = np.kron(rows, [1, 1j]) if is_complex else rows
    b = np.array([1 + 0.1j, 0.5 - 1j, 0.4 + 1.2j])
    found = gcs_ray.recover(prior, rows, b, "exact", noise=0.2 * 6**0.5)
    mean, _ = mixture.posterior(np.vstack([on_parts.real, on_parts.imag]), np.r_[b.real, b.imag], 0.2)
    np.testing.assert_allclose(found.x.view(float), mean, atol=1e-9)


def test_exact_draws_follow_the_posterior(reference):
    mixture, rng = reference(), np.random.default_rng(0)
    matrix, b = rng.standard_normal((2, 12)), rng.standard_normal(2)
    drawn = gcs_ray.recover(mixture.prior(), matrix, np.tile(b, (6000, 1)), "exact", noise=0.5 * 2**0.5, draws=1).x
    mean, covariance = mixture.posterior(matrix, b, 0.5)
    assert abs(drawn.mean(0) - mean).max() < 0.08
    assert np.linalg.norm(np.cov(drawn.T) - covariance) < 0.08 * np.linalg.norm(covariance)


def test_a_union_of_subspaces_is_recovered_from_one_measurement_more_than_their_dimension(trials):
    roots = np.random.default_rng(0).standard_normal((4, 30, 5))
    network = {"kind": "mixture", "means": np.zeros((4, 30)), "covariances": roots @ roots.mT}
    rows = trials(networks=[network], solvers=[{"kind": "exact"}], m=[4, 7], trials=20)
    assert rows[rows.m == 4].rre.min() > 1e-2 and rows[rows.m == 7].rre.max() < 1e-5


@pytest.mark.parametrize("count", [20, 300])
def test_one_component_is_probabilistic_pca(count):
    data = np.random.default_rng(0).standard_normal((count, 30)) / np.arange(1, 31) ** 0.5
    _, (mean,), (axes,), (excesses,), (floor,) = load_prior("mixture", data=data, components=1, rank=4).gaussians
    # scikit-learn divides by N - 1, and leaves out the directions that too few rows cannot reach.
    pca = pytest.importorskip("sklearn.decomposition").PCA(4).fit(data)
    np.testing.assert_allclose(mean, pca.mean_, atol=1e-12)
    np.testing.assert_allclose(excesses + floor, pca.explained_variance_ * (count - 1) / count)
    np.testing.assert_allclose(abs(axes.numpy() @ pca.components_.T), np.eye(4), atol=1e-8)
    assert excesses.sum() + 30 * floor == pytest.approx(data.var(0).sum())


def test_a_fit_finds_the_components_that_made_the_data(reference):
    mixture = reference()
    mixture.means *= 8
    data = mixture.prior().draw(Keys.of(0, trials=range(3000)))
    fitted = load_prior("mixture", data=data, components=3).gaussians
    order = torch.cdist(torch.tensor(mixture.means), fitted.means).argmin(1)
    np.testing.assert_allclose(fitted.weights[order], mixture.weights, atol=0.03)
    np.testing.assert_allclose(fitted.means[order], mixture.means, atol=0.25)


def test_a_folder_of_mnist_gives_its_training_images(tmp_path):
    for name, value in (("train", 50), ("t10k", 200)):
        pixels = np.random.default_rng(0).integers(value, value + 3, (4, 28, 28), np.uint8)
        content = np.array([0x803, 4, 28, 28], ">u4").tobytes() + pixels.tobytes()
        (tmp_path / f"{name}-images-idx3-ubyte.gz").write_bytes(gzip.compress(content))
    assert float(load_prior("mixture", data=tmp_path).centre.mean()) == pytest.approx(0.2, abs=0.01)


def test_the_shipped_mixture_shares_its_digits_with_the_shipped_decoders(trials):
    networks = [{"kind": "mixture"}, {"kind": "pretrained", "id": "mnist-sigmoid"}]
    signals = [{"kind": "dataset", "representation": False}]
    rows = trials(networks=networks, signals=signals, m=[200], trials=4, measurements=[{"kind": "subsampled"}])
    assert set(zip(rows.network, rows.solver, strict=True)) == {("mixture", "dps"), ("mnist-sigmoid", "lm")}
    np.testing.assert_array_equal(*rows[rows.trial == 0].x_true)
    assert rows[rows.solver == "dps"].psnr.mean() > 18


MEANS = {"means": np.eye(2)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"components": 5}, "give data too"),
        (MEANS, "both means and covariances"),
        (MEANS | {"covariances": np.ones(3)}, r"have shape \[3\]"),
        (MEANS | {"covariances": np.array([1.0, -1])}, "positive semidefinite"),
        (MEANS | {"covariances": np.triu(np.ones((2, 2, 2)))}, "symmetric"),
        (MEANS | {"covariances": np.ones(2), "weights": np.array([1.0, -1])}, "2 positive numbers"),
        ({"data": np.eye(3), "components": 2}, "two signals for each component"),
        ({"data": np.ones((5, 3))}, "are the same"),
        ({"shape": [5, 5]}, "784 pixels"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        load_prior("mixture", **options)


def test_exact_refuses_a_matrix_that_would_not_fit_in_memory():
    prior = load_prior("mixture", means=np.zeros((1, 40_000)), covariances=np.ones(1))
    with pytest.raises(InputError, match="GiB"):
        gcs_ray.recover(prior, operators.Identity(prior.info.domain), np.ones(40_000), "exact")


def test_the_manuals_mixture(sweep, manual):
    sweep.spec.write_text(manual("how-to/denoising-priors.md").blocks("toml")[1])
    sweep.run()
    rows = sweep.rows()
    errors = rows.groupby("solver").mse.mean()
    assert errors["exact"] < errors["dps"] and set(rows.k) == {0} and rows.representation_rre.isna().all()
