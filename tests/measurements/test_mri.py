"""MRI against SigPy, and its patterns against what their names promise."""

from pathlib import Path

import numpy as np
import pytest
import scipy.spatial
import sigpy.mri
import torch

from gcs_ray import InputError, Keys, operators
from gcs_ray.measurements.mri import MriMeasurement
from gcs_ray.operators.coils import simulated_maps
from gcs_ray.options.parse import parse
from gcs_ray.priors.absent import AbsentNetwork
from gcs_ray.signals.phantom import phantoms, training_phantoms
from gcs_ray.solvers.latent import choice
from gcs_ray.sweep.spec.plan import make_plan
from gcs_ray.sweep.spec.reading import parse_spec

RNG = np.random.default_rng(0)
PATTERNS = ["random-lines", "equispaced-lines", "variable-density", "poisson", "radial"]


def problem(shape=(32, 40), trials=3, **options):
    prior, keys = AbsentNetwork(shape=shape).build(Keys.of(0)), Keys.of(0, 0, range(trials))
    measurement = parse(MriMeasurement, {"kind": "mri", **options})
    x = phantoms(shape, keys).flatten(1)
    return measurement.measure(prior, x, measurement.fixed_m(prior.info), keys), x


def masks(shape=(32, 40), **options):
    """With frequency zero in the middle."""
    density = problem(shape, **options)[0].operator.outer.density()
    return np.fft.fftshift(density.reshape(-1, *shape).numpy(), (1, 2))


