"""The stages of a batch of trials, on the prior's device: signal, measurement, solver and scores."""

from __future__ import annotations

import itertools
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, cast

from gcs_ray.contracts import iterates
from gcs_ray.contracts.metric import Metric
from gcs_ray.contracts.prior import Prior, PriorInfo
from gcs_ray.contracts.problem import Fit, Problem
from gcs_ray.contracts.signal import Truth
from gcs_ray.contracts.solver import Estimate, Solve, checked_estimate
from gcs_ray.data.pictures import is_picture
from gcs_ray.data.scans import ScanItem
from gcs_ray.measurements.mri import MriMeasurement
from gcs_ray.metrics.ssim import SsimMetric
from gcs_ray.metrics.standard import aligned, as_scored, relative_error, standard_scores
from gcs_ray.randomness.draws import Keys
from gcs_ray.runtime.errors import InputError, returned
from gcs_ray.runtime.lazy import torch
from gcs_ray.signals.scans import ScansSignal
from gcs_ray.solvers.latent.choice import generate
from gcs_ray.solvers.real_priors import Scan, is_scan
from gcs_ray.solvers.verdict import Evidence, judge
from gcs_ray.sweep.execute.projections import nearest_signals
from gcs_ray.sweep.spec.curve import Curve, Latents

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor

# The combinations of network, measurement and solver that this process has warmed up. A history records seconds, and
# those must not include one-time costs such as compiling.
_REHEARSED: set[tuple[str, str, str]] = set()


@dataclass(frozen=True)
class Recovered:
    """The results of a batch. `scores` has a tensor (B,) for each column, and `history` the iterates' scores."""

    truth: Truth
    estimate: Estimate
    scores: dict[str, Tensor]
    history: dict[str, ndarray] | None = None


def _measure(curve: Curve, prior: Prior, truth: Truth, keys: Keys, ms: list[tuple[int, int]]) -> Problem:
    """The problem of a whole batch, whose trials may differ in m."""
    ends = itertools.accumulate(count for _, count in ms)
    parts = [(m, slice(end - count, end)) for (m, count), end in zip(ms, ends, strict=True)]
    problems = (curve.measurement.measure(prior, truth.x[part], m, keys.select(part)) for m, part in parts)
    first, *others = (returned(Problem, problem, "`measure`") for problem in problems)
    problem = first.followed_by(others)
    if len(problem) != len(keys):
        raise InputError(f"the measurement must pose a problem for each of {len(keys)} trials, not {len(problem)}")
    return replace(problem, noise_only=False) if truth.z is None and isinstance(problem, Fit) else problem


def _metric_scores(metric: Metric, truth: Truth, estimate: Estimate) -> Tensor:
    with torch.no_grad():
        values = torch.as_tensor(metric.score(truth, estimate))
    if values.shape != (len(truth.x),) or values.is_complex():
        raise InputError(
            f"the metric {metric.label!r} must return one real number for each of the {len(truth.x)} signals of shape "
            f"{truth.shape}, but returned {values.dtype} values of shape {tuple(values.shape)}"
        )
    return values.double()


def _draw(curve: Curve, prior: Prior, keys: Keys) -> Truth:
    truth = returned(Truth, curve.signal.draw(prior, keys.split("signal")), "`draw`")
    if truth.x.shape != (len(keys), prior.n):
        raise InputError(f"the signals must have shape {(len(keys), prior.n)}, not {tuple(truth.x.shape)}")
    dtype = torch.complex128 if truth.x.is_complex() else prior.info.domain.dtype
    return replace(truth, x=truth.x.detach().to(prior.device, dtype))


def _metrics_of(curve: Curve, truth: Truth) -> tuple[Metric, ...]:
    """The spec's metrics. SSIM is added for images that cannot be recovered exactly, as such studies report it."""
    ssim = SsimMetric(kind="ssim")
    is_image = is_picture(truth.shape) and min(truth.shape[-2:]) >= ssim.window
    if is_image and (truth.z is None or curve.measurement.is_noisy) and all(m.label != "ssim" for m in curve.metrics):
        return *curve.metrics, ssim
    return curve.metrics


def _scored(curve: Curve, truth: Truth, estimate: Estimate) -> Recovered:
    """The estimate with the scores that need only it and the truth."""
    if curve.measurement.hides_sign:
        estimate = replace(estimate, x=aligned(estimate.x, truth.x))
    truth, estimate = as_scored(truth, estimate)
    scores = {metric.label: _metric_scores(metric, truth, estimate) for metric in _metrics_of(curve, truth)}
    return Recovered(truth, estimate, scores | standard_scores(truth, estimate))


