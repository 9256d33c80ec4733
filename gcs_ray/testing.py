"""The checks that every kind must pass, ours and other packages'. A plugin's tests need only call `check_kind`."""

import pickle
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gcs_ray.contracts.batches import real_view
from gcs_ray.contracts.operator import dot_test
from gcs_ray.contracts.prior import Prior
from gcs_ray.contracts.problem import Fit, Problem
from gcs_ray.contracts.signal import Truth
from gcs_ray.contracts.solver import Estimate, checked_estimate
from gcs_ray.models.denoiser import Denoiser
from gcs_ray.randomness.draws import Keys
from gcs_ray.runtime.errors import InputError, require_choice, returned
from gcs_ray.sweep.execute.trials import recover_trials
from gcs_ray.sweep.spec.curve import Curve
from gcs_ray.sweep.spec.plan import make_plan
from gcs_ray.sweep.spec.reading import parse_spec

__all__ = ["check_kind"]

_TRIALS = 5
# The rest of the spec around the entry that is checked.
_SURROUNDINGS: dict[str, Any] = {
    "m": [24],
    "networks": [{"kind": "random", "widths": [3, 20, 64], "shape": [8, 8]}],
    "measurements": [{"kind": "gaussian"}],
}


def _are_close(first: Tensor, second: Tensor, tolerance: float = 1e-9) -> bool:
    return first.shape == second.shape and bool((first - second).norm() <= tolerance * second.norm())


@dataclass(frozen=True)
class _Trials:
    """One small batch, from which each check takes the stages that it needs."""

    curve: Curve
    keys: Keys

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def m(self) -> int:
        return self.curve.own_m(self.curve.ms[0])

    @cached_property
    def prior(self) -> Prior:
        return returned(Prior, self.curve.network.build(self.keys.shared().split("network")), "`build`")

    @property
    def tolerance(self) -> float:
        return 1e-9 if self.prior.dtype == torch.float64 else 1e-4

    @cached_property
    def truth(self) -> Truth:
        return returned(Truth, self.curve.signal.draw(self.prior, self.keys.split("signal")), "`draw`")

    @cached_property
    def other_signals(self) -> Tensor:
        """The true signals plus noise of about their own size."""
        return self.truth.x + self.keys.split("probe").normal(self.prior.n) * self.truth.x.abs().mean()

    def problem(self, rows: slice = slice(None), m: int | None = None) -> Problem:
        problem = self.curve.measurement.measure(self.prior, self.truth.x[rows], m or self.m, self.keys.select(rows))
        return returned(Problem, problem, "`measure`")


def _batches(curve: Curve, device: str) -> list[_Trials]:
    """Items that have their own shapes, as scans do, go one at a time, each with a network of that shape."""
    keys = Keys.of(curve.identity.seed, curve.ms[0], range(_TRIALS), device)
    if not curve.sizes:
        return [_Trials(curve, keys)]
    return [_Trials(curve.for_trial(trial), keys.select(slice(trial, trial + 1))) for trial in range(_TRIALS)]


def _repeats_in_any_batch(compute: Callable[[slice], Tensor], tolerance: float) -> Iterator[str]:
    """The faults in `compute(rows)`, which must give a trial the same result in every call, alone or in a batch."""
    together = compute(slice(None))
    # Code that draws from a global generator gets other numbers from here on.
    random.random(), np.random.random(), torch.rand(1)
    if not together.isfinite().all():
        yield "its results hold NaN or infinity"
    elif not torch.equal(compute(slice(None)), together):
        yield "the same call gave other results; take all randomness from `keys`"
    elif not all(_are_close(compute(rows), together[rows], tolerance) for rows in (slice(1), slice(-1, None))):
        yield "a trial's result depends on the other trials in its batch"


