"""From the state of expectation propagation to a signal and its spread, after a check that the state can be believed.

A run that has failed is usually sure of itself. So no spread is reported that the measurements do not bear out.
"""

from dataclasses import replace

import torch
from torch import Tensor

from gcs_ray.contracts import iterates
from gcs_ray.contracts.batches import squared_norms
from gcs_ray.contracts.problem import Fit
from gcs_ray.contracts.solver import CONVERGED, MAX_ITERATIONS, STALLED, Estimate
from gcs_ray.models.decoder import Decoder
from gcs_ray.randomness.draws import Keys
from gcs_ray.solvers.latent.policy import random_starts
from gcs_ray.solvers.latent.propagation.blur import Blurred, BlurredNetwork
from gcs_ray.solvers.latent.propagation.loop import Model, State, factored, in_parts, propagate

# A run has failed if its predictions would be likelier with this many times their mean variance added.
_OVERCONFIDENT = (30.0, 1e3, 1e6, 1e9, 1e11)
# The chance that a wrong latent passes that check goes with the posterior's width, to the power of the measurements to
# spare. From this chance up, a signal's variance is at least this share of the doubt, and below it in proportion.
_BY_CHANCE, _DOUBT = 3e-4, 0.2


def _examined(model: Model, state: State) -> tuple[Tensor, Tensor]:
    """Whether the others predict each measurement as well as is claimed; and how many measurements are to spare."""
    (predicted, state), compare = model.predict(state), model.comparison
    tangents = predicted.tangents.double()
    factor = factored(tangents, state.precision, state.root)
    leverage = torch.linalg.solve_triangular(factor, tangents, upper=False).square().sum(1)
    # The share of a prediction that comes from its own measurement.
    own = (state.precision * leverage).clamp(max=1 - 1e-12)
    spread = leverage / (1 - own)
    mean, variance = predicted.mean - spread * state.pull, spread + predicted.rest + state.floor + state.misfit
    typical = compare.average(variance + compare.noise_variance)
    claimed, *wider = (compare(mean, variance + times * typical).value.sum(1) for times in (0.0, *_OVERCONFIDENT))
    # Outliers and the like say nothing, and must not count. Either way of weighing them errs on the low side.
    counts = [(weights.sum(1) ** 2 / weights.square().sum(1)).nan_to_num() for weights in (own, state.precision)]
    return claimed >= torch.stack(wider).amax(0), (torch.maximum(*counts) - own.sum(1)).clamp(min=0)


def _entry_misfit(model: Model, state: State, keys: Keys) -> Tensor:
    """The variance (B, 1) of white noise on the signal that would explain the misfit of the measurements."""
    operator = model.operator
    probes = keys.shared().split("probes").normal(4, operator.domain.n).expand(len(keys), -1, -1)
    gain = squared_norms(operator.forward(probes)).mean(1, keepdim=True)
    return state.misfit * model.comparison.is_used.sum(1, keepdim=True) / gain.clamp(min=1e-300)


def _signal(model: Model, state: State, is_believed: Tensor, spare: Tensor, keys: Keys) -> tuple[Tensor, ...]:
    """x, its entries' variances, and z. Unless the run is believed, they are those of the prior's signals around x."""
    network, scale = model.decoder.remember(BlurredNetwork.of), model.comparison.scale
    signal, (z, root) = network(Blurred.latent(state.z, state.root)), model.prior()
    prior = network(Blurred.latent(z, root) if model.decoder.is_stacked else Blurred.latent(z[:1], root[:1]))
    x, variance = signal.mean.where(signal.mean.isfinite(), prior.mean), signal.variance.double()
    if model.learns_misfit:
        variance = variance + _entry_misfit(model, state, keys)
    # A magnitude can be met with either sign.
    chance = (state.root.square().sum(1).mean(1) * (4 if model.comparison.magnitude else 1)) ** (spare / 2)
    # A wrong latent can fit only through what is not linear: the activations, or the loss of signs.
    doubt = prior.variance if model.comparison.magnitude else prior.rest
    lacking = _DOUBT * (chance / _BY_CHANCE).clamp(max=1) - variance.sum(1) / doubt.sum(1)
    variance = variance + lacking.clamp(min=0).nan_to_num()[:, None] * doubt
    variance = variance.where(is_believed[:, None], prior.variance + (x - prior.mean).square())
    return x * scale, variance * scale**2, state.z.nan_to_num(0, 0, 0) * scale


def estimate(decoder: Decoder, problem: Fit, keys: Keys, restarts: int, steps: int) -> Estimate:
    """The posterior means. A trial starts again until a run is sound.

    The last restart allows for a misfit, which keeps the signal of a failed run sane. All do if the noise is unknown.
    """
    count, zeros = len(problem), problem.loss_at_zero.double().new_zeros
    x, variance, z = zeros(count, decoder.n), zeros(count, decoder.n), zeros(count, decoder.k)
    status, iterations, starts = (torch.zeros_like(keys.trial) for _ in range(3))
    trials, has_known_noise = torch.arange(count, device=keys.device), problem.noise is not None and problem.noise_only
    for attempt in range(1 + restarts):
        allows_misfit = attempt > 0 and (attempt == restarts or not has_known_noise)
        for own, model in in_parts(decoder, problem, trials):
            model = replace(model, learns_misfit=True) if allows_misfit else model
            with iterates.only_trials(own):
                state = propagate(model, random_starts(keys.select(own), decoder.k, attempt), attempt > 0, steps)
            is_believed, spare = _examined(model, state)
            # Where the noise is known, a misfit beyond it may well be that of a wrong latent.
            is_believed &= not (allows_misfit and has_known_noise)
            x[own], variance[own], z[own] = _signal(model, state, is_believed, spare, keys.select(own))
            status[own] = torch.where(is_believed, torch.where(state.is_settled, CONVERGED, MAX_ITERATIONS), STALLED)
            iterations[own] += state.steps
            starts[own] += 1
        if not len(trials := (status == STALLED).nonzero()[:, 0]):
            break
    error = variance.sum(1)
    expected = (error / (squared_norms(x) + error)).sqrt().nan_to_num(1.0)
    stats = {"iterations": iterations, "starts": starts, "expected_rre": expected}
    return Estimate(x, z, status, stats, spread=variance.sqrt())
