import numpy as np
import pytest
import torch

from gcs_ray import InputError, Keys
from gcs_ray.operators import (
    Dense,
    Diagonal,
    Domain,
    Downsample,
    Function,
    Identity,
    as_basis,
    dot_test,
    sampling,
    subsampled,
)
from gcs_ray.operators.rows import rows_of

SHAPE, N = (2, 4, 8), 64
REAL, COMPLEX = Domain(SHAPE), Domain(SHAPE, is_complex=True)
KEYS = Keys.of(0, trials=range(3))
COILS = Diagonal(COMPLEX, KEYS.split("coils").normal(N, is_complex=True))
OPERATORS = {
    "identity": Identity(REAL),
    "dense": Dense(REAL, KEYS.normal(9, N)[0]),
    "complex batch": Dense(REAL, KEYS.normal(9, N, is_complex=True)),
    "complex signals": Dense(COMPLEX, KEYS.normal(9, N, is_complex=True)),
    "downsample": Downsample(REAL, 2),
    "complex downsample": Downsample(COMPLEX, 2),
    "function": Function(lambda x: torch.fft.rfft2(x)[..., :2], SHAPE),
    "fft of real signals": Function(torch.fft.fft2, SHAPE),
    "fft of complex signals": Function(torch.fft.fft2, SHAPE, is_complex=True),
    "own blur for each trial": Function(
        lambda x, taps: x + taps[:, None, None] * x.roll(1, -1), SHAPE, parameters=KEYS.normal(1)
    ),
    "rows of fft of coils": sampling.uniform(as_basis("dft-2d", SHAPE, True), 20, KEYS) @ COILS,
    "gaussian of downsampled": sampling.gaussian(Domain((16,)), 5, KEYS) @ Downsample(REAL, 2),
    **{name: subsampled(name, SHAPE, KEYS.words(20) % N) for name in ("dct", "dft-2d", "hadamard")},
}


@pytest.mark.parametrize("name", OPERATORS)
def test_each_trials_adjoint_is_its_conjugate_transpose(name):
    operator = OPERATORS[name]
    assert dot_test(operator) < 1e-12
    columns = operator.forward(torch.eye(N, dtype=operator.domain.dtype).expand(3, -1, -1))
    y = KEYS.split("y").normal(operator.m, is_complex=columns.is_complex())
    torch.testing.assert_close(operator.adjoint(y), (columns.conj() @ y[..., None])[..., 0])

    x = KEYS.split("x").normal(N, is_complex=operator.domain.is_complex)
    expected = (x[:, None].to(columns.dtype) @ columns)[:, 0]
    assert expected.shape == (3, operator.shape[0])
    torch.testing.assert_close(operator.forward(x), expected)
    torch.testing.assert_close(operator.measure(x), expected)
    torch.testing.assert_close(operator.select(torch.tensor([2])).forward(x[2:]), expected[2:])


def test_operators_that_do_not_fit_are_not_composed():
    with pytest.raises(InputError, match="on 64 entries cannot follow one that gives 9"):
        Identity(REAL) @ OPERATORS["dense"]


def test_downsampling_is_average_pooling():
    x = KEYS.normal(*SHAPE)
    torch.testing.assert_close(
        Downsample(REAL, 2).forward(x.flatten(1)), torch.nn.functional.avg_pool2d(x, 2).flatten(1)
    )


@pytest.mark.parametrize("kind", ["uniform", "bernoulli", "adapted", "gaussian", "complex"])
def test_random_operators_keep_norms_on_average(kind):
    keys, basis = Keys.of(3, trials=range(1500)), as_basis("dft", (N,))
    x = torch.nn.functional.normalize(keys.shared().split("x").normal(N) + 1).expand(1500, -1)
    if kind == "adapted":
        rows, weights = sampling.adapted_rows(16, keys, torch.linspace(1, 0.3, N).double())
        operator = rows_of(basis, rows, (N / 16) ** 0.5 * weights)
    elif kind in ("uniform", "bernoulli"):
        operator = getattr(sampling, kind)(basis, 16, keys)
    else:
        operator = sampling.gaussian(Domain((N,)), 16, keys, kind == "complex")
    squares = operator.forward(x).norm(dim=1).square()
    assert abs(squares.mean() - 1) < 4 * squares.std() / len(squares) ** 0.5


def test_row_counts():
    keys, basis = Keys.of(4, trials=range(1000)), as_basis("dct", (N,))
    assert (sampling.uniform(basis, 16, keys).outer.rows.diff() > 0).sum(1).unique().tolist() == [15]
    counts = (sampling.bernoulli(basis, 16, keys).outer.scale != 0).sum(1).numpy()
    assert np.mean(counts) == pytest.approx(16, abs=4 * (12 / 1000) ** 0.5)
    assert np.var(counts) == pytest.approx(12, rel=4 * (2 / 1000) ** 0.5)


def test_a_large_signal_needs_no_matrix():
    shape = (3, 256, 256)
    assert dot_test(subsampled("dct-2d", shape, np.arange(0, 3 * 256**2, 7))) < 1e-12


@pytest.mark.parametrize("is_complex", [False, True])
def test_a_wrongly_conjugated_adjoint_is_refused(is_complex):
    def unitary(transform):
        return lambda x: transform(x, norm="ortho")

    Function(unitary(torch.fft.fft2), SHAPE, unitary(torch.fft.ifft2), is_complex=is_complex)
    with pytest.raises(InputError, match="dot test"):
        Function(unitary(torch.fft.fft2), SHAPE, lambda y: unitary(torch.fft.ifft2)(y).conj(), is_complex=is_complex)


@pytest.mark.parametrize(
    ("forward", "adjoint", "cause"),
    [
        (lambda x: x**2, None, "dot test"),
        (lambda x: x + 1, None, "dot test"),
        (lambda x: x.roll(1, -1), lambda y: y.roll(1, -1), "dot test"),
        (lambda x: x.detach(), None, "differentiable"),
        (lambda x: np.sin(x), None, "written in torch"),
    ],
)
def test_a_users_operator_is_vetted(forward, adjoint, cause):
    with pytest.raises(InputError, match=cause):
        Function(forward, SHAPE, adjoint)