def _check_network(trials: _Trials) -> Iterator[str]:
    prior, stated = trials.prior, trials.curve.info
    if (prior.shape, prior.k, prior.is_complex) != (stated.shape, stated.k, stated.is_complex):
        yield f"`describe` says {stated}, but `build` gives {prior.info}"
    if isinstance(prior, Denoiser) and not stated.serves("denoiser"):
        yield '`build` gives a Denoiser, so `describe` must say role="denoiser"'
        return
    name = "denoise" if stated.serves("denoiser") else "decode"
    size, is_complex = (prior.n, prior.is_complex) if name == "denoise" else (prior.k, False)
    inputs = trials.keys.normal(size, is_complex=is_complex).requires_grad_()

    def applied(built: Any, rows: slice = slice(None)) -> Tensor:
        return built.denoise(inputs[rows], built.unit) if name == "denoise" else built.decode(inputs[rows])

    signals = applied(prior)
    if signals.shape != (len(trials), prior.n) or not signals.requires_grad:
        yield f"`{name}` must return signals of shape {(len(trials), prior.n)} that have gradients"

    def decoded(rows: slice) -> Tensor:
        return applied(_Trials(trials.curve, trials.keys).prior, rows).detach()

    yield from _repeats_in_any_batch(decoded, trials.tolerance)


def _check_signal(trials: _Trials) -> Iterator[str]:
    truth, prior = trials.truth, trials.prior
    if truth.x.shape != (len(trials), prior.n) or truth.shape != prior.shape:
        yield f"`draw` must return a Truth with x of shape {(len(trials), prior.n)}, and with shape = {prior.shape}"
    elif truth.z is not None and not _are_close(prior.decode(truth.z).to(truth.x), truth.x, trials.tolerance):
        yield "its x is not the signal that its z decodes to"

    def drawn(rows: slice) -> Tensor:
        return trials.curve.signal.draw(prior, trials.keys.select(rows).split("signal")).x

    yield from _repeats_in_any_batch(drawn, trials.tolerance)


def _check_derivatives(problem: Problem, x: Tensor, keys: Keys) -> Iterator[str]:
    x, tangents = x.clone().requires_grad_(), keys.split("tangents").normal(2, x.shape[1], is_complex=x.is_complex())
    (gradient,) = torch.autograd.grad(problem.loss(x).sum(), x)
    along_tangents = (real_view(tangents) @ real_view(gradient)[..., None])[..., 0]
    if not _are_close(problem.gauss_newton(x.detach(), tangents)[0], along_tangents):
        yield "the gradient from `gauss_newton` is not that of `loss`"


def _check_measurement(trials: _Trials) -> Iterator[str]:
    measurement, problem, probe = trials.curve.measurement, trials.problem(), trials.other_signals
    if len(problem) != len(trials):
        yield f"`measure` must pose a problem for each of the {len(trials)} trials, not {len(problem)}"
        return
    if isinstance(problem, Fit) and not (gap := dot_test(problem.operator.to("cpu", torch.float64))) < 1e-6:
        yield f"its operator fails the dot test: <Ax, y> and <x, A*y> differ by {gap:.2g} of their size"
    if (measurement.is_fit, measurement.hides_sign) != (isinstance(problem, Fit), problem.hides_sign):
        yield "`is_fit` or `hides_sign` does not describe the problem that it poses"
    if not measurement.is_noisy and not (problem.relative_residual(trials.truth.x) < 1e-6).all():
        yield "the true signal leaves a residual, although `is_noisy` is false"
    yield from _check_derivatives(problem, probe, trials.keys)
    yield from _repeats_in_any_batch(lambda rows: trials.problem(rows).loss(probe[rows]), 1e-9)

    last = torch.tensor([len(trials) - 1], device=probe.device)
    if not _are_close(problem.select(last).loss(probe[last]), problem.loss(probe)[last]):
        yield "`select` does not keep each trial's own problem; name its tensors in `axes_of_one`"
    if measurement.can_be_padded and len(ms := trials.curve.ms) > 1:
        parts = [trials.problem(m=m) for m in (ms[0], ms[-1])]
        joined = parts[0].followed_by(parts[1:]).loss(probe.repeat(2, 1))
        if not _are_close(joined, torch.cat([part.loss(probe) for part in parts])):
            yield "`can_be_padded` is true, but joining problems of different m changes their losses"


