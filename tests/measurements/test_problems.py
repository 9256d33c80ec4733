from contextlib import nullcontext

import numpy as np
import pytest
import torch

import gcs_ray
from gcs_ray import Keys
from gcs_ray.contracts.batches import real_view
from gcs_ray.options.parse import parse
from gcs_ray.options.registry import find_kind

KINDS = [
    {"kind": "subsampled", "basis": "dct"},
    {"kind": "subsampled", "basis": "dft-2d", "sampling": "bernoulli"},
    {"kind": "subsampled", "basis": "dct", "sampling": "adapted"},
    {"kind": "gaussian"},
    {"kind": "gaussian", "complex": True},
    {"kind": "phase", "complex": True},
    {"kind": "identity"},
    {"kind": "inpaint"},
    {"kind": "downsample"},
]


def within_errors(samples, expected):
    return abs(np.mean(samples) - expected) < 4 * np.std(samples) / len(samples) ** 0.5


def measure(table, x, m, shape=None):
    """Trials 0, 1, ... of the rows of x."""
    prior = gcs_ray.prepare(gcs_ray.random_decoder([3, 20, x.shape[1]], signal_shape=shape))
    kind = parse(find_kind("measurement", table["kind"], "kind"), table)
    m = kind.fixed_m(prior.info) or m
    return kind.measure(prior, x, m, Keys.of(0, m, range(len(x))))


def squares(values):
    return values.abs().square().sum(1).numpy()


@pytest.mark.parametrize("table", KINDS, ids=str)
@pytest.mark.parametrize(("scale", "level"), [(1, {"noise": 0.3}), (255, {"noise": 0.3}), (255, {"snr_db": 20})])
def test_measured_noise_is_the_declared_level(table, scale, level):
    x = scale * gcs_ray.random_decoder([3, 20, 64])(torch.ones(1000, 3, dtype=torch.float64))
    fit = measure(table | level, x, 24, (8, 8))
    image = fit.operator.forward(x)
    error = fit.target - (image.abs() if fit.magnitude else image)
    assert within_errors(squares(error) - fit.noise.numpy() ** 2, 0), "the solver is told the true level"
    if table.get("sampling") == "adapted":
        error = error * (64 / 24) ** 0.5 / fit.operator.outer.scale
    expected = squares(image) / 100 if "snr_db" in level else 0.09
    assert within_errors(squares(error) - expected, 0)


@pytest.mark.parametrize("table", [{"kind": "subsampled", "basis": "dct"}, {"kind": "inpaint"}], ids=str)
def test_a_mask_and_random_rows_get_the_same_noise_on_each_coefficient(table):
    """Nearly all of this signal lies in the rows that the mask takes, in either basis."""
    x = torch.exp(-torch.arange(64.0).double() / 8).expand(50, -1)
    masked, drawn = (measure(table | {"snr_db": 30} | more, x, 16) for more in ({"mask": np.arange(64) < 16}, {}))
    torch.testing.assert_close(*(fit.target - fit.operator.forward(x) for fit in (masked, drawn)))
    torch.testing.assert_close(masked.sigma, drawn.sigma)


@pytest.mark.parametrize("level", [{}, {"noise": 0.3}], ids=str)
@pytest.mark.parametrize("sampling", ["uniform", "bernoulli", "adapted-bernoulli"])
def test_a_problem_states_each_trials_m_and_noise(sampling, level):
    """The signal is blank, so without noise nothing in b tells measurements from padding."""
    table = {"kind": "subsampled", "basis": "pixel", "sampling": sampling} | level
    short, long = (measure(table, torch.zeros(400, 64, dtype=torch.float64), m) for m in (8, 24))
    fit = short.followed_by([long]).select(torch.arange(200, 600))
    is_row = fit.operator.transposed().any(1)
    assert torch.equal(is_row, torch.arange(fit.operator.m) < fit.m[:, None])
    if level:
        assert torch.equal(fit.noise_model.deviations > 0, is_row)
        assert within_errors(((fit.target / fit.noise_model.deviations)[is_row] ** 2).numpy(), 1)
    torch.testing.assert_close(fit.sigma**2 * fit.m, fit.noise**2)


def test_rows_that_pad_an_operator_of_ones_own_kind_are_no_measurements():
    class Thinned(gcs_ray.LinearMeasurement):
        def draw_operator(self, prior, m, keys):
            scale = torch.tensor([[1.0, 1, 0], [1, 1, 1]], dtype=torch.float64)
            return gcs_ray.operators.Rows(prior.info.domain, torch.arange(3).expand(2, -1), scale)

    prior, x = gcs_ray.prepare(gcs_ray.random_decoder([2, 8])), torch.zeros(2, 8, dtype=torch.float64)
    fit = Thinned(kind="thinned", noise=1.0).measure(prior, x, 3, Keys.of(0, 3, range(2)))
    assert fit.m.tolist() == [2, 3] == fit.target.count_nonzero(1).tolist()


def low_frequencies(x):
    return torch.fft.fft2(x, norm="ortho")[:, 0] * (64 / 8) ** 0.5


@pytest.mark.parametrize("snr_of", ["signal", "measurements"])
def test_the_same_rows_get_the_same_noise_whatever_their_kind(snr_of):
    x, is_low = 1 + Keys.of(1, 0, range(3)).normal(64), np.arange(64) < 8
    matrix = low_frequencies(torch.eye(64, dtype=torch.float64).view(64, 8, 8)).T.numpy()
    tables = [
        {"kind": "subsampled", "basis": "dft-2d", "mask": is_low},
        {"kind": "custom", "forward": low_frequencies},
        {"kind": "custom", "matrix": 7 * matrix},
        {"kind": "mri", "mask": is_low.reshape(8, 8)},
    ]
    measured = low_frequencies(x.view(3, 8, 8)).norm(dim=1)
    for table in tables:
        fit = measure(table | {"snr_db": 20, "snr_of": snr_of}, x, 8, (8, 8))
        expected = 0.1 * (x.norm(dim=1) / measured if snr_of == "signal" else torch.ones_like(measured))
        torch.testing.assert_close(fit.noise / fit.operator.forward(x).norm(dim=1), expected)