@pytest.mark.parametrize("shape", [(8, 10), (9, 7)])
@pytest.mark.parametrize("takes", ["points", "columns", "rows", "all"])
def test_the_operator_is_sigpys(shape, takes):
    sides = {"points": shape, "columns": (1, shape[1]), "rows": (shape[0], 1), "all": (1, 1)}[takes]
    mask = np.broadcast_to(np.random.default_rng(3).random(sides) < 0.5, shape)
    maps, x = sigpy.mri.birdcage_maps((3, *shape)), RNG.normal(size=shape) + 1j * RNG.normal(size=shape)
    ours, theirs = operators.mri(mask, maps, centred=True), sigpy.mri.linop.Sense(maps, weights=mask.astype(float))
    flat = torch.tensor(x.reshape(1, -1))
    np.testing.assert_allclose(ours.forward(flat).abs()[0], abs(theirs(x))[:, mask].ravel(), atol=1e-12)
    for normal in (ours.gram()(flat), ours.adjoint(ours.forward(flat))):
        np.testing.assert_allclose(normal[0], theirs.H(theirs(x)).ravel(), atol=1e-12)
    assert operators.dot_test(ours) < 1e-12 and float(ours.squared_norm_bound()) == pytest.approx(1)


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("shape", [(32, 40), (31, 45)])
def test_a_pattern_has_its_acceleration_and_centre(pattern, shape):
    for acceleration in (1, 2.5, 8):
        found = masks(shape, sampling=pattern, acceleration=acceleration, centre=0.1)
        step = shape[0] if "lines" in pattern else 1
        assert set(np.unique(found)) <= {0, 1}
        assert (abs(found.sum((1, 2)) - found[0].size / acceleration) <= step / 2).all()
        assert found[:, shape[0] // 2 - 1 : shape[0] // 2 + 2, shape[1] // 2 - 2 : shape[1] // 2 + 2].all()
        assert "lines" not in pattern or (found == found[:, :1]).all()
    assert (found[0] != found[1:]).any()
    assert len(masks(shape, sampling=pattern, acceleration=4, redraw=False)) == 1


def test_the_default_centre_is_fastmris():
    for acceleration, lines in ((4, 26), (8, 13)):
        assert masks((2, 320), trials=40, acceleration=acceleration)[:, 0].all(0).sum() == lines


def test_equispaced_lines_are():
    for mask in masks(sampling="equispaced-lines", acceleration=4, centre=0):
        assert set(np.diff(np.flatnonzero(mask[0]))) == {4}


def test_density_falls_outwards_and_poisson_points_keep_apart():
    radii, gaps = np.hypot(*np.mgrid[-32:32, -32:32]), {}
    for pattern in PATTERNS[2:]:
        found = masks((64, 64), sampling=pattern, acceleration=8)
        rings = [found[:, (radii >= inner) & (radii < inner + 10)].mean() for inner in (0, 10, 20)]
        assert rings[0] > 1.3 * rings[1] > 1.69 * rings[2] > 0
        points = np.argwhere(found[0] * (radii > 20))
        gaps[pattern] = scipy.spatial.distance.pdist(points).min()
    assert gaps["poisson"] > 2 > gaps["variable-density"]


def test_radial_spokes_pass_through_the_middle():
    (mask, *_) = masks((65, 65), sampling="radial", acceleration=8)
    assert (mask != mask[::-1, ::-1]).sum() <= 2
    assert all(mask[31 + i // 2 : 34 + i // 2, 31 + j // 2 : 34 + j // 2].any() for i, j in np.argwhere(mask) - 32)


@pytest.mark.parametrize("options", [{"sampling": "variable-density", "acceleration": 2}, {"acceleration": 8}])
def test_every_pattern_gets_the_same_noise_on_each_coefficient(options):
    fit, x = problem((64, 64), coils=4, snr_db=20, **options)
    expected = 0.1 * x.norm(dim=1) / (4 * 64 * 64) ** 0.5
    torch.testing.assert_close(fit.sigma, expected)
    torch.testing.assert_close(fit.residual(x).abs().square().mean(1).sqrt(), expected, rtol=0.05, atol=0)


def test_maps_are_read_however_they_were_saved():
    maps = simulated_maps(3, (32, 40))
    np.testing.assert_allclose(np.linalg.norm(maps, axis=0), 1)
    last, pairs = np.moveaxis(maps, 0, -1), np.stack([maps.real, maps.imag])
    expected = problem(acceleration=4, coils=3)[0].target
    for saved in (maps, maps[None], last, last[:, :, None], pairs, np.moveaxis(pairs, 0, -1)):
        torch.testing.assert_close(problem(acceleration=4, coils=saved)[0].target, expected)


def plan(folder=None, shape=(32, 40), m=None, **options):
    spec = {"measurements": [{"kind": "mri", **options}], "signals": [{"kind": "phantom", "shape": list(shape)}]}
    return make_plan(parse_spec(spec | {"solvers": [{"kind": "adjoint"}], "m": m}, folder))


def test_a_file_of_maps_is_known_by_its_content(tmp_path):
    ids = []
    for name, coils in (("a.npy", 3), ("b.npy", 3), ("a.npy", 4)):
        np.save(tmp_path / name, simulated_maps(coils, (32, 40)))
        ids.append(plan(tmp_path, acceleration=4, coils=name).cell_ids)
    assert ids[0] == ids[1] != ids[2]


def test_a_family_of_masks_has_one_label_and_its_accelerations():
    curves = plan(mask=[np.arange(40) % step == 0 for step in (2, 5)], centred=False).curves
    found = [(curve.measurement.label, curve.measurement.options["acceleration"], curve.ms) for curve in curves]
    assert found == [("mri", 2, (640,)), ("mri", 5, (256,))]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"acceleration": 0.5}, "acceleration = 0.5"),
        ({"acceleration": 100}, "leaves nothing"),
        ({"acceleration": 8, "centre": 0.5}, "allows only 160"),
        ({"m": [64, 70]}, "m = 70 is no whole number of lines"),
        ({"m": [2000], "sampling": "radial"}, "more than the n = 1280"),
        ({"acceleration": 4, "mask": np.ones(40)}, "a mask fixes the points"),
        ({"mask": abs(np.arange(40) - 20) < 4}, "centred = true"),
        ({"mask": np.array([0, 1, 5, 20, 39])}, "seem to stand for whole lines"),
        ({"acceleration": 4, "centred": True}, "give centre"),
        ({"acceleration": 4, "weighted": True}, "adapted-lines"),
        ({"acceleration": 4, "sampling": "adapted-lines"}, "needs a network"),
        ({"acceleration": 4, "coils": 0}, "whole number of coils"),
        ({"acceleration": 4, "coils": 10**9}, "the limit is 4"),
        ({"acceleration": 4, "coils": np.ones((3, 40, 32))}, r"shape \[coils, 32, 40\]"),
        ({"acceleration": 4, "coils": np.ones((2, 32, 40))}, "axes = '2hw' for 1 of 32 x 40, complex"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        plan(**options)


def test_a_phantom_is_the_same_at_every_m_and_is_not_trained_on(trials):
    spec = {"networks": None, "solvers": [{"kind": "adjoint"}], "measurements": [{"kind": "mri"}], "pictures": 3}
    rows = trials(**spec, signals=[{"kind": "phantom", "shape": [16, 16]}], m=[32, 256]).sort_values(["m", "trial"])
    first, second = np.stack(rows.x_true).reshape(2, 3, -1)
    assert (
        (first == second).all() and first.min() == 0 and 0.5 < first.max() <= 1 and rows.item.tolist()[:3] == [0, 1, 2]
    )
    assert abs(training_phantoms((16, 16), 3).reshape(3, 1, -1) - first).max(-1).min() > 0.1
    assert rows[rows.m == 256].rre.max() < 1e-14


@pytest.mark.parametrize(("coils", "is_compiled"), [(1, True), (8, False)])
def test_a_table_of_all_the_coils_spectra_is_made_only_if_it_is_small(coils, is_compiled, monkeypatch):
    """At 64 x 64, one of eight coils would take 2 GB. Without it, a trial's batch may affect its rounding."""
    network = {"kind": "random", "widths": [2, 4096], "shape": [64, 64]}
    spec = {"networks": [network], "measurements": [{"kind": "mri", "coils": coils, "acceleration": 4}]}
    (curve,) = make_plan(parse_spec(spec, Path.cwd())).curves
    assert curve.ignores_batch == is_compiled
    prior, keys = curve.network.build(Keys.of(0)), Keys.of(0, 0, range(2))
    fit = curve.measurement.measure(prior, prior.decode(keys.normal(2)), curve.ms[0], keys)
    monkeypatch.setattr(choice.compiled_engine, "CompiledEngine", lambda *_: "compiled")
    assert (choice.engine_for(prior, fit, curve.solver.rule(prior.info)) == "compiled") == is_compiled
