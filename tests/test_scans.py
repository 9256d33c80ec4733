"""Complex images on every route of `recover`, real priors on scans, and scores against a reference."""

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from skimage import metrics

import gcs_ray
from gcs_ray import InputError, load_prior, recover
from gcs_ray.cli import main

V, U = np.mgrid[-1:1:24j, -1:1:24j]
RNG = np.random.default_rng(0)
PHASE = np.exp(1j * (2 + 0.8 * U - 0.5 * V**2))
LINES = (np.arange(24) % 3 == 0) | (abs(np.arange(24) - 12) < 4)
MRI = gcs_ray.operators.mri(LINES, 2, centred=True, shape=(24, 24))
BUMPS = np.stack([np.exp(-((U - u) ** 2 + (V - v) ** 2) * 12) for u, v in RNG.uniform(-0.6, 0.6, (6, 2))])


def pictures(weights):
    """Smooth images whose brightest pixel is 1."""
    images = np.tensordot(weights, BUMPS, 1)
    return images / images.max((1, 2), keepdims=True)


IMAGES = pictures(RNG.uniform(0.2, 1, (2, 6)))


def measured(x):
    return MRI.forward(torch.tensor(x).flatten(1)).numpy()


def error(x, truth):
    return np.linalg.norm(x.reshape(truth.shape) - truth) / np.linalg.norm(truth)


class Bumps(torch.nn.Module):
    """Sums of the bumps, from `black` to `white`."""

    def __init__(self, black, white):
        super().__init__()
        self.black, self.white = black, white
        self.register_buffer("bumps", torch.tensor(BUMPS))

    def forward(self, z):
        return self.black + (self.white - self.black) * torch.tensordot(z.sigmoid() * 1.5, self.bumps, 1).clamp(max=1)


@pytest.mark.parametrize("units", [1e-5, 1.0, 3e4])
@pytest.mark.parametrize("kind", ["decoder", "signed decoder", "mixture", "inverted mixture"])
def test_a_prior_for_real_images_recovers_a_scan(kind, units):
    if "decoder" in kind:
        prior = gcs_ray.prepare(Bumps(-1 if "signed" in kind else 0, 1), [6])
    else:
        data = pictures(np.random.default_rng(1).uniform(0.2, 1, (200, 6)))
        prior = load_prior("mixture", data=data, invert="inverted" in kind)
    x = units * IMAGES * PHASE
    result = recover(prior, MRI, measured(x), **{"steps": 12} if "mixture" in kind else {"restarts": 0})
    assert result.is_usable.all() and error(result.x, x) < 0.06
    assert result.residual == pytest.approx(
        [error(*pair) for pair in zip(measured(result.x), measured(x), strict=True)]
    )


def test_real_images_on_the_priors_scale_are_fitted_as_they_stand():
    decoder = gcs_ray.prepare(Bumps(0, 1), [6])
    x = decoder(torch.full((1, 6), -0.5).double()).numpy()
    found = recover(decoder, MRI, measured(x)).x
    assert found.dtype == float and error(found, x) < 1e-6
    with pytest.raises(InputError, match="off the network's scale"):
        recover(decoder, MRI, measured(1e-4 * x), complex=False)


def test_k_space_in_a_scanners_units_under_a_denoiser_for_the_unit_range(launch, tmp_path):
    x = 1e-4 * IMAGES * PHASE
    kspace = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(x, (1, 2)), norm="ortho"), (1, 2)) * LINES
    data = pictures(np.random.default_rng(1).uniform(0.2, 1, (200, 6)))
    np.savez(tmp_path / "in.npz", k=kspace, data=data, crop=abs(x[:, 4:20, 4:20]))
    words = "recover mixture:in.npz:data in.npz:k --coils 1 --axes nhw --set steps=12 --reference in.npz:crop"
    assert "signal 1: finished" in launch(*words.split(), "--out", "x.npz")
    saved = np.load(tmp_path / "x.npz")
    assert error(saved["x"], x) < 0.06 and saved["psnr"].min() > 30
    real = gcs_ray.recover_kspace(kspace[0], 1, complex=False, reference=x[0])
    assert real.x.dtype == float and "phase" in real.cause and real.rre > 0.5


def test_a_network_for_the_middle_serves_k_space_with_an_oversampled_readout(tmp_path):
    x = np.pad(1e-4 * IMAGES * PHASE, [(0, 0), (12, 13), (0, 0)])
    x[:, 2:8] = 5e-5
    kspace = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(x, (1, 2)), norm="ortho"), (1, 2)) * LINES
    np.savez(tmp_path / "in.npz", k=kspace, data=pictures(np.random.default_rng(1).uniform(0.2, 1, (200, 6))))
    words = f"recover mixture:{tmp_path}/in.npz:data {tmp_path}/in.npz:k --coils 1 --axes nhw --set steps=12"
    done = CliRunner().invoke(main, [*words.split(), "--out", tmp_path / "x.npz"])
    assert "the middle 24 x 24 of the 49 x 24 pixels" in done.output
    assert error(np.load(tmp_path / "x.npz")["x"], x[:, 12:36]) < 0.06


def test_more_vectors_than_are_held_at_once_are_measured_as_each_is_alone():
    vectors = torch.tensor(np.random.default_rng(2).normal(size=(2, 4000, 24 * 24)))
    torch.testing.assert_close(MRI.forward(vectors).flatten(0, 1), MRI.forward(vectors.flatten(0, 1)))