def _iterate_scores(
    curve: Curve, truth: Truth, problem: Problem, scan: Scan | None, x: Tensor, trials: Tensor
) -> dict[str, Tensor]:
    """The scores of the iterates `x`, which belong to these `trials` of the batch."""
    x = scan.signals(x, trials) if scan else x
    own, x = replace(truth, x=truth.x[trials], z=None), x.to(torch.promote_types(x.dtype, truth.x.dtype))
    compared = Estimate(aligned(x, own.x) if curve.measurement.hides_sign else x)
    x = x if own.x.is_complex() else x.real
    is_whole_batch = len(trials) == len(problem) and bool((trials.diff() > 0).all())
    residual = (problem if is_whole_batch else problem.select(trials)).relative_residual(x)
    return standard_scores(*as_scored(own, compared)) | {"residual": residual}


def _solved(
    curve: Curve, prior: Prior, solve: Solve, truth: Truth, problem: Problem, keys: Keys
) -> tuple[Estimate, float, dict[str, ndarray] | None]:
    """The estimate, the solver's seconds, and the history if the curve keeps one."""
    began, points = time.perf_counter(), None
    scan = Scan.of(prior, problem) if is_scan(problem, prior) else None
    posed = scan.problem if scan else problem
    if not curve.keeps_history:
        estimate = checked_estimate(solve(posed, keys), prior, len(keys))
    else:
        if (rehearsal := (curve.network.key, curve.measurement.kind, curve.solver.key)) not in _REHEARSED:
            _REHEARSED.add(rehearsal)
            first = torch.zeros(1, dtype=torch.int64, device=prior.device)
            iterates.rehearse(lambda: solve(posed.select(first), keys.select(first)), prior.n, prior.device)
            began = time.perf_counter()
        score = partial(_iterate_scores, curve, truth, problem, scan)
        with iterates.listening(len(keys), prior.n, prior.device, score) as history:
            estimate = checked_estimate(solve(posed, keys), prior, len(keys))
        points = history.ending_with(estimate.x, estimate.stats.get("iterations"))
        began += history.overhead
    return scan.restored(estimate) if scan else estimate, time.perf_counter() - began, points


def recover_trials(
    curve: Curve,
    prior: Prior,
    solve: Solve,
    keys: Keys,
    ms: list[tuple[int, int]],
    nudge: int = 0,
    projections: Latents | None = None,
) -> Recovered:
    """Draw, measure, solve and score a batch. `ms` has each m in the batch, in order, with its number of trials.

    Each `nudge` other than 0 moves the true signals in a way of its own, by about as much as float32 rounds them.
    """
    keys = keys.split(*curve.signal.own_draws)
    truth = _draw(curve, prior, keys)

    def nudged(values: Tensor) -> Tensor:
        return values * (1 + 2e-7 * keys.split("nudge", nudge).normal(values.shape[1])) if nudge else values

    if is_stored := isinstance(curve.signal, ScansSignal):
        assert isinstance(curve.measurement, MriMeasurement) and truth.items
        fit, x = curve.measurement.undersample(prior, cast(ScanItem, truth.items[0]), ms[0][0], keys)
        truth, problem = replace(truth, x=x), cast(Problem, replace(fit, target=nudged(fit.target)))
    else:
        truth = replace(truth, x=nudged(truth.x))
        problem = _measure(curve, prior, truth, keys, ms)
    estimate, elapsed, history = _solved(curve, prior, solve, truth, problem, keys)
    # The batch's time is shared out by iterations.
    shares = estimate.stats.get("iterations", torch.zeros_like(keys.trial)).double() + 1
    seconds = shares / float(shares.sum()) * elapsed
    recovered = _scored(curve, truth, replace(estimate, stats={"seconds": seconds, **estimate.stats}))
    residual = problem.relative_residual(estimate.x)
    is_noisy = is_stored or curve.measurement.is_noisy
    true_residual = problem.relative_residual(truth.x) if is_noisy else torch.zeros_like(residual)
    recovered.scores.update(residual=residual, true_residual=true_residual)
    evidence = Evidence(residual, true_residual, torch.linalg.vector_norm(truth.x, dim=1))
    # A baseline owes nothing to the prior's range, and a scan is in other units.
    is_own = curve.solver.prior_role != "none" and not is_scan(problem, prior)
    info = prior.info if is_own else PriorInfo(prior.shape, 0, role="none")
    checked = replace(recovered.estimate, status=judge(estimate, info, evidence)[0])
    if curve.is_projected:
        known = {} if projections is None else projections
        nearest = nearest_signals(curve, prior, truth, keys, known, partial(_draw, curve, prior))
        recovered.scores["representation_rre"] = relative_error(nearest, truth.x)
        recovered.scores["representation_residual"] = problem.relative_residual(nearest)
    return replace(recovered, estimate=checked, history=history)


def score_latents(curve: Curve, prior: Prior, latents: Tensor, keys: Keys) -> Recovered:
    """Score trials that were solved before, by decoding their stored latents."""
    truth = _draw(curve, prior, keys.split(*curve.signal.own_draws))
    return _scored(curve, truth, Estimate(generate(prior, latents), latents))
