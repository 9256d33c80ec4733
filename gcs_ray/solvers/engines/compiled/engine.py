"""Run a rule on the compiled path. A kernel takes trials one at a time, so none affects another's rounding."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gcs_ray.core import iterates
from gcs_ray.core.batches import real_view
from gcs_ray.core.problem import Fit
from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.solvers.engines import rules
from gcs_ray.solvers.engines.annealing import prior_variances
from gcs_ray.solvers.engines.compiled import least_squares, loops
from gcs_ray.solvers.engines.compiled.layout import aligned, lay_out, layer_row, new_coast, new_model, new_singles
from gcs_ray.solvers.engines.compiled.measured import measured_layer
from gcs_ray.solvers.engines.compiled.tracking import ACTIVATION, LEAKY, LINEAR, WIDTH, width_for
from gcs_ray.solvers.engines.descent import AnnealedStart, Descent

# From this size of latent on, a Jacobian in float32 saves more than tracking one in float64 does.
_LARGEST_TRACKED_LATENT = 40


def _with_constant(latents: Tensor, inputs: int) -> np.ndarray:
    """A network with biases has one more input, which is always 1."""
    values = np.ones((len(latents), inputs))
    values[:, : latents.shape[1]] = latents.numpy(force=True)
    return values


def generate_compiled(decoder: Decoder, latents: Tensor, trials: np.ndarray | None = None) -> Tensor:
    """G(z) for each row, to the same bits whatever the other rows are. `trials` says whose network each takes."""
    network, signals = decoder.remember(lay_out), np.empty((len(latents), decoder.n))
    offsets = network.stride * (np.arange(len(latents)) if trials is None else trials)
    loops.generate(
        new_model(network, network.layers, aligned(1)), offsets, _with_constant(latents, network.inputs), signals
    )
    # The kernel takes a unit that is NaN for one that is off.
    return torch.from_numpy(signals).masked_fill_(~latents.sum(1, keepdim=True).isfinite(), torch.nan)


class CompiledEngine:
    def __init__(self, decoder: Decoder, problem: Fit, rule: rules.Rule, traced: bool = False) -> None:
        assert not isinstance(rule, rules.NoisyDescent)
        self._decoder, self._k, self._rule, self._traced = decoder, decoder.k, rule, traced
        self._network = network = decoder.remember(lay_out)
        operator, layers, own = problem.operator, network.layers, aligned(1)
        # Folding a matrix that serves one trial costs more than the few Jacobians that Levenberg-Marquardt takes.
        single_use = operator.is_stored and operator.batch is not None and isinstance(rule, rules.LevenbergMarquardt)
        folded = layers[-1][ACTIVATION] == LINEAR and not (single_use or decoder.is_stacked)
        self._layer = measured_layer(decoder, problem, folded)
        if self._layer.inputs:
            outputs = self._layer.columns.shape[1]
            layers = [*(layers[:-1] if folded else layers), layer_row(-1, outputs, LINEAR)]
            own = aligned(self._layer.inputs * width_for(outputs))
        self._own_shape = self._layer.inputs, layers[-1][WIDTH]
        models = [new_model(network, layers, own) for _ in range(1 + isinstance(rule, rules.Negation))]
        self._sides: list[Any] = [part for model in models for part in (model, new_coast(network, model, decoder.k))]
        self._targets = real_view(problem.target).contiguous().numpy()
        self._group = (1 + operator.is_complex) * problem.magnitude

    def _least_squares(
        self, batch: loops.Batch, rule: rules.LevenbergMarquardt, annealed: AnnealedStart | None
    ) -> None:
        model, coast = self._sides
        activations, variances = model.layers[:, ACTIVATION].copy(), np.zeros_like(model.variances)
        tracked = [*(activations >= LEAKY), True].index(True) + 1 if self._k <= _LARGEST_TRACKED_LATENT else 1
        if annealed:
            schedule, centres, scales = annealed.schedule, annealed.centres.numpy(), annealed.scales.numpy()
            for row, own in zip(variances, self._decoder.remember(prior_variances), strict=False):
                # A last layer that was folded into the measurement is linear, and has no use for its row.
                row[: len(own)] = own[: len(row)]
        else:
            schedule, centres, scales = rules.Annealing(0, 0.0, 0.0), np.empty((0, 0)), np.empty(0)
        settings = least_squares.Settings(
            rule.max_iterations,
            float(rule.tolerance),
            rule.patience,
            min(tracked, len(activations)),
            schedule,
            np.ascontiguousarray(centres),
            scales,
            variances,
            activations,
            coast.curvature,
            np.empty((self._k, self._k)),
        )
        singles = new_singles(self._decoder, model, self._own_shape, bool(annealed) or tracked <= len(activations))
        least_squares.levenberg_marquardt(model, singles, self._layer, batch, settings)

    def _report(self, batch: loops.Batch, kept: np.ndarray) -> None:
        slots, places = np.nonzero(kept < batch.iterations[:, None])
        latents = np.concatenate([batch.iterates[slots, places], batch.z[:, : self._k]])
        trials = np.concatenate([batch.trials[slots], batch.trials])

        def decode(rows: np.ndarray) -> Tensor:
            return generate_compiled(self._decoder, torch.from_numpy(latents[rows]), trials[rows])

        counts = np.concatenate([kept[places], batch.iterations])
        iterates.report_recorded(np.arange(len(trials)), trials, counts, decode=decode)

    def descend(
        self, trials: Tensor, starts: Tensor, annealed: AnnealedStart | None = None, most: int | None = None
    ) -> Descent:
        rule = self._rule._replace(max_iterations=most) if most else self._rule
        count, inputs = len(trials), self._network.inputs
        most = rule.max_iterations + (annealed.schedule.steps if annealed else 0)
        kept = iterates.kept_iterations(most) if iterates.is_wanted() else np.empty(0, np.int64)
        places = np.full(most + 1, -1, np.int32)
        places[kept] = np.arange(len(kept))
        batch = loops.Batch(
            trials.contiguous().numpy(),
            self._targets,
            self._network.stride,
            self._group,
            float(rule.penalty),
            self._k,
            z=_with_constant(starts, inputs),
            loss=np.empty(count),
            iterations=np.empty(count, np.int64),
            status=np.empty(count, np.int64),
            history=np.empty(most + 1),
            places=places,
            iterates=np.empty((count, len(kept), self._k)),
            work=np.empty((3, inputs)),
        )
        arguments = *self._sides, self._layer, batch, float(rule.tolerance)
        if isinstance(rule, rules.Adam):
            loops.adam(*arguments, float(rule.lr))
        elif isinstance(rule, rules.Negation):
            loops.negation(*arguments, float(rule.step))
        else:
            self._least_squares(batch, rule, annealed)
        if len(kept):
            self._report(batch, kept)
        trace = torch.from_numpy(batch.history[: batch.iterations[-1] + 1]) if self._traced else None
        z, loss, iterations, status = map(torch.from_numpy, (batch.z, batch.loss, batch.iterations, batch.status))
        return Descent(z[:, : self._k], loss, iterations, status, trace)
