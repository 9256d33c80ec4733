"""Measurements of one's own: sampling schemes, blocks and distortions, against their definitions."""

import numpy as np
import pytest
import scipy.stats
import torch

import gcs_ray
from gcs_ray import InputError, Keys, diagnostics
from gcs_ray.operators import Dense, Domain, dot_test
from gcs_ray.operators.blocks import Blockwise
from gcs_ray.options.parse import parse
from gcs_ray.options.registry import find_kind
from gcs_ray.sweep.spec.plan import make_plan
from gcs_ray.sweep.spec.reading import parse_spec, read_spec
from gcs_ray.sweep.spec.snapshot import snapshot
from gcs_ray.testing import check_kind

FREQUENCIES = np.fft.fftfreq(6)[:, None], np.fft.fftfreq(8)
DENSITY = 1 / (0.1 + np.hypot(*FREQUENCIES))
TWO_COLUMNS = np.tile(np.arange(8) < 2, 6)
FOURIER = {"kind": "subsampled", "basis": "dft-2d"}
NETWORKS = [
    {"name": name, "kind": "random", "widths": [k, 12, 48], "shape": [6, 8]} for name, k in (("a", 2), ("b", 3))
]


def falling(shape, power=1.0):
    return DENSITY.reshape(shape) ** power


def squared_coherences(prior):
    return diagnostics.local_coherences(prior, "dft-2d") ** 2


def gains(b, x, keys, error=0.1):
    return b * (1 + error * keys.normal(b.shape[1]))


def measure(table, m, count=3):
    prior, keys = gcs_ray.prepare(gcs_ray.random_decoder([3, 20, 48]), shape=(6, 8)), Keys.of(0, m, range(count))
    x = prior.decode(keys.normal(3))
    return parse(find_kind("measurement", table["kind"], ""), table).measure(prior, x, m, keys), x


def plan(measurements, folder=None, **changes):
    spec = {"trials": 2, "m": [12], "networks": NETWORKS, "measurements": measurements} | changes
    return make_plan(parse_spec({key: value for key, value in spec.items() if value is not None}, folder))


@pytest.mark.parametrize("mix", [0.0, 0.6])
def test_rows_come_up_as_often_as_the_probabilities_say_and_are_weighted_for_it(mix):
    chances = (1 - mix) * DENSITY.ravel() / DENSITY.sum() + mix / 48
    rows = measure(FOURIER | {"probabilities": 5 * DENSITY, "mix": mix, "sampling": "adapted"}, 20, 500)[
        0
    ].operator.outer
    assert scipy.stats.chisquare(np.bincount(rows.rows.flatten(), minlength=48), 10_000 * chances).pvalue > 1e-3
    np.testing.assert_allclose(rows.scale, (20 * chances[rows.rows]) ** -0.5)


@pytest.mark.parametrize("sampling", ["adapted", "adapted-distinct", "adapted-bernoulli"])
def test_the_adapted_schemes_are_those_of_the_squared_coherences(sampling):
    ours, own = (
        measure(FOURIER | {"sampling": sampling} | more, 12)[0] for more in ({}, {"probabilities": squared_coherences})
    )
    torch.testing.assert_close(ours.target, own.target)


def test_an_array_a_file_and_a_function_give_the_same_distinct_rows(tmp_path):
    np.savez(tmp_path / "p.npz", centred=np.fft.fftshift(DENSITY), flat=DENSITY.ravel())
    forms = [
        {"probabilities": torch.tensor(DENSITY)},
        {"probabilities": f"{tmp_path}/p.npz:flat"},
        {"probabilities": f"{tmp_path}/p.npz:centred", "centred": True},
        {"probabilities": falling},
    ]
    first, *others = (measure(FOURIER | form, 12)[0].operator.outer.rows for form in forms)
    assert (first.diff() > 0).all() and all(torch.equal(first, other) for other in others)


