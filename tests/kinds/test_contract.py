"""Our own kinds pass `gcs_ray.testing`, and each kind of fault fails it."""

import re
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch

import gcs_ray
from gcs_ray import operators
from gcs_ray.core.registry import FOLDERS, Kind, built_in, kind_of
from gcs_ray.measurements.mri import Pattern
from gcs_ray.testing import check_kind

SHIPPED = [{"kind": "pretrained", "id": "mnist-sigmoid"}]
IMAGES = np.random.default_rng(0).random((7, 8, 8))
MIXTURE = [{"kind": "mixture", "data": np.random.default_rng(0).random((40, 8, 8)), "components": 2, "rank": 5}]
LINEAR = [
    {"kind": "gaussian", "noise": 0.1},
    {"kind": "subsampled", "basis": "dft-2d"},
    {"kind": "mri", "coils": 2, "noise": 0.1},
]


def shrinking_denoiser(x, sigma):
    return x / (1 + sigma[:, None, None] ** 2)


def tanh_network():
    return torch.nn.Sequential(torch.nn.Linear(3, 64), torch.nn.Tanh())


def back_projection(decoder, problem, z):
    return problem.operator.adjoint(problem.target)


def largest_error(truth, estimate):
    return (truth - estimate).flatten(1).abs().amax(1)


# section, entry, and what else its spec needs
KINDS = [
    ("network", {"kind": "random", "widths": [3, 20, 64], "final": ["relu", "sigmoid"], "bias": True}, {}),
    ("network", {"kind": "deconvolutional", "side": 2, "expansion": 3}, {}),
    ("network", SHIPPED[0], {}),
    (
        "signal",
        {"kind": "encoded", "data": np.tile(IMAGES, (1, 8, 8))},
        {"networks": [{"kind": "pretrained", "id": "phantom-64"}], "solvers": [{"kind": "adjoint"}]},
    ),
    ("network", {"kind": "blend", "low": "mnist-low-coherence", "high": "mnist-sigmoid", "beta": 0.5}, {}),
    ("network", {"kind": "module", "factory": tanh_network}, {}),
    ("network", MIXTURE[0], {"solvers": [{"kind": "dps", "steps": 4}]}),
    (
        "network",
        {"kind": "diffusion", "module": shrinking_denoiser, "shape": [8, 8]},
        {"solvers": [{"kind": "dps", "steps": 4}]},
    ),
    *(
        ("measurement", {"noise": [0, 0.1]} | table, {"m": [9, 24]})
        for table in [
            {"kind": "gaussian", "complex": [False, True]},
            {"kind": "phase", "complex": [False, True]},
            {"kind": "subsampled", "basis": ["dct", "dft-2d"], "sampling": ["uniform", "bernoulli", "adapted"]},
            {"kind": "subsampled", "sampling": ["adapted-distinct", "adapted-bernoulli"], "weighted": [True, False]},
            {"kind": "mri", "sampling": list(get_args(Pattern)), "acceleration": 2.5, "coils": [1, 3]},
            {"kind": "mri", "sampling": "poisson", "redraw": False},
            {"kind": "subsampled", "basis": "hadamard", "mask": np.arange(64) % 3 == 0},
            {"kind": "custom", "forward": torch.fft.fft2},
            {"kind": "custom", "matrix": IMAGES.reshape(7, 64)},
            *({"kind": kind} for kind in ("identity", "inpaint", "downsample", "one_bit", "wigner", "wishart")),
        ]
    ),
    ("signal", {"kind": "latent", "norm": [1, 2]}, {}),
    ("signal", {"kind": "dataset", "data": IMAGES}, {}),
    ("signal", {"kind": "encoded", "sample": [False, True]}, {"networks": SHIPPED}),
    ("signal", {"kind": "phantom"}, {}),
    ("signal", {"kind": "sparse", "nonzeros": 3}, {}),
    ("solver", {"kind": "adjoint"}, {}),
    ("solver", {"kind": "tv", "isotropic": [False, True]}, {"measurements": [{"kind": "mri", "coils": 2}]}),
    ("solver", {"kind": "lm", "curvature": ["jacobian", "secant"]}, {}),
    (
        "solver",
        {"kind": "sparse_gen", "basis": ["pixel", "dft-2d", "db2"], "steps": 10},
        {"signals": [{"kind": "phantom"}]},
    ),
    ("solver", {"kind": "ilo", "radius": 0.1, "steps": 10}, {"signals": [{"kind": "phantom"}]}),
    *(
        ("solver", table, {"networks": MIXTURE, "measurements": LINEAR})
        for table in [{"kind": "exact"}, *({"kind": kind, "steps": 4, "draws": 2} for kind in ("dps", "ddnm", "daps"))]
    ),
    ("solver", {"kind": "adam"}, {}),
    (
        "solver",
        {"kind": "ep"},
        {
            "m": [24, 40],
            "measurements": [
                {"kind": "gaussian", "outliers": 0.1, "bits": 4},
                {"kind": "phase", "complex": [False, True], "snr_db": 30},
                {"kind": "subsampled", "basis": "dft-2d", "sampling": "bernoulli", "snr_db": 20},
                {"kind": "one_bit"},
            ],
        },
    ),
    ("solver", {"kind": "negation"}, {}),
    ("solver", {"kind": "lasso", "basis": ["pixel", "dct", "db2"], "alpha": 0.01}, {}),
    ("solver", {"kind": "lasso"}, {"networks": [{"kind": "random", "widths": [3, 1024]}], "m": [8]}),
    ("solver", {"kind": "layerwise"}, {"measurements": [{"kind": "identity"}]}),
    ("solver", {"kind": "custom", "function": back_projection, "returns": "signal"}, {}),
    ("metric", {"kind": "ssim"}, {}),
    ("metric", {"kind": "custom", "function": largest_error}, {}),
]


