import math

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import torch
from torch import nn

import gcs_ray
from gcs_ray import MLP, InputError, diagnostics, random_decoder
from gcs_ray.operators.bases import as_basis


def normal(seed, *shape):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape))


def dct_matrix(n):
    return scipy.fft.dct(np.eye(n), norm="ortho", axis=0)


def by_scipy(weight, basis):
    return np.linalg.norm(basis @ scipy.linalg.orth(weight.numpy()), axis=1).max()


def on_circle(first, second, basis):
    """Definition I.4 by brute force, on the real span of two vectors."""
    angle = np.linspace(0, np.pi, 20001)
    signals = np.outer(first, np.cos(angle)) + np.outer(second, np.sin(angle))
    return (np.abs(basis @ signals).max(0) / np.linalg.norm(signals, axis=0)).max()


@pytest.mark.parametrize("basis", ["dct", "dct3"])
def test_upper_bound_is_equation_2(basis):
    decoder = random_decoder([3, 12, 40], final="linear")
    matrix = dct_matrix(40) if basis == "dct" else dct_matrix(40).T
    assert gcs_ray.coherence(decoder, basis) == pytest.approx(by_scipy(decoder.weights[-1], matrix))


def test_complex_basis_matches_brute_force():
    weight, dft = normal(0, 16, 2), scipy.linalg.dft(16, "sqrtn")
    found = diagnostics.layer_coherence(weight, as_basis("dft", (16,)))
    assert found == pytest.approx(on_circle(*weight.T.numpy(), dft), rel=1e-7)


def test_complex_basis_does_not_take_the_row_norm():
    """A real wave splits its energy between two conjugate rows, though one row's norm on these two is 1."""
    dft = scipy.linalg.dft(16, "sqrtn")
    waves = torch.from_numpy(np.stack([dft[3].real, dft[3].imag], 1))
    assert by_scipy(waves, dft) == pytest.approx(1)
    assert diagnostics.layer_coherence(waves, as_basis("dft", (16,))) == pytest.approx(math.sqrt(1 / 2))


def test_complex_decoder_matches_brute_force():
    class Complex(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.complex(normal(1, 16, 2), normal(2, 16, 2)))

        def forward(self, z):
            return z.to(self.weight.dtype) @ self.weight.T

    module = Complex()
    found = diagnostics.coherence_bracket(gcs_ray.prepare(module, [2]), "dft", pairs=2)
    expected = on_circle(*module.weight.detach().T.numpy(), scipy.linalg.dft(16, "sqrtn"))
    assert found.lower == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_rank_deficient_layer_invents_no_directions(dtype):
    factor = normal(0, 60, 7)
    decoder = MLP([normal(1, 30, 3).to(dtype), (factor @ normal(2, 7, 30)).to(dtype)])
    layer = diagnostics.coherence_bracket(decoder, "dct", pairs=2).last_layer
    assert (layer.rank, layer.floor) == (7, math.sqrt(7 / 60))
    assert layer.value == pytest.approx(by_scipy(factor, dct_matrix(60)), rel=1e-5)


def test_floors_are_reached():
    flat = torch.from_numpy(scipy.linalg.hadamard(32)[:, :6] * 1.0)
    assert diagnostics.layer_coherence(flat, as_basis("pixel", (32,))) == pytest.approx(math.sqrt(6 / 32))
    # Each row of this basis sees one coordinate in its real part and the next in its imaginary part.
    mixer = torch.kron(torch.eye(16), torch.tensor([[1, 1j], [1j, 1]])).to(torch.complex128) / math.sqrt(2)
    plane = torch.eye(2, dtype=torch.float64).repeat(16, 1)
    found = diagnostics.layer_coherence(plane, as_basis(mixer, (32,)))
    assert found == pytest.approx(diagnostics.coherence_floor(2, 32, is_complex=True))
    assert found < math.sqrt(2 / 32), "Proposition III.1 does not hold for a complex basis"