@pytest.mark.parametrize("sampling", ["uniform", "bernoulli", "adapted"])
def test_a_row_without_a_chance_is_never_drawn(sampling):
    rows = measure(FOURIER | {"probabilities": DENSITY * (DENSITY > 3), "sampling": sampling}, 9, 200)[0].operator.outer
    assert set(rows.rows[rows.scale > 0].tolist()) == set(np.flatnonzero(DENSITY > 3))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"probabilities": np.fft.fftshift(DENSITY * (DENSITY > 3)), "centred": True}, DENSITY > 3),
        ({"probabilities": lambda shape: np.eye(*shape), "centre": 0.01, "centred": False}, np.eye(6, 8)),
        ({"probabilities": np.arange(8) == 1, "centre": 0.1}, TWO_COLUMNS),
        (
            {"probabilities": lambda shape: np.arange(*shape) < 2, "sampling": "random-lines"},
            TWO_COLUMNS,
        ),
    ],
)
def test_mri_takes_the_points_or_the_columns_that_have_a_chance_and_its_centre(options, expected):
    table, m = {"kind": "mri"} | options, np.count_nonzero(expected)
    assert plan([table], m=[m]).curves
    assert measure(table, m)[0].operator.outer.rows.tolist() == [np.flatnonzero(expected).tolist()] * 3


def test_mri_draws_and_weights_points_as_subsampled_does():
    rows, points = (measure(table | {"probabilities": DENSITY}, 12)[0] for table in (FOURIER, {"kind": "mri"}))
    torch.testing.assert_close(points.target, rows.target * (12 / 48) ** 0.5)


def test_a_design_gives_every_network_and_baseline_the_rows_of_that_network(trials):
    adapted = FOURIER | {"sampling": "adapted-distinct"}
    shared = {
        "networks": NETWORKS,
        "m": [12],
        "signals": [{"kind": "dataset", "data": DENSITY[None] / 10, "axes": "nhw"}],
    }
    measurements = [adapted | {"name": "own"}, adapted | {"name": "for b", "design": "b"}]
    rows = trials(**shared, measurements=measurements, solvers=[{"kind": "adjoint"}], trials=1)
    errors = rows.set_index(["measurement", "network"]).rre
    assert errors["for b"].to_dict() == {"none": errors["own", "b"]} and errors["own", "a"] != errors["own", "b"]


def test_a_design_is_known_by_its_network_and_not_by_its_label(tmp_path):
    def cells(networks, design):
        return plan([FOURIER | {"sampling": "adapted", "design": design}], networks=networks).cell_ids

    a, b = NETWORKS
    assert cells([a, b], "b") == cells([a, b | {"name": "c"}], "c")
    assert cells([a, b], "b")[0] not in (cells([a, b | {"draw": 1}], "b")[0], cells([a, b], "a")[0])
    both = plan([FOURIER | {"sampling": "adapted", "design": ["a", "b"]}], tmp_path)
    assert make_plan(read_spec(snapshot(both.spec, tmp_path / "job"))).cell_ids == both.cell_ids


def test_a_solver_goes_with_the_measurements_that_it_lists():
    solvers = [{"kind": "lm"}, {"kind": "lasso", "measurements": ["gaussian"]}]
    curves = plan([{"kind": "gaussian"}, {"kind": "phase"}], networks=NETWORKS[:1], solvers=solvers).curves
    pairs = [(curve.measurement.label, curve.solver.label) for curve in curves]
    assert pairs == [("gaussian", "lm"), ("gaussian", "lasso"), ("phase", "lm")]
    with pytest.raises(InputError, match="Did you mean 'gaussian'"):
        plan([{"kind": "gaussian"}], solvers=[{"kind": "lm", "measurements": ["gauss"]}])
    with pytest.raises(InputError, match="no solver lists measurement 'phase'"):
        plan([{"kind": "gaussian"}, {"kind": "phase"}], solvers=solvers[1:])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FOURIER | {"probabilities": np.fft.fftshift(DENSITY)}, "frequency zero in its middle"),
        (FOURIER | {"probabilities": DENSITY.T}, r"shape \[6, 8\], not \[8, 6\]"),
        (FOURIER | {"probabilities": DENSITY - 2}, "at least 0"),
        (FOURIER | {"probabilities": DENSITY > 3}, "12 rows are needed, but only 9"),
        (FOURIER | {"probabilities": DENSITY, "mask": DENSITY > 3}, "a mask fixes the rows"),
        (FOURIER | {"probabilities": DENSITY, "args": {"power": 2}}, "args are for a function"),
        (FOURIER | {"probabilities": falling, "args": {"powr": 2}}, "powr"),
        (FOURIER | {"probabilities": DENSITY, "design": "a"}, "depend on no network"),
        (FOURIER | {"sampling": "adapted", "design": "c"}, "Valid: a, b"),
        (FOURIER | {"mix": 0.5}, "mix is for probabilities"),
        ({"kind": "gaussian", "block": 1}, "multiple of the 48 blocks"),
        ({"kind": "gaussian", "block": 7}, "larger than signals"),
        ({"kind": "custom", "block": 2, "matrix": np.ones((3, 48))}, r"shape \(m, 4\)"),
    ],
)
def test_refusals(table, message):
    with pytest.raises(InputError, match=message):
        plan([table])