def test_nothing_is_invented_where_no_coil_sees():
    inside = U**2 + V**2 < 0.3
    prior = load_prior("mixture", means=np.full((1, 24, 24), 0.5), covariances=np.array([0.04]))
    x = 1e-4 * (0.5 + 0.2 * np.random.default_rng(1).standard_normal((24, 24))).clip(0, 1) * inside * np.exp(2j)
    operator = gcs_ray.operators.mri(np.ones(24, bool), inside[None].astype(complex), centred=False)
    result = recover(prior, operator, np.fft.fft2(x, norm="ortho").ravel(), "ddnm", steps=10)
    assert result.is_usable and error(result.x, x) < 0.01 and result.estimated_error < 0.2


def test_a_history_of_a_scan_is_in_its_units(trials):
    class Scan(gcs_ray.Signal):
        def draw(self, prior, keys):
            return gcs_ray.Truth(torch.tensor(1e-4 * IMAGES[0] * PHASE).flatten().expand(len(keys), -1), prior.shape)

    class Coils(gcs_ray.LinearMeasurement):
        def operator(self, info):
            return MRI

    spec = {"signals": [{"kind": Scan, "version": 1}], "measurements": [{"kind": Coils, "version": 1}], "m": None}
    rows = trials(networks=[{"kind": "module", "module": Bumps(0, 1), "latent_shape": [6]}], history=True, **spec)
    assert rows.rre.max() < 0.06 and set(rows.status) <= {"converged", "stalled"}
    assert [history[-1]["rre"] for history in rows.history] == pytest.approx(rows.rre.tolist())


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        result = CliRunner().invoke(main, ["recover", *words, "--out", "x.npz", "--overwrite"])
        assert result.exit_code == 0, (result.output, result.exception)
        return result.output, np.load("x.npz")

    return run


@pytest.mark.parametrize("network", ["none", "mixture:data.npy"])
@pytest.mark.parametrize("route", ["matrix", "basis", "real basis", "operator"])
def test_every_route_gives_a_complex_image(command, tmp_path, route, network):
    x, matrix = IMAGES[0] * PHASE, np.random.default_rng(1).standard_normal((500, 576)) / 500**0.5
    mask = np.broadcast_to(np.fft.ifftshift(LINES), (24, 24))
    (tmp_path / "op.py").write_text("def forward(x):\n    return x + 0.3 * x.roll(1, 1)\n")
    b, words = {
        "matrix": (matrix @ x.ravel(), "--matrix in.npz:A"),
        "basis": (np.fft.fft2(x, norm="ortho")[mask], "--basis dft-2d --mask in.npz:mask"),
        "real basis": (x, "--basis pixel"),
        "operator": (x + 0.3 * np.roll(x, 1, 0), "--operator op.py:forward"),
    }[route]
    np.savez("in.npz", b=b, A=matrix, mask=mask, x=x)
    np.save("data.npy", pictures(np.random.default_rng(1).uniform(0.2, 1, (200, 6))))
    options = ["--shape", "24,24"] if network == "none" else ["--solver", "exact", "--noise", "0.1"]
    output, saved = command(network, "in.npz:b", *words.split(), "--complex", "--reference", "in.npz:x", *options)
    assert saved["rre"].item() == pytest.approx(error(saved["x"], x)) and saved["rre"] < error(x.real, x) / 5
    assert f"rre {saved['rre'].item():.2g}, psnr {saved['psnr'].item():.3g}, ssim" in output


def test_an_operator_for_real_signals_is_extended_to_complex_ones():
    x, operator = (IMAGES * PHASE).reshape(2, -1), gcs_ray.subsampled("dct-2d", (24, 24), np.arange(576))
    b = operator.forward(torch.tensor(x.real)) + 1j * operator.forward(torch.tensor(x.imag))
    assert error(recover(None, operator, b, "adjoint", complex=True).x.numpy(), x) < 1e-12
    with pytest.raises(InputError, match="for complex signals give complex=True"):
        recover(None, operator, b)


def test_scores_are_those_of_scikit_image_on_the_centre_of_the_magnitude():
    x = IMAGES * PHASE
    reference = abs(x[:, 4:20, 6:18] + 0.05 * np.random.default_rng(1).standard_normal((2, 16, 12))) * [[[1]], [[0.9]]]
    result = recover(None, None, x, "adjoint", shape=(24, 24), complex=True, reference=reference)
    for index, (truth, found) in enumerate(zip(reference, IMAGES[:, 4:20, 6:18], strict=True)):
        peak = {"data_range": reference.max()}
        assert result.rre[index] == pytest.approx(metrics.normalized_root_mse(truth, found))
        assert result.psnr[index] == pytest.approx(metrics.peak_signal_noise_ratio(truth, found, **peak))
        assert result.ssim[index] == pytest.approx(metrics.structural_similarity(truth, found, **peak))


@pytest.mark.parametrize("shape", [(6, 4), (2, 4, 6), (25,)])
def test_a_reference_of_another_shape_is_refused(shape):
    def result(reference):
        return recover(None, None, np.arange(24.0).reshape(4, 6), "adjoint", shape=(4, 6), reference=reference)

    assert result(np.arange(24)).rre == 0 and result(torch.arange(24).view(4, 6)).ssim is None
    with pytest.raises(InputError, match="the reference has shape"):
        result(np.ones(shape))
