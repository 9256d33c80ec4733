"""The laws against independent numbers, and on figures."""

import numpy as np
import pytest
from matplotlib.contour import ContourSet
from scipy import integrate, stats

from gcs_analysis import Figure, draw, load
from gcs_analysis.theory import channels
from gcs_analysis.theory.laws import donoho_tanner
from gcs_analysis.theory.state_evolution import ReluNetwork, predict
from gcs_ray.runtime.errors import InputError

RANDOM = {"network_kind": "random", "network_final": "relu", "network_bias": False}
GAUSSIAN = {"measurement_kind": "gaussian", "measurement_complex": False}


def random_cell(sweep, m, widths=(80, 320, 640), noise=0.0, rre=(0.5,), **config):
    config = RANDOM | GAUSSIAN | {"network_widths": list(widths)} | config
    sweep.cell(m, list(rre), k=widths[0], n=widths[-1], noise=noise, config=config, mse=1.0)


@pytest.mark.parametrize(
    ("network", "linear", "magnitudes"),
    [
        (ReluNetwork((100, 400)), 1.004, 1.09),
        (ReluNetwork((80, 320, 640)), 1.012, 1.10),
        (ReluNetwork((32, 200, 420, 420, 900), ends_with_relu=False), 1.035, 1.17),
        # So wide a linear layer keeps all lengths. This is phase retrieval of a Gaussian vector (Barbier et al.).
        (ReluNetwork((100, 10**7), ends_with_relu=False), 1, 1.13),
    ],
)
def test_where_recovery_begins(network, linear, magnitudes):
    ratios = [predict(network, magnitude=one).least_m(1e-10) / network.widths[0] for one in (False, True)]
    assert ratios[0] == pytest.approx(linear, abs=1e-3) and ratios[1] == pytest.approx(magnitudes, abs=6e-3)


def test_errors_on_the_way_there():
    network = ReluNetwork((80, 320, 640))
    assert [predict(network).error(m) for m in (20, 40, 64, 82)] == pytest.approx([0.405, 0.283, 0.126, 0], abs=1e-3)
    noisy = predict(network, noise=0.1)
    assert noisy.error(160) == pytest.approx(0.0102, abs=1e-4) and noisy.least_m(noisy.error(160)) == pytest.approx(160)


@pytest.mark.parametrize(("share", "published"), [(0.1, 0.3355), (0.3, 0.8169), (0.5, 1.2144)])
def test_a_sparse_signal_through_a_relu_needs_the_measurements_that_tramp_finds(share, published):
    precisions, y = np.logspace(0, 3, 60)[:, None], np.linspace(-9, 9, 4001)
    on, off = (w * stats.norm.pdf(y, scale=np.sqrt(v + 1 / precisions)) for w, v in ((share, 1), (1 - share, 0)))
    errors = share - integrate.trapezoid((on * y * precisions / (1 + precisions)) ** 2 / (on + off), y)
    needed = precisions[:, 0] * errors / channels.relu_information(errors / share, np.array(1e12))
    assert needed.max() == pytest.approx(published, rel=5e-3)


@pytest.mark.parametrize(("unknown", "precision"), [(0.7, 0.5), (0.1, 20.0)])
@pytest.mark.parametrize("channel", ["relu", "real", "complex"])
def test_channels_agree_with_sampling(channel, unknown, precision):
    rng, count = np.random.default_rng(0), 6000

    def normal(*shape):
        return rng.normal(size=(*shape, 2)) @ ([0.5**0.5, 0.5**0.5 * 1j] if channel == "complex" else [1, 0])

    function = (lambda u: u.clip(min=0)) if channel == "relu" else np.abs
    w, shift = normal(count, 1) * (1 / unknown - 1) ** 0.5, normal(count, 1)
    # With the true u among the candidates, the weighted mean is an exact posterior mean, given a little more.
    shifts = np.hstack([shift, normal(count, 300)])
    looks = function(w + shift) + rng.normal(size=(count, 1)) / precision**0.5
    weights = np.exp(-precision * (function(w + shifts) - looks) ** 2 / 2)
    weights /= weights.sum(1, keepdims=True)
    arguments = np.array(unknown), np.array(precision)
    sampled = abs((weights * shifts).sum(1)) ** 2
    if channel == "relu":
        errors = ((weights * function(w + shifts)).sum(1) - function(w + shift)[:, 0]) ** 2
        assert abs(channels.relu_error(*arguments) - errors.mean()) < 4 * stats.sem(errors)
        information = channels.relu_information(*arguments)
    else:
        information = channels.magnitude_information(*arguments, channel == "complex")
    assert abs(information - sampled.mean()) < 4 * stats.sem(sampled) + 1 / 300


@pytest.mark.parametrize("is_complex", [False, True])
def test_a_linear_network_has_the_error_of_ridge_regression(sweep, is_complex):
    rng, k, n, m, noise = np.random.default_rng(0), 200, 400, 120, 2.0
    weights = rng.normal(size=(n, k)) / n**0.5
    rows = m * (1 + is_complex)  # A complex row is two real ones, which share its variance and its noise.
    seen = rng.normal(size=(rows, n)) / rows**0.5 @ weights
    covariance = np.linalg.inv(np.eye(k) + seen.T @ seen * rows / noise**2)
    random_cell(sweep, m, (k, n), noise, network_final="linear", measurement_complex=is_complex)
    numbers = draw(load(sweep.write()), Figure(y="mse", law="state_evolution")).numbers
    assert numbers.law[0] == pytest.approx(np.trace(weights @ covariance @ weights.T) / n, rel=0.03)