@pytest.mark.parametrize(("section", "table", "spec"), KINDS, ids=[f"{row[0]} {row[1]['kind']}" for row in KINDS])
def test_our_kinds_keep_the_contract(section, table, spec):
    check_kind(section, table, **spec)


def test_none_is_left_out():
    # The contract is about batches, and scans go one at a time: tests/data/test_scans.py checks them.
    checked = {(row[0], row[1]["kind"]) for row in KINDS} | {("signal", "scans")}
    assert checked == {(section, kind) for section in FOLDERS for kind in built_in(section)}


class WrongAdjoint(gcs_ray.LinearMeasurement):
    def operator(self, info):
        class Unconjugated(operators.Diagonal):
            adjoint = operators.Diagonal.forward

        return Unconjugated(info.domain, torch.full([info.n], 1 + 1j, dtype=torch.complex128))


class GlobalRandomness(gcs_ray.LinearMeasurement):
    def draw_operator(self, prior, m, keys):
        return operators.Dense(prior.info.domain, torch.randn(len(keys), m, prior.n, dtype=torch.float64))


class ScaledByItsBatch(gcs_ray.Signal):
    def draw(self, prior, keys):
        x = keys.normal(prior.n)
        return gcs_ray.Truth(x / x.max(), prior.shape)


class WorksInPlace(gcs_ray.Solver):
    def solve(self, prior, problem, keys):
        return gcs_ray.Estimate(problem.operator.adjoint(problem.target.mul_(2)))


class WrongWayRound(gcs_ray.Metric):
    def score(self, truth, estimate):
        return -(truth.x - estimate.x).norm(dim=1)


class Misdescribed(gcs_ray.DecoderNetwork):
    def make_module(self, keys):
        return gcs_ray.random_decoder([3, 64])

    def describe(self):
        return replace(super().describe(), k=4)


class ReturnsImages(gcs_ray.Solver):
    def solve(self, prior, problem, keys):
        return gcs_ray.Estimate(keys.normal(*prior.shape))


class StatusInPlaceOfLatents(gcs_ray.Solver):
    def solve(self, prior, problem, keys):
        return gcs_ray.Estimate(keys.normal(prior.n), torch.ones(len(keys)))


class CountsInPython(gcs_ray.Solver):
    def solve(self, prior, problem, keys):
        return gcs_ray.Estimate(keys.normal(prior.n), stats={"iterations": 5})


