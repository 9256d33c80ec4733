"""Which images a sweep scores, and on what scale."""

import numpy as np
import pytest
import torch
from torch import nn

import gcs_analysis
from gcs_ray import InputError
from gcs_ray.data.arrays import read_array
from gcs_ray.shipped import MNIST_TEST_IMAGES, pretrained_path
from gcs_ray.sweep.spec.plan import make_plan
from gcs_ray.sweep.spec.reading import parse_spec

SHIPPED = {"kind": "pretrained", "id": "mnist-sigmoid"}
DIGITS = read_array(MNIST_TEST_IMAGES)[:7]


def seen(decoder, problem, z):
    noise = problem.target - problem.operator.forward(decoder(0 * z))
    return {"z": z, "row": problem.operator.outer.rows.sum(1), "start": z[:, 0], "noise": noise[:, 0]}


def test_a_trial_has_the_same_image_everywhere_and_all_are_used_before_any_repeats(trials):
    measurements = [{"kind": "gaussian"}, {"kind": "inpaint", "mask": np.arange(784) % 2 == 0}]
    signals = [{"kind": "dataset", "data": DIGITS, "representation": False}]
    rows = trials(networks=[SHIPPED], measurements=measurements, signals=signals, trials=14, pictures=14)
    items = rows.pivot(index="trial", columns="m", values="item")
    assert items.shape == (14, 3) and (items.nunique(axis=1) == 1).all()
    assert sorted(items[6][:7]) == sorted(items[6][7:]) == list(range(7)) != items[6][:7].tolist()
    np.testing.assert_allclose(np.stack(rows.x_true), 1 - DIGITS[rows["item"]].reshape(-1, 784) / 255, atol=1e-7)


def test_cells_that_differ_in_index_have_their_own_masks_noise_and_starts(trials):
    rows = trials(
        networks=[SHIPPED],
        measurements=[{"kind": "inpaint", "noise": 1}],
        signals=[{"kind": "dataset", "data": DIGITS[[0, 0, 0]], "index": [0, 1, 2], "representation": False}],
        solvers=[{"kind": "custom", "function": seen}],
        m=100,
    )
    assert rows[["stats_row", "stats_start", "stats_noise"]].nunique().tolist() == [9, 9, 9]


def test_psnr_does_not_depend_on_the_scale_of_the_data(trials):
    images, found = np.random.default_rng(0).random((3, 40)), []
    for scale in (1, 1e-4):
        signals = [{"kind": "dataset", "data": scale * images}]
        found.append(trials(networks=[{"kind": "random", "widths": [3, 40], "final": "linear"}], signals=signals).psnr)
    np.testing.assert_allclose(*found, rtol=1e-6)


def same_layers():
    layers = [nn.Linear(*sizes, bias=False) for sizes in ((20, 500), (500, 500), (500, 784))]
    return nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2], nn.Sigmoid())


def test_our_weights_in_a_users_module_are_still_tested_on_inverted_digits(trials):
    module = {"kind": "module", "factory": same_layers, "weights": pretrained_path("mnist-sigmoid")}
    rows = trials(networks=[SHIPPED, module], signals=[{"kind": "dataset"}], m=100)
    np.testing.assert_allclose(*rows.psnr.to_numpy().reshape(2, -1))


@pytest.mark.parametrize(
    ("network", "signal", "message"),
    [
        (SHIPPED, {"kind": "dataset", "data": DIGITS * 1.0}, "span 0 to 255"),
        (SHIPPED, {"kind": "encoded", "data": DIGITS * 1.0}, "span 0 to 255"),
        ({"kind": "module", "factory": same_layers}, {"kind": "dataset", "data": DIGITS * 1.0}, "span 0 to 255"),
        ({"kind": "module", "factory": same_layers}, {"kind": "dataset"}, "give data"),
    ],
)
def test_images_that_the_network_was_not_made_for_are_refused(network, signal, message, tmp_path):
    spec = {"m": 9, "networks": [network], "measurements": [{"kind": "gaussian"}], "signals": [signal]}
    with pytest.raises(InputError, match=message):
        make_plan(parse_spec(spec, tmp_path))


def test_a_batch_norm_that_never_saw_data_is_refused(tmp_path):
    module = nn.Sequential(nn.Linear(3, 9), nn.BatchNorm1d(9))
    torch.save(module.state_dict(), tmp_path / "g.pt")
    spec = {"m": 9, "networks": [{"kind": "module", "module": module, "weights": "g.pt"}]}
    with pytest.raises(InputError, match="never had its running statistics"):
        make_plan(parse_spec(spec | {"measurements": [{"kind": "gaussian"}]}, tmp_path))


def test_the_solver_is_not_blamed_for_what_the_network_cannot_draw(sweep):
    low_frequencies = np.hypot(*np.meshgrid(*[np.fft.fftfreq(28)] * 2)) < 0.2
    np.save(sweep.folder / "mask.npy", low_frequencies)
    measurements = [
        {"kind": "subsampled", "basis": "dft-2d"},
        {"kind": "subsampled", "basis": "dft-2d", "mask": "mask.npy", "name": "low"},
    ]
    solvers = [{"kind": "lm", "restarts": 12, "agree": 0}, {"kind": "adam", "max_iterations": 2}]
    signals = [{"kind": "dataset"}]
    sweep.write(networks=[SHIPPED], measurements=measurements, signals=signals, solvers=solvers, m=200, trials=8).run()
    stalled = gcs_analysis.diagnose(gcs_analysis.load(sweep.out)).groupby("solver", observed=True).stalled.sum()
    assert stalled["lm"] == 0 and stalled["adam"] >= 14