def _check_solver(trials: _Trials) -> Iterator[str]:
    solver, prior, problem = trials.curve.solver, trials.prior, trials.problem()
    solve, before = solver.prepare(prior), problem.loss(trials.other_signals)
    estimate = checked_estimate(solve(problem, trials.keys), prior, len(trials))
    if not torch.equal(problem.loss(trials.other_signals), before):
        yield "it changes the problem that it is given"
    if solver.stays_in_range and (
        estimate.z is None or not _are_close(prior.decode(estimate.z).to(estimate.x), estimate.x, trials.tolerance)
    ):
        yield "`stays_in_range` is true, but its x is not the signal that its z decodes to"

    is_exact = prior.device.type == "cpu" and solver.ignores_batch(prior.info, trials.curve.measurement)
    # Iterations magnify the rounding in which two batches may differ.
    tolerance = 0 if is_exact else trials.tolerance**0.5
    yield from _repeats_in_any_batch(lambda rows: solve(trials.problem(rows), trials.keys.select(rows)).x, tolerance)


def _check_metric(trials: _Trials) -> Iterator[str]:
    (metric,), truth, wrong = trials.curve.metrics, trials.truth, trials.other_signals

    def score(rows: slice, estimates: Tensor = wrong) -> Tensor:
        return metric.score(Truth(truth.x[rows], truth.shape, peak=truth.peak), Estimate(estimates[rows]))

    far, near = score(slice(None)), score(slice(None), truth.x.lerp(wrong, 0.01))
    if far.shape != (len(trials),) or far.is_complex():
        yield f"`score` must return real numbers of shape {(len(trials),)}, not {far.dtype} of {tuple(far.shape)}"
        return
    if (near.mean() > far.mean()) if metric.better == "lower" else (near.mean() < far.mean()):
        yield f"`better` is {metric.better!r}, but by that measure nearly true signals lose to noisy ones"
    if metric.scale == "log" and (far < 0).any():
        yield "`scale` is 'log', but it has negative values"
    yield from _repeats_in_any_batch(score, 1e-6)


def _check_whole_trials(trials: _Trials) -> Iterator[str]:
    try:
        curve = pickle.loads(pickle.dumps(trials.curve))
    except Exception as error:
        yield f"it cannot be sent to a worker: {error}"
        return
    solve, counts = curve.solver.prepare(trials.prior), [(trials.m, len(trials))]
    if not recover_trials(curve, trials.prior, solve, trials.keys, counts).scores["rre"].isfinite().all():
        yield "a sweep's trials end in NaN"


_CHECKS = {
    "network": _check_network,
    "measurement": _check_measurement,
    "signal": _check_signal,
    "solver": _check_solver,
    "metric": _check_metric,
}


def check_kind(section: str, table: Mapping[str, Any], *, device: str = "cpu", **spec: Any) -> None:
    """Run a few small trials with one entry of a spec, and check what sweeps rely on.

    It checks the shapes; that the same keys give the same results, alone or in a batch; that an operator's adjoint is
    true; that the entry can be sent to a worker; and that what its class declares, such as `better`, is so.

    Args:
        section: "network", "measurement", "signal", "solver" or "metric".
        table: The entry, as in a spec. If it has axes, which a metric cannot, each variant is checked.
        device: Where to compute.
        **spec: Other parts of the spec, if the usual ones do not suit the entry. Those are 24 Gaussian measurements of
            8 x 8 images from a random network. With two values of `m`, joining their batches is checked too.
            The signal `scans` needs the measurement `mri`.

    Raises:
        AssertionError: If the kind breaks its contract. The message lists all that is wrong.
        InputError: If the entry or the rest of the spec is not valid.

    Examples:
        >>> from gcs_ray.testing import check_kind
        >>> check_kind("measurement", {"kind": "subsampled", "basis": "dft-2d", "noise": [0, 0.1]}, m=[10, 24])
    """
    require_choice("section", section, _CHECKS)
    plan = make_plan(parse_spec(_SURROUNDINGS | spec | {f"{section}s": [table]}, Path.cwd()))
    for trials in (batch for curve in plan.curves for batch in _batches(curve, device)):
        try:
            faults = list(_CHECKS[section](trials)) or list(_check_whole_trials(trials))
        except InputError as refusal:  # A sweep's own checks found the fault first.
            faults = [str(refusal)]
        if faults:
            raise AssertionError("\n  ".join([f"The {section} {dict(table)} does not keep its contract:", *faults]))
