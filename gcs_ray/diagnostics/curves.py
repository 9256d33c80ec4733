"""Diagnostics swept over the number of measurements or a width, as rows ready for a table or a figure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn

from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError, require_choice
from gcs_ray.diagnostics.arguments import require_count, require_inside, stream
from gcs_ray.diagnostics.bounds import spikiness, tail_level, typical_coherence_bound
from gcs_ray.diagnostics.bracket import typical_coherence
from gcs_ray.diagnostics.isometry import SPANS, ascended_rric, norm_distortion, product_distortion
from gcs_ray.diagnostics.regions import theorem_widths
from gcs_ray.diagnostics.spans import affordable, draw_latents, generate, pair_spans, region_spans, span_count
from gcs_ray.diagnostics.wdc import wdc_deviation
from gcs_ray.operators import sampling
from gcs_ray.operators.bases import Basis, as_basis
from gcs_ray.priors.networks.decoder import Decoder, prepare

SAMPLERS = ("uniform", "bernoulli", "gaussian")
TAIL_PROBABILITY = 0.01
# 1 GB in float64.
LARGEST_MATRIX = 2**27


@dataclass(frozen=True)
class Point:
    """One `value` of a `quantity` at the swept value `x`."""

    quantity: str
    x: float
    trial: int
    value: float


def _require_ms(ms: Sequence[int], most: float) -> None:
    for m in ms:
        require_count("m", m, most=most)


def _require_matrix(rows: int, columns: int) -> None:
    if rows * columns > LARGEST_MATRIX:
        raise InputError(f"a Gaussian matrix of {rows:,} x {columns:,} would take more than 1 GB")


def isometry_curves(
    decoder: nn.Module | Decoder,
    ms: Sequence[int],
    basis: str | Tensor | Basis = "dct",
    *,
    sampler: str = "uniform",
    trials: int = 3,
    steps: int = 50,
    seed: int = 0,
) -> list[Point]:
    """Gen-RIP and RRIC against m, for `trials` random operators at each m and one set of spans for all."""
    decoder = prepare(decoder)
    transform = as_basis(basis, decoder.shape)
    require_choice("sampler", sampler, SAMPLERS)
    require_count("trials", trials)
    require_count("steps", steps, least=0)
    _require_ms(ms, math.inf if sampler == "gaussian" else decoder.n)
    if sampler == "gaussian":
        _require_matrix(max(ms, default=0), decoder.n)
    count = span_count(decoder, "spans", None, SPANS)
    pairs = list(pair_spans(decoder, count, stream(seed)))
    regions = list(region_spans(decoder, count, stream(seed)))

    points = []
    for m, trial in product(ms, range(trials)):
        rng, keys = stream(seed, m, trial), Keys.of(seed, m, [trial])
        operator = (
            sampling.gaussian(decoder.info.domain, m, keys)
            if sampler == "gaussian"
            else getattr(sampling, sampler)(transform, m, keys)
        ).to(decoder.device, torch.float64)
        values = {
            "Gen-RIP on differences": norm_distortion(operator, pairs),
            "Gen-RIP on the range": norm_distortion(operator, regions),
            "RRIC, sampled": (sampled := product_distortion(operator, regions)),
        }
        if steps:
            values["RRIC, ascended"] = max(sampled, ascended_rric(decoder, operator, steps, rng))
        points += [Point(quantity, m, trial, value) for quantity, value in values.items()]
    return points


def tail_curves(
    decoder: nn.Module | Decoder,
    ms: Sequence[int],
    basis: str | Tensor | Basis = "dct",
    *,
    trials: int = 3,
    seed: int = 0,
) -> list[Point]:
    """The level that |A x|^2 / |x|^2 passes with probability 1% for Bernoulli rows: bounded, and observed.

    Each trial fixes one x, a difference of two generated signals.
    """
    decoder = prepare(decoder)
    transform = as_basis(basis, decoder.shape)
    require_count("trials", trials)
    _require_ms(ms, decoder.n)
    points = []
    for trial in range(trials):
        rng = stream(seed, trial)
        signal = generate(decoder, draw_latents(decoder, rng, 2)).diff(dim=0)[0]
        peak = spikiness(signal, transform)
        energy = (transform.forward(signal / signal.norm()).abs().square()).cpu().numpy()
        for m in ms:
            # The rows of a Bernoulli draw are a uniform choice of binomial size, which is cheap when m << n.
            rng = stream(seed, trial, m)
            sizes = rng.binomial(decoder.n, m / decoder.n, max(500, affordable(2000, m)))
            gains = [energy[rng.choice(decoder.n, size, replace=False)].sum() for size in sizes]
            observed = float(np.quantile(gains, 1 - TAIL_PROBABILITY)) * decoder.n / m
            points.append(Point("observed", m, trial, observed))
            points.append(Point("Proposition A.7", m, trial, tail_level(peak, m, TAIL_PROBABILITY)))
    return points


def wdc_curves(
    ks: Sequence[int], expansions: Sequence[float], *, trials: int = 3, steps: int = 50, seed: int = 0
) -> list[Point]:
    """The WDC deviation of Gaussian n x k layers against n / k. By Theorem 3.2, k itself does not matter."""
    require_count("trials", trials)
    for k, expansion in product(ks, expansions):
        require_count("k", k)
        require_inside("expansion", expansion, 0)
        _require_matrix(math.ceil(k * expansion), k)
    points = []
    for k, expansion, trial in product(ks, expansions, range(trials)):
        n = max(1, round(k * expansion))
        rng = stream(seed, k, n, trial)
        found = wdc_deviation(torch.from_numpy(rng.standard_normal((n, k))), variance=1.0, steps=steps, seed=seed)
        points.append(Point(f"k = {k}, sampled", n / k, trial, found.sampled))
        if steps:
            points.append(Point(f"k = {k}, ascended", n / k, trial, found.ascended))
    return points


def typical_coherence_curves(
    decoder: nn.Module | Decoder,
    ns: Sequence[int],
    *,
    is_complex: bool = False,
    trials: int = 3,
    seed: int = 0,
) -> list[Point]:
    """The bracket under a Gaussian last layer against its height n, beside Theorem III.2's bound."""
    decoder = prepare(decoder)
    require_count("trials", trials)
    *inner, _ = theorem_widths(decoder, final="linear")
    for n in ns:
        require_count("n", n)
        _require_matrix(n, inner[-1])
    points = []
    for n, trial in product(ns, range(trials)):
        found = typical_coherence(decoder, n, is_complex=is_complex, seed=seed * trials + trial)
        values = {
            "Theorem III.2, up to a constant": typical_coherence_bound([*inner, n]),
            "upper bound": found.upper,
            "lower bound": found.lower,
            "floor": found.floor,
        }
        points += [Point(name, n, trial, value) for name, value in values.items() if value is not None]
    return points
