"""Baselines need no network and are computed once; a spec says which solvers go with which networks."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gcs_ray.priors.random import RandomNetwork
from gcs_ray.runtime.errors import InputError
from gcs_ray.sweep.spec.plan import make_plan
from gcs_ray.sweep.spec.reading import parse_spec

IMAGES = np.random.default_rng(0).random((5, 6, 6))
NETWORKS = [
    {"name": name, "kind": "random", "widths": [k, 12, 36], "shape": [6, 6]} for name, k in (("a", 2), ("b", 3))
]
SPEC = {
    "trials": 2,
    "m": [20],
    "networks": NETWORKS,
    "measurements": [{"kind": "gaussian", "noise": 0.1}],
    "signals": [{"kind": "dataset", "data": IMAGES}],
    "solvers": [{"kind": "lm"}, {"kind": "lasso"}],
}


def plan(**changes):
    return make_plan(parse_spec({k: v for k, v in (SPEC | changes).items() if v is not None}, Path.cwd()))


def pairs(**changes):
    return sorted((curve.network.label, curve.solver.label) for curve in plan(**changes).curves)


def zeros(decoder, problem, z):
    return problem.target.new_zeros(len(z), decoder.n)


def test_a_baseline_is_computed_once_on_the_networks_instances(trials):
    rows = trials(**SPEC).set_index(["network", "solver"]).sort_index()
    assert rows.index.unique().tolist() == [("a", "lm"), ("b", "lm"), ("none", "lasso")]
    for column in ("item", "true_residual"):
        assert rows.loc["none", column].tolist() == rows.loc["a", column].tolist()
    assert (rows.loc["none"].k == 0).all() and rows.loc["none"].representation_rre.isna().all()


def test_its_cells_do_not_depend_on_the_networks():
    assert set(plan(networks=None, solvers=[{"kind": "lasso"}]).cell_ids) < set(plan().cell_ids)


@pytest.mark.parametrize(
    "change", [{"signals": [{"kind": "latent"}]}, {"measurements": [{"kind": "subsampled", "sampling": "adapted"}]}]
)
def test_trials_that_depend_on_the_network_have_a_baseline_for_each(change):
    assert pairs(**change) == [("a", "lasso"), ("a", "lm"), ("b", "lasso"), ("b", "lm")]


def test_inverted_images_are_not_paired_with_plain_ones():
    networks = [{"kind": "pretrained", "id": "mnist-sigmoid"}, NETWORKS[0] | {"widths": [2, 784], "shape": [28, 28]}]
    curves = plan(networks=networks, signals=[{"kind": "dataset"}], solvers=[{"kind": "lasso"}]).curves
    assert [(curve.network.label, curve.info.is_inverted) for curve in curves] == [("none", True), ("a", False)]


def test_a_solver_names_its_networks_without_changing_ids():
    solvers = [{"kind": "lm", "networks": ["b"]}, {"kind": "adam", "networks": "a"}]
    assert pairs(solvers=solvers) == [("a", "adam"), ("b", "lm")]
    assert set(plan(solvers=solvers[:1]).cell_ids) < set(plan().cell_ids)


def test_a_pair_that_cannot_work_is_refused_with_those_that_can(monkeypatch):
    describe = RandomNetwork.describe
    monkeypatch.setattr(
        RandomNetwork,
        "describe",
        lambda self: replace(describe(self), role="denoiser" if self.name == "b" else "decoder"),
    )
    with pytest.raises(
        InputError, match=r"'lm' needs a decoder, but network 'b' is a denoiser.*\n.*networks = \[\"a\"\]"
    ):
        plan()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"networks": None}, "'lm' needs a network"),
        ({"solvers": [{"kind": "lm", "networks": ["c"]}]}, "networks = 'c'"),
        ({"networks": None, "solvers": [{"kind": "lasso"}], "signals": None}, "signal 'latent' needs a network"),
        ({"networks": [NETWORKS[0] | {"name": "none"}]}, "another name"),
        ({"signals": [{"kind": "dataset", "data": IMAGES, "shape": [4, 9]}]}, "network's signals have shape"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(InputError, match=message):
        plan(**changes)


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        ((5, 6, 7), {}, ((6, 7), False)),
        ((5, 6, 7, 3), {}, ((3, 6, 7), False)),
        ((5, 42), {"shape": [6, 7]}, ((6, 7), False)),
        ((5, 6, 7, 2), {"complex": True}, ((6, 7), True)),
        ((5, 2, 6, 7), {"complex": True}, ((6, 7), True)),
        ((5, 42), {}, "one image or 5 flat signals"),
        ((5, 6, 7, 2), {}, "complex = true"),
    ],
)
def test_without_a_network_the_data_give_the_form(shape, options, expected):
    changes = {"networks": None, "solvers": [{"kind": "custom", "function": zeros, "needs": "none"}]}
    changes["signals"] = [{"kind": "dataset", "data": np.random.default_rng(0).random(shape), **options}]
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            plan(**changes)
    else:
        assert plan(**changes).curves[0].info.domain == expected


def test_a_sweep_without_networks_resumes_and_takes_one_later(sweep):
    np.save(sweep.folder / "images.npy", IMAGES)
    spec = SPEC | {"signals": [{"kind": "dataset", "data": "images.npy"}]}
    sweep.write(**spec | {"networks": None, "solvers": [{"kind": "lasso"}]}).run()
    before = sweep.rows()
    sweep.write(**spec).run()
    after = sweep.rows()
    assert len(after) == 3 * len(before) and after[after.network == "none"].run.tolist() == before.run.tolist()


def test_the_lassos_options_are_those_of_the_first_release():
    expected = {"kind": "lasso", "alpha": 0.1, "basis": "pixel", "offset": 0.0, "max_iterations": 1000}
    assert plan().curves[1].solver.former_options == expected


def test_a_recorded_spec_has_the_same_cells():
    first = plan(solvers=[{"kind": "lm", "networks": ["b"]}, {"kind": "lasso", "basis": ["dct", "haar"]}])
    document = first.spec.document(lambda found: "images")
    assert plan(**document | {"signals": SPEC["signals"]}).cell_ids == first.cell_ids