class ShortDenoiser(gcs_ray.Network):
    def describe(self):
        return gcs_ray.PriorInfo((8, 8), k=0, role="denoiser")

    def build(self, keys):
        class Short(gcs_ray.Denoiser):
            def denoise(self, x, sigma):
                return x[:, :3]

        return Short(self.describe(), torch.float64, keys.device, torch.zeros(64), 1.0)


class DenoiserWithoutItsRole(ShortDenoiser):
    def describe(self):
        return gcs_ray.PriorInfo((8, 8), k=0)


class DrawsATensor(gcs_ray.Signal):
    def draw(self, prior, keys):
        return keys.normal(prior.n)


class DrawsAMatrix(gcs_ray.LinearMeasurement):
    def draw_operator(self, prior, m, keys):
        return keys.normal(m, prior.n)


class SwapsTheArguments(gcs_ray.LinearMeasurement):
    def draw_operator(self, prior, m, keys):
        return operators.Dense(keys.normal(m, prior.n), prior.info.domain)


class MeasuresATensor(gcs_ray.Measurement):
    def measure(self, prior, x, m, keys):
        return x[:, :m]


class BuildsAModule(gcs_ray.Network):
    def describe(self):
        return gcs_ray.PriorInfo((8, 8), k=3)

    def build(self, keys):
        return torch.nn.Linear(3, 64)


WRONG_CLASSES = [
    (DrawsATensor, "`draw` must return a Truth, not Tensor"),
    (DrawsAMatrix, "`draw_operator` must return an Operator, not Tensor"),
    (SwapsTheArguments, "first argument of Dense must be a Domain, .* not Tensor"),
    (MeasuresATensor, "`measure` must return a Problem, not Tensor"),
    (BuildsAModule, "`build` must return a Prior, not Linear"),
]


@pytest.fixture
def faulty(monkeypatch):
    """Makes a class the kind "faulty"."""

    def install(model):
        monkeypatch.setattr(
            "gcs_ray.sweep.spec.axes.kind_of",
            lambda *asked: Kind("faulty", model) if asked[1] == "faulty" else kind_of(*asked),
        )
        return {"kind": "faulty"}

    return install


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (WrongAdjoint, "dot test"),
        (GlobalRandomness, "randomness from `keys`"),
        (ScaledByItsBatch, "other trials in its batch"),
        (WorksInPlace, "changes the problem"),
        (WrongWayRound, "`better` is 'lower'"),
        (Misdescribed, "`describe` says"),
        (ReturnsImages, r"x is a tensor of shape \(5, 64\), not one of shape \(5, 8, 8\)"),
        (StatusInPlaceOfLatents, r"z is a tensor of shape \(5, 3\), not one of shape \(5,\)"),
        (CountsInPython, r"iterations is a tensor of shape \(5,\), not int"),
        (ShortDenoiser, r"`denoise` must return signals of shape \(5, 64\)"),
        (DenoiserWithoutItsRole, 'must say role="denoiser"'),
        *WRONG_CLASSES,
    ],
)
def test_a_fault_is_named(model, message, faulty):
    with pytest.raises(AssertionError, match=message):
        check_kind(model.section, faulty(model))


@pytest.mark.parametrize(("model", "message"), WRONG_CLASSES)
def test_a_sweep_names_a_result_of_the_wrong_class(model, message, faulty, sweep):
    assert re.search(message, sweep.write(**{f"{model.section}s": [faulty(model)]}).run(status=1))


@pytest.mark.parametrize(
    ("base", "methods"),
    [
        (gcs_ray.Network, "`describe`"),
        (gcs_ray.DecoderNetwork, "`make_module` or `build`"),
        (gcs_ray.Measurement, "`measure`"),
        (gcs_ray.LinearMeasurement, "`operator` or `draw_operator` or `measure`"),
        (gcs_ray.Signal, "`draw`"),
        (gcs_ray.Solver, "`solve` or `prepare`"),
        (gcs_ray.Metric, "`score`"),
    ],
)
def test_a_kind_without_its_method_is_refused_before_any_work(base, methods, faulty, sweep):
    class Misspelt(base):
        def compute(self): ...

    said = sweep.write(**{f"{base.section}s": [faulty(Misspelt)]}).run(status=2)
    assert f"the class Misspelt must define {methods}, as every {base.__name__} does" in said
    assert not sweep.out.exists()
