"""Our own kinds pass `gcs_ray.testing`, and each kind of fault fails it."""

import re
from dataclasses import replace

import pytest
import torch

import gcs_ray
from gcs_ray import operators
from gcs_ray.options.registry import Kind, kind_of
from gcs_ray.testing import check_kind

from .examples import for_each_example


@for_each_example
def test_our_kinds_keep_the_contract(section, table, spec):
    check_kind(section, table, **spec)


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