def test_noise_relative_to_the_signal_follows_the_size_of_rows_that_overlap():
    """The estimate of |A|_F^2 from groups of 4 rows has the variance 2 sum (a_i . a_j)^2 over the pairs in a group."""
    matrix, x = np.random.default_rng(0).random((508, 64)), torch.ones(1, 64, dtype=torch.float64)
    fit = measure({"kind": "custom", "matrix": matrix, "snr_db": 0, "snr_of": "signal"}, x, 508)
    gram, apart = matrix @ matrix.T, np.subtract.outer(range(508), range(508))
    deviation = (2 * np.square(gram[(apart % 127 == 0) & (apart != 0)]).sum()) ** 0.5
    assert abs(fit.noise.item() ** 2 - gram.trace()) < 4 * deviation < 0.35 * gram.trace()


@pytest.mark.parametrize(
    ("first", "second", "is_refused"),
    [
        ({"kind": "subsampled"}, {"kind": "downsample"}, True),
        ({"kind": "mri"}, {"kind": "subsampled", "snr_of": "measurements"}, True),
        ({"kind": "subsampled"}, {"kind": "downsample", "snr_of": "signal"}, False),
        ({"kind": "subsampled", "snr_of": "signal"}, {"kind": "downsample", "snr_of": "measurements"}, False),
        ({"kind": "subsampled"}, {"kind": "identity"}, False),
        ({"kind": "gaussian"}, {"kind": "downsample"}, False),
    ],
)
def test_snr_of_is_asked_for_only_where_kinds_would_disagree(first, second, is_refused, trials):
    spec = {"networks": None, "m": [64], "trials": 1, "signals": [{"kind": "phantom", "shape": [16, 16]}]}
    measurements = [table | {"snr_db": 30} for table in (first, second)]
    with pytest.raises(gcs_ray.InputError, match="snr_of") if is_refused else nullcontext():
        assert len(trials(**spec, measurements=measurements, solvers=[{"kind": "adjoint"}])) == 2


def test_one_bit_has_the_law_of_an_explicit_matrix():
    rng, m, n = np.random.default_rng(0), 40, 6
    x = torch.from_numpy(rng.standard_normal((1, n)))
    ours = measure({"kind": "one_bit", "noise": 2.0}, x.expand(3000, -1), m).target.numpy()
    limit, explicit = 3 * float(x.norm()), []
    for _ in range(3000):
        matrix = rng.standard_normal((m, n))
        signs = np.sign(matrix @ x[0].numpy() + 2 * rng.standard_normal(m) + rng.uniform(-limit, limit, m))
        explicit.append(limit / m * matrix.T @ signs)
    explicit = np.array(explicit)
    for moment in (lambda v: v, lambda v: v * v, lambda v: v * np.roll(v, 1, 1)):
        assert all(within_errors(column, 0) for column in (moment(ours) - moment(explicit)).T)


def test_wigner_noise_is_the_orthogonal_ensemble():
    n, x = 400, torch.full((1, 400), 0.05, dtype=torch.float64)
    noise = (measure({"kind": "wigner", "noise": 0.5}, x, n).data[0] - x.T @ x).numpy() / 0.5
    assert (noise == noise.T).all()
    assert within_errors(noise[np.triu_indices(n, 1)] ** 2, 1 / n)
    assert within_errors(noise.diagonal() ** 2, 2 / n)


@pytest.mark.parametrize("name", ["wigner", "wide wishart", "tall wishart", "complex phase", "complex"])
def test_losses_and_derivatives_match_the_written_out_residual(name):
    rng, n = np.random.default_rng(1), 12
    truth, x, tangents = (torch.from_numpy(rng.standard_normal(shape)) for shape in ((1, n), (1, n), (1, 3, n)))
    if "complex" in name:
        problem = measure({"kind": "phase" if "phase" in name else "gaussian", "complex": True, "noise": 0.1}, truth, 7)

        def residual(x):
            image = problem.operator.matrix[0] @ x.to(torch.complex128)
            return real_view((image.abs() if "phase" in name else image) - problem.target[0])
    else:
        problem = measure({"kind": name.split()[-1], "noise": 0.4}, truth, 5 if "wide" in name else 30)
        data = problem.data[0]
        matrix = data if name == "wigner" else data.T @ data - (0.4 * truth.norm()) ** 2 * torch.eye(n)

        def residual(x):
            return (x.outer(x) - matrix).flatten() / (2**0.5 * truth.norm())

    full = torch.autograd.functional.jacobian(residual, x[0])
    jacobian, (gradient, curvature) = full @ tangents[0].T, problem.gauss_newton(x, tangents)
    torch.testing.assert_close(problem.loss(x)[0], residual(x[0]).square().sum())
    torch.testing.assert_close(problem.loss_at_zero[0], residual(0 * x[0]).square().sum())
    torch.testing.assert_close(gradient[0], 2 * jacobian.T @ residual(x[0]))
    torch.testing.assert_close(curvature[0], 2 * jacobian.T @ jacobian)
    torch.testing.assert_close(torch.autograd.functional.jacobian(problem.loss, x)[0, 0], 2 * full.T @ residual(x[0]))