@pytest.mark.parametrize("basis", ["dct", "dft", "hadamard"])
@pytest.mark.parametrize("bias", [False, True])
def test_bracket_is_ordered(basis, bias):
    decoder = random_decoder([3, 20, 24, 64], final="linear", bias=bias)
    found = diagnostics.coherence_bracket(decoder, basis, pairs=20)
    assert found.floor == diagnostics.coherence_floor(6 + bias, 64, basis == "dft")
    assert found.floor < found.lower < found.upper <= 1
    assert found.last_layer.floor < found.upper == gcs_ray.coherence(decoder, basis)


def test_bracket_closes_when_two_regions_span_the_last_layer():
    decoder = MLP([torch.cat([torch.eye(2), -torch.eye(2)]).double(), normal(0, 30, 4)])
    found = diagnostics.coherence_bracket(decoder, pairs=40)
    assert found.lower == pytest.approx(found.upper)


def test_non_linear_end_has_an_estimate_and_no_upper_bound():
    found = diagnostics.coherence_bracket(random_decoder([3, 8, 64], final="sigmoid"), pairs=10)
    assert found.upper is None
    assert found.floor < found.lower < 1


def test_local_coherences_of_a_plane_are_its_row_norms():
    weight = normal(0, 24, 2)
    expected = np.linalg.norm(dct_matrix(24) @ scipy.linalg.orth(weight.numpy()), axis=1)
    found = diagnostics.local_coherences(MLP([weight]))
    assert (found <= expected + 1e-12).all()
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_measurement_norm_matches_scipy():
    images = normal(0, 5, 4, 6)
    expected = np.abs(scipy.fft.dctn(images.numpy(), norm="ortho", axes=(1, 2))).max((1, 2))
    np.testing.assert_allclose(diagnostics.measurement_norm(images.flatten(1), "dct-2d", (4, 6)), expected)
    assert diagnostics.measurement_norm(np.ones(16, dtype=int), "dft") == pytest.approx(4)
    with pytest.raises(InputError, match=r"shape \(\.\.\., 24\)"):
        diagnostics.measurement_norm(images, "dct-2d", (4, 6))


def test_typical_coherence_follows_theorem_iii_2():
    points = diagnostics.typical_coherence_curves(random_decoder([4, 30, 50]), [100, 1600], trials=2)

    def mean(quantity, n):
        return np.mean([point.value for point in points if point.quantity.startswith(quantity) and point.x == n])

    for n in (100, 1600):
        assert mean("floor", n) < mean("lower", n) < mean("upper", n) < mean("Theorem", n)
    # Between the rate 1 / sqrt(n) and the rate sqrt(log(n) / n).
    assert 4 * math.sqrt(math.log(100) / math.log(1600)) < mean("Theorem", 100) / mean("Theorem", 1600) < 4
    assert mean("lower", 1600) < mean("lower", 100) / 2


def test_adapted_pattern_draws_in_proportion_to_squared_local_coherence():
    weight = normal(0, 12, 2) * torch.arange(12)[:, None]
    m = 20_000
    pattern = diagnostics.adapted_pattern(MLP([weight], signal_shape=(3, 4)), m, "pixel")
    leverage = np.square(scipy.linalg.orth(weight.numpy())).sum(1) / 2
    np.testing.assert_allclose(pattern.probabilities, leverage.reshape(3, 4), atol=1e-4)
    counts = np.bincount(pattern.rows, minlength=12)
    assert (np.abs(counts - m * leverage) <= 4 * np.sqrt(m * leverage) + 1e-9).all()
    np.testing.assert_array_equal(pattern.mask.ravel(), counts > 0)
    np.testing.assert_allclose(pattern.weights**-2, 12 * pattern.probabilities.ravel()[pattern.rows])


def test_shipped_networks_have_the_coherences_of_the_paper():
    assert gcs_ray.coherence(gcs_ray.pretrained("mnist-low-coherence"), "dct3") <= 0.83
    assert gcs_ray.coherence(gcs_ray.pretrained("mnist-high-coherence"), "dct3") >= 0.95
    assert gcs_ray.coherence(gcs_ray.pretrained("mnist-sigmoid"), "dct3") >= 0.95


def test_brackets_tell_the_shipped_networks_apart():
    low, high = (
        diagnostics.coherence_bracket(gcs_ray.pretrained(f"mnist-{level}-coherence"), "dct3", pairs=20)
        for level in ("low", "high")
    )
    assert low.lower < low.upper < high.lower < high.upper
