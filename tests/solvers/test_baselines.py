"""Zero-filling, total variation and the Lasso, against NumPy, PyWavelets, scikit-learn, scikit-image and SigPy."""

import numpy as np
import pytest
import pywt
import scipy.fft
import scipy.optimize
import sigpy.mri
import torch
from skimage.restoration import denoise_tv_chambolle
from sklearn.linear_model import Lasso

from gcs_ray import InputError, Keys, operators
from gcs_ray.core.problem import Fit
from gcs_ray.core.solver import CONVERGED
from gcs_ray.operators import Domain
from gcs_ray.operators.rows import rows_of
from gcs_ray.operators.wavelets import Wavelets, levels_and_extension
from gcs_ray.priors._absent import AbsentNetwork
from gcs_ray.recovery.recover import solver_of
from gcs_ray.signals.phantom import phantoms

pytestmark = pytest.mark.filterwarnings("ignore:Level value")


def solve(operator, b, kind, **options):
    shape, is_complex = operator.domain
    prior = AbsentNetwork(shape=shape, complex=is_complex).build(Keys.of(0))
    b = torch.as_tensor(b).reshape(-1, operator.m)
    return solver_of(kind, options).solve(prior, Fit(operator, b), Keys.of(0, 0, range(len(b))))


def images(shape, count=1, is_complex=False):
    return phantoms(shape, Keys.of(0, 0, range(count)), is_complex=is_complex).flatten(1)


@pytest.mark.parametrize("name", ["haar", "db4", "sym5", "coif2"])
@pytest.mark.parametrize("shape", [(64, 96), (45, 70), (3, 32, 32), (4, 4), (1000,), (128,)])
def test_the_wavelets_are_those_of_pywavelets(name, shape):
    x = np.random.default_rng(0).normal(size=shape)
    levels, extension = levels_and_extension(name, shape, None, None)
    transform, mode = Wavelets(Domain(shape), name, levels, extension), extension.replace("periodic", "periodization")
    low, *details = pywt.wavedecn(x, name, mode, levels, axes=(-2, -1)[-len(shape) :])
    expected = np.concatenate([low.ravel(), *(band.ravel() for level in details for band in level.values())])
    found = transform.forward(torch.tensor(x).reshape(1, -1))
    np.testing.assert_allclose(*(np.sort(c[abs(c) > 1e-13]) for c in (found.numpy(), expected)), atol=1e-12)
    np.testing.assert_allclose(transform.adjoint(found)[0], x.ravel(), atol=1e-9)
    assert operators.dot_test(transform) < 1e-12 and found.shape == (1, transform.m)


def test_zero_filling_is_the_least_norm_solution():
    rows, weights = torch.tensor([0, 3, 3, 7, 20]), torch.tensor([1.0, 2, 2, 5, 0.3]).double()
    for operator in (
        rows_of(operators.as_basis("dct-2d", (6, 6)), rows, weights),
        operators.subsampled("dft-2d", (6, 6), rows.unique()),
        operators.Downsample(Domain((6, 6)), 3),
        operators.mri(np.arange(6) % 3 == 0, shape=(6, 6)),
    ):
        b = operator.forward(images((6, 6), is_complex=operator.domain.is_complex))
        expected = np.linalg.pinv(operator.transposed()[0].T.numpy()) @ b[0].numpy()
        expected = expected if operator.domain.is_complex else expected.real
        np.testing.assert_allclose(solve(operator, b, "adjoint").x[0], expected, atol=1e-12)


@pytest.fixture(scope="module")
def scan():
    """Four coils, a complex image and a Poisson mask. SigPy's k-space has other phases, and the same losses."""
    shape = (34, 46)
    maps, mask = sigpy.mri.birdcage_maps((4, *shape)), sigpy.mri.poisson(shape, 3, calib=(6, 6), dtype=float, tol=0.5)
    x, ours = images(shape, is_complex=True), operators.mri(mask, maps, centred=True)
    theirs = sigpy.mri.linop.Sense(maps, weights=mask)
    return ours, ours.forward(x), theirs, theirs(x.numpy().reshape(shape)), maps


def test_zero_filling_combines_coils_as_sigpy_does(scan):
    ours, b, theirs, kspace, _ = scan
    np.testing.assert_allclose(solve(ours, b, "adjoint").x[0], theirs.H(kspace).ravel(), atol=1e-12)


@pytest.mark.parametrize("kind", [pytest.param("tv", marks=pytest.mark.slow), "lasso"])
def test_sigpys_objective_is_brought_as_low(scan, kind):
    ours, b, theirs, kspace, maps = scan
    app, transform, options = {
        "tv": (sigpy.mri.app.TotalVariationRecon, sigpy.linop.FiniteDifference, {}),
        "lasso": (sigpy.mri.app.L1WaveletRecon, sigpy.linop.Wavelet, {"basis": "db4"}),
    }[kind]
    np.random.seed(0)
    reference = app(kspace, maps, 0.01, max_iter=600 if kind == "tv" else 100, show_pbar=False).run()
    found = solve(ours, b, kind, alpha=0.01, **options)
    x = found.x.numpy().reshape(reference.shape)

    def objective(x):
        return np.linalg.norm(theirs(x) - kspace) ** 2 / 2 + 0.01 * abs(transform(x.shape)(x)).sum()

    assert objective(x) < objective(reference) * (1 + 1e-3) and found.status.item() == CONVERGED
    assert np.linalg.norm(x - reference) < 0.02 * np.linalg.norm(reference)


