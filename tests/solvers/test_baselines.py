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
from gcs_ray.contracts.problem import Fit
from gcs_ray.contracts.solver import CONVERGED
from gcs_ray.operators import Domain
from gcs_ray.operators.rows import rows_of
from gcs_ray.operators.wavelets import Wavelets, levels_and_extension
from gcs_ray.priors.absent import AbsentNetwork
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
        "lasso": (sigpy.mri.app.L1WaveletRecon, sigpy.linop.Wavelet, {"basis": "db4", "spin": False, "offset": 0.0}),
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
    options = {"basis": basis, "offset": 0.0} | ({"levels": 2, "spin": False} if basis == "db2" else {})
    found = solve(operator, b, "lasso", alpha=0.05, **options, max_iterations=20_000, tolerance=1e-7)
    for matrix, target, ours in zip(matrices[[0, 1 - is_shared]], b, coefficients(found.x.numpy()), strict=True):
        design = coefficients(matrix)
        theirs = Lasso(0.05 / m, fit_intercept=False, tol=1e-6, max_iter=100_000).fit(design, target).coef_
        losses = [np.sum((design @ c - target) ** 2) / 2 + 0.05 * abs(c).sum() for c in (ours, theirs)]
        assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    assert (found.status == CONVERGED).all()


@pytest.mark.parametrize("offset", [0.1, None])
@pytest.mark.parametrize("basis", ["pixel", "dct"])
@pytest.mark.parametrize(("n", "phase"), [(64, 1j), (1100, 0)], ids=["complex", "working sets"])
def test_the_lasso_meets_its_optimality_conditions(basis, offset, n, phase):
    rng, alpha, tolerance = np.random.default_rng(0), 0.02, 1e-12
    change = np.eye(n) if basis == "pixel" else scipy.fft.dct(np.eye(n), axis=0, norm="ortho")
    matrix = (rng.normal(size=(40, n)) + phase * rng.normal(size=(40, n))) / 40**0.5
    b, operator = matrix @ (0.1 + change[1:6].sum(0)), operators.Dense(Domain((n,)), torch.tensor(matrix))
    found = solve(
        operator, b, "lasso", alpha=alpha, basis=basis, offset=offset, tolerance=tolerance, max_iterations=9999
    )
    x = found.x[0].numpy()
    pull = (matrix.conj().T @ (b - matrix @ x)).real
    if offset is None:
        assert abs(pull.sum()) < 1e-10  # The misfit is level along a constant.
        offset = np.median(x) if basis == "pixel" else x.mean()
    coefficients, pull = change @ (x - offset), change @ pull
    support = abs(coefficients) > 1e-12
    # FISTA stops only once |pull - alpha s| <= sqrt(10 tolerance) alpha |s|, for a subgradient s of the 1-norm. Its
    # entries are the signs on the support, and at most 1 elsewhere, so |s| <= sqrt(n). Working sets hold their own
    # columns to tolerance / 10, and the others to sqrt(tolerance) alpha, which adds up to less.
    nearest = np.where(support, alpha * np.sign(coefficients), pull.clip(-alpha, alpha))
    assert found.status.item() == CONVERGED and 0 < support.sum() < 40
    assert np.linalg.norm(pull - nearest) <= alpha * (10 * tolerance * n) ** 0.5


SIDES = (20, 24)
DEFAULTS = [{"kind": "tv"}, {"kind": "lasso"}, {"kind": "lasso", "basis": "dct-2d"}, {"kind": "lasso", "basis": "db2"}]


@pytest.mark.parametrize("options", DEFAULTS, ids=str)
@pytest.mark.parametrize(
    "operator",
    [
        operators.Dense(Domain(SIDES), Keys.of(0).normal(200, 480)[0] / 200**0.5),
        operators.subsampled("dft-2d", SIDES, range(0, 480, 7)),
        operators.mri(np.arange(24) % 3 == 0, 3, shape=SIDES, centred=False),
    ],
    ids=["gaussian", "fourier", "mri"],
)
def test_the_defaults_follow_the_scale_offset_and_sign_of_the_data(operator, options):
    x = images(SIDES, is_complex=operator.domain.is_complex)
    first, *others = (
        (solve(operator, operator.forward(scale * x + offset), **options, max_iterations=40).x - offset) / scale
        for scale, offset in ((1, 0), (1e-6, 0), (1, 10), (-1, 1))
    )
    np.testing.assert_allclose(torch.cat(others), first.expand(3, -1), atol=1e-6)


@pytest.mark.parametrize("measurement", [{"kind": "gaussian"}, {"kind": "subsampled", "basis": "dct"}], ids=str)
def test_the_lasso_recovers_digits_that_are_inverted_for_a_network(trials, measurement):
    """Some of the subsampled trials do not measure the constant, so only the sweep can know that it is 1."""
    spec = {"m": 500, "measurements": [measurement], "signals": [{"kind": "dataset"}], "solvers": [{"kind": "lasso"}]}
    plain, inverted = (trials(**spec, networks=networks).psnr for networks in (None, [{"kind": "mixture"}]))
    assert plain.min() > 25 and inverted.tolist() == pytest.approx(plain.tolist(), abs=0.01)


@pytest.mark.parametrize("shape", [(32, 32), (3, 21, 26), (500,)])
def test_spinning_beats_one_basis(shape):
    x = images((32, 32) if len(shape) == 1 else shape[-2:], 3).flatten()[None, : np.prod(shape)]
    operator = operators.Dense(Domain(shape), Keys.of(0).normal(x.numel() // 2, x.numel())[0])
    spun, fixed = (solve(operator, operator.forward(x), "lasso", basis="db2", spin=spin) for spin in (None, False))
    assert (spun.x - x).norm() < 0.8 * (fixed.x - x).norm() and spun.status.item() == CONVERGED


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
        ({"basis": "db2", "spin": True, "extension": "zero"}, "no meaning"),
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
    x = solve(operators.Dense(Domain((1200,)), torch.tensor(matrix)), b, "lasso", alpha=1e-3, offset=0.0).x[0].numpy()
    assert abs(x).sum() == pytest.approx(least, rel=5e-3) and np.linalg.norm(matrix @ x - b) < 1e-3 * np.linalg.norm(b)


def test_tv_converges_where_no_coil_sees_part_of_the_image(scan):
    x = images((34, 46), is_complex=True)
    operator = operators.mri(np.arange(46) % 2 == 0, scan[-1] * (x != 0).reshape(34, 46).numpy(), centred=False)
    assert solve(operator, operator.forward(x), "tv", alpha=0.01, max_iterations=300).status.item() == CONVERGED