@pytest.mark.parametrize("shape", [(7,), (6, 9), (2, 7, 4)])
def test_each_block_is_measured_by_one_matrix(shape):
    rng, block = np.random.default_rng(0), (3,) * len(shape[-2:])
    x, matrices = rng.normal(size=(2, *shape)), rng.normal(size=(2, 4, np.prod(block)))
    operator = Blockwise(Domain(shape), Dense(Domain(block), torch.tensor(matrices)))
    for signal, matrix, found in zip(x, matrices, operator.measure(torch.tensor(x).flatten(1)), strict=True):
        planes = signal.reshape(-1, *shape[-2:])
        padded = np.pad(planes, [(0, 0), *((0, -side % 3) for side in shape[-2:])])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (1, *block))
        blocks = windows[:, *[slice(None, None, 3)] * len(block)].reshape(-1, matrix.shape[1])
        np.testing.assert_allclose(found, (matrix @ blocks.T).ravel())
    assert dot_test(operator) < 1e-12


def test_gaussian_blocks_keep_the_signals_norm_and_a_function_of_a_block_is_its_matrix():
    fit, x = measure({"kind": "gaussian", "block": 4}, 12, 1000)
    ratios = (fit.loss_at_zero / x.square().sum(1)).numpy()
    assert fit.operator.inner.matrix.shape == (1000, 3, 16) and abs(ratios.mean() - 1) < 4 * scipy.stats.sem(ratios)
    forms = {"forward": lambda block: block.sum(2)}, {"matrix": np.kron(np.eye(2), np.ones(2))}
    torch.testing.assert_close(*(measure({"kind": "custom", "block": 2} | form, 24)[0].target for form in forms))


@pytest.mark.parametrize("table", [{"kind": "gaussian"}, FOURIER | {"sampling": "adapted-bernoulli"}], ids=str)
def test_distort_sees_the_raw_measurements_and_solvers_are_not_told(table):
    def offset(b, x, keys, size):
        assert x.shape[1:] == (6, 8) and (b != 0).all()
        return b + size

    plain, changed = (
        measure(table | {"noise": 0.1} | more, 12)[0] for more in ({}, {"distort": offset, "args": {"size": 2}})
    )
    weights = 1 if table["kind"] == "gaussian" else plain.operator.outer.scale / (48 / 12) ** 0.5
    torch.testing.assert_close(changed.target, plain.target + 2 * weights)
    assert torch.equal(changed.noise, plain.noise) and torch.equal(changed.m, plain.m)


@pytest.mark.parametrize(
    ("distort", "message"),
    [
        (lambda b, x, keys: b[:, 1:], "shape of b"),
        (lambda b, x, keys: b / 0, "infinite"),
        (lambda b, x, keys: 1j * b, "complex"),
    ],
)
def test_a_distortion_is_checked(distort, message):
    with pytest.raises(InputError, match=message):
        measure({"kind": "gaussian", "distort": distort}, 12)


def test_each_function_gets_its_own_args_and_they_are_swept(trials):
    table = FOURIER | {"probabilities": falling, "distort": gains, "args": {"power": 2.0, "error": [0.0, 0.1]}}
    exact, wrong = trials(networks=NETWORKS[:1], m=[24], trials=1, measurements=[table]).itertuples()
    assert exact.rre < 1e-9 and 0.01 < wrong.true_residual < 0.3 and wrong.rre > 1e-3


TABLES = {
    "blocks": {"kind": "gaussian", "block": 4, "complex": [False, True], "noise": 0.1},
    "own blocks": {"kind": "custom", "block": 3, "forward": torch.fft.fft2, "snr_db": 20, "snr_of": "signal"},
    "scheme": {"kind": "subsampled", "probabilities": np.arange(64.0), "sampling": "bernoulli", "distort": gains},
    "mri": {"kind": "mri", "probabilities": np.ones((8, 8)), "mix": 0.1, "coils": 2},
}


@pytest.mark.parametrize("name", TABLES)
def test_they_keep_the_contract_of_a_kind(name):
    check_kind("measurement", TABLES[name], m=[8, 24])