def test_the_line_of_donoho_and_tanner():
    found = [donoho_tanner(share) for share in (0.05, 0.1, 0.2, 0.5, 1)]
    assert found == pytest.approx([0.204, 0.329, 0.511, 0.831, 1], abs=1e-3)


def test_curves_show_the_error_and_where_it_vanishes(sweep):
    for m in (20, 64, 100):
        random_cell(sweep, m)
    drawing = draw(load(sweep.write()), Figure(law="state_evolution"))
    assert list(drawing.numbers.law**2) == pytest.approx([0.405, 0.126, 0], abs=1e-3)
    upright = [line.get_xdata()[0] for line in drawing.canvas.axes[0].lines if list(line.get_ydata()) == [0, 1]]
    assert upright == pytest.approx([80 * 1.012], abs=0.1)


def test_a_portrait_has_its_boundary_where_the_error_meets_the_threshold(sweep):
    for m in (40, 120, 400):
        for snr_db in (20, 30):
            random_cell(sweep, m, noise=None, measurement_snr_db=snr_db)
    figure = Figure(kind="phase", x="measurement_snr_db", y="m", law="state_evolution", threshold=0.0102**0.5)
    drawing = draw(load(sweep.write()), figure)
    (line, _) = (one for one in drawing.canvas.axes[0].collections if isinstance(one, ContourSet))
    points = line.get_paths()[0].vertices
    assert points[points[:, 0].argmin()] == pytest.approx([20, 160], abs=0.5)
    beyond = draw(load(sweep.path), figure.model_copy(update={"threshold": 1e-5}))
    assert "The boundary that theory predicts lies outside these cells." in beyond.notes


def test_a_portrait_over_labels_has_a_dash_in_each_column(sweep):
    for m in (60, 100):
        for kind in ("gaussian", "phase"):
            random_cell(sweep, m, measurement_kind=kind)
    figure = Figure(kind="phase", x="measurement_kind", y="m", law="state_evolution")
    dashes = draw(load(sweep.write()), figure).canvas.axes[0].collections[1::2]
    assert [dash.get_segments()[0][0, 1] / 80 for dash in dashes] == pytest.approx([1.012, 1.10], abs=2e-3)


@pytest.mark.parametrize(
    ("config", "options", "complaint"),
    [
        ({"network_kind": "pretrained"}, {}, "network of the kind random, not pretrained"),
        ({"network_final": "sigmoid"}, {}, "sigmoid"),
        ({"signal_kind": "dataset"}, {}, "signal of the kind latent"),
        ({"measurement_kind": "subsampled"}, {}, "gaussian or phase, not subsampled"),
        ({"measurement_outliers": 0.1}, {}, "with outliers"),
        ({}, {"y": "success", "on": "latent_rre"}, "not on latent_rre"),
        ({}, {"law": "donoho_tanner"}, "signal of the kind sparse"),
        ({"signal_kind": "sparse", "measurement_snr_db": 20}, {"law": "donoho_tanner"}, "under noise"),
        ({}, {"law": lambda kk: 1}, "takes 'kk', which is no column. Did you mean 'k'"),
        ({}, {"law": lambda m, k: 1 / (m - k)}, r"lambda\(m=80, k=80\) did not give a number. ZeroDivisionError"),
    ],
)
def test_a_law_is_refused_where_it_does_not_apply(sweep, config, options, complaint):
    random_cell(sweep, 80, **config)
    with pytest.raises(InputError, match=complaint):
        draw(load(sweep.write()), Figure(**{"law": "state_evolution"} | options))


@pytest.mark.parametrize(
    "options",
    [
        {"law": "state_evolution", "y": "psnr"},
        {"law": "noise", "kind": "phase"},
        {"law": "state_evolution", "kind": "images"},
        {"law": "state-evolution"},
    ],
)
def test_a_law_must_suit_its_figure(options):
    with pytest.raises(ValueError, match="law"):
        Figure(**options)


def test_a_users_law_gets_options_as_the_spec_gave_them(sweep):
    def bound(m, network_widths, network_bias, measurement_snr_db, factor=2):
        assert network_bias is False
        return None if measurement_snr_db is None else factor * network_widths[1] / m

    random_cell(sweep, 20)
    random_cell(sweep, 40, measurement_snr_db=20)
    drawing = draw(load(sweep.write()), Figure(x="m", law=bound, labels={"bound": "Theorem 1"}))
    assert drawing.numbers.set_index("m").law.dropna().to_dict() == {40: 16}
    assert "Theorem 1" in [text.get_text() for text in drawing.canvas.legends[0].get_texts()]


def test_the_length_of_sparse_signals_is_one_axis(sweep):
    for n in (50, 100):
        config = GAUSSIAN | {"network_kind": "none", "signal_kind": "sparse", "signal_n": n, "signal_nonzeros": 10}
        sweep.cell(30, [0.5], network="none", k=0, n=n, config=config)
    numbers = draw(load(sweep.write()), Figure(x="m", law="donoho_tanner")).numbers
    assert list(numbers.columns[:2]) == ["signal_n", "m"] and list(numbers.law) == [1, 0]