def test_isotropic_tv_is_scikit_images_away_from_the_edges():
    noisy = np.pad(np.random.default_rng(0).random((10, 12)), 6)
    expected = denoise_tv_chambolle(noisy[::-1, ::-1], 0.05, eps=0, max_num_iter=3000)[::-1, ::-1]
    found = solve(operators.Identity(Domain(noisy.shape)), noisy, "tv", alpha=0.05, isotropic=True, tolerance=1e-8)
    np.testing.assert_allclose(found.x.reshape(noisy.shape), expected, atol=5e-4)


@pytest.mark.parametrize("basis", ["pixel", "dct-2d", "db2"])
@pytest.mark.parametrize(("side", "m", "is_shared"), [(12, 60, True), (36, 60, True), (36, 60, False)])
def test_the_lasso_is_scikit_learns(basis, side, m, is_shared):
    def coefficients(x):
        x = x.reshape(-1, side, side)
        if basis == "db2":
            parts = pywt.wavedecn(x, basis, "periodization", 2, axes=(1, 2))
            return pywt.coeffs_to_array(parts, axes=(1, 2))[0].reshape(len(x), -1)
        return (scipy.fft.dctn(x, axes=(1, 2), norm="ortho") if basis == "dct-2d" else x).reshape(len(x), -1)

    matrices = np.random.default_rng(0).normal(size=(2, m, side**2)) / m**0.5
    operator = operators.Dense(Domain((side, side)), torch.tensor(matrices[0] if is_shared else matrices))
    b = operator.forward(images((side, side), 2)).numpy()
    levels = {"levels": 2} if basis == "db2" else {}
    found = solve(operator, b, "lasso", alpha=0.05, basis=basis, **levels, max_iterations=5000, tolerance=1e-5)
    for matrix, target, ours in zip(matrices[[0, 1 - is_shared]], b, coefficients(found.x.numpy()), strict=True):
        design = coefficients(matrix)
        theirs = Lasso(0.05 / m, fit_intercept=False, tol=1e-6, max_iter=100_000).fit(design, target).coef_
        losses = [np.sum((design @ c - target) ** 2) / 2 + 0.05 * abs(c).sum() for c in (ours, theirs)]
        assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    assert (found.status == CONVERGED).all()


@pytest.mark.parametrize("options", [{"kind": "tv"}, {"kind": "lasso", "basis": "haar"}])
def test_the_default_alpha_follows_the_scale_of_the_data(scan, options):
    ours, b, *_ = scan
    x = solve(ours, torch.cat([b, 1e-25 * b, 0 * b]), **options).x
    assert (x[0] - 1e25 * x[1]).norm() < 1e-3 * x[0].norm() and not x[2].any()
    truth = images((34, 46), is_complex=True)
    assert (x[0] - truth).norm() < 0.5 * (solve(ours, b, "adjoint").x - truth).norm()


def test_a_small_alpha_recovers_blocks_exactly():
    x = torch.zeros(32, 32).double()
    x[5:20, 8:15], x[12:28, 18:25] = 1, 0.5
    operator = operators.subsampled(
        "dft-2d", (32, 32), Keys.of(0).subset(200, of=1024)[0].index_fill(0, torch.tensor(0), 0)
    )
    found = solve(operator, operator.forward(x.reshape(1, -1)), "tv", alpha=1e-5)
    assert (found.x - x.flatten()).norm() < 1e-4 * x.norm()


def test_a_history_ends_at_the_result(trials):
    spec = {"networks": None, "signals": [{"kind": "phantom", "shape": [32, 32]}], "history": True}
    rows = trials(**spec, measurements=[{"kind": "mri", "acceleration": 2, "coils": 2}], solvers=[{"kind": "tv"}])
    for row in rows.itertuples():
        errors = [point["rre"] for point in row.history]
        assert len(errors) > 10 and errors[0] > 2 * row.rre and errors[-2] == pytest.approx(row.rre, rel=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"basis": "bior2.2"}, "orthogonal wavelet"),
        ({"basis": "dft"}, "real basis"),
        ({"levels": 2}, "for wavelets"),
        ({"basis": "db2", "levels": 9}, "can be halved"),
        ({"basis": "db2", "extension": "periodic"}, "multiples of 8"),
    ],
)
def test_refusals(scan, options, message):
    with pytest.raises(InputError, match=message):
        solve(*scan[:2], "lasso", **options)


def test_a_wide_matrix_with_a_small_alpha_gives_basis_pursuit():
    matrix = np.random.default_rng(0).normal(size=(40, 1200)) / 40**0.5
    b = matrix @ images((30, 40)).numpy()[0]
    least = scipy.optimize.linprog(np.ones(2400), A_eq=np.hstack([matrix, -matrix]), b_eq=b).fun
    x = solve(operators.Dense(Domain((1200,)), torch.tensor(matrix)), b, "lasso", alpha=1e-3).x[0].numpy()
    assert abs(x).sum() == pytest.approx(least, rel=5e-3) and np.linalg.norm(matrix @ x - b) < 1e-3 * np.linalg.norm(b)


def test_tv_converges_where_no_coil_sees_part_of_the_image(scan):
    x = images((34, 46), is_complex=True)
    operator = operators.mri(np.arange(46) % 2 == 0, scan[-1] * (x != 0).reshape(34, 46).numpy(), centred=False)
    assert solve(operator, operator.forward(x), "tv", alpha=0.01, max_iterations=300).status.item() == CONVERGED
