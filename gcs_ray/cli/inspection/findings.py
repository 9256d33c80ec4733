"""What `gcs-ray inspect` says about a decoder. Each section yields its lines and saves its files."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from gcs_ray import diagnostics
from gcs_ray.cli.file_options import basis_matrix
from gcs_ray.cli.inspection import figures
from gcs_ray.diagnostics.arguments import require_relu_stack
from gcs_ray.diagnostics.samples import affordable_passes, draw_latents, generate, random_stream
from gcs_ray.models.decoder import Decoder
from gcs_ray.models.mlp import MLP
from gcs_ray.operators.bases import Basis, as_basis
from gcs_ray.runtime.errors import InputError
from gcs_ray.runtime.files import write_atomically
from gcs_ray.runtime.overrides import attribute
from gcs_ray.runtime.progress import Progress
from gcs_ray.solvers.latent.choice import can_compile

Line = tuple[str, str]  # A label and its text.
SAMPLES = 16


@dataclass(frozen=True)
class Request:
    """The options of `gcs-ray inspect`, under the names that its help gives them."""

    out: Path
    basis: str
    pairs: int | None
    m: tuple[int, ...]
    sampler: str
    wdc: bool
    expansions: tuple[float, ...]
    k: tuple[int, ...]
    outputs: tuple[int, ...]
    landscape: bool
    mask: int | None
    trials: int
    steps: int
    seed: int


def _save_array(path: Path, array: np.ndarray) -> str:
    content = io.BytesIO()
    np.save(content, array)
    write_atomically(path, content.getvalue())
    return str(path)


def _samples(decoder: Decoder, seed: int) -> Tensor:
    return generate(decoder, draw_latents(decoder, random_stream(seed), SAMPLES))


def _fitness(decoder: Decoder, request: Request) -> Iterator[Line]:
    checks = diagnostics.check_decoder(decoder, seed=request.seed)
    for check in checks:
        yield check.name, f"{check.verdict}: {check.detail}"
    if checks[-1].verdict == "failed":
        raise InputError(f"the decoder is not fit to use; see '{checks[-1].name}' above")
    is_compiled = can_compile(decoder.info, False, decoder.device.type)
    yield "solver path", "compiled" if is_compiled else f"batched torch, on {decoder.device}"
    samples = decoder.remember(_samples, request.seed).reshape(-1, *decoder.shape).cpu().numpy()
    yield "samples", figures.save_samples(samples, request.out)
    warned = any(check.verdict == "warning" for check in checks)
    yield "verdict", "fit to use, but read the warnings" if warned else "fit to use"


def _local_coherences(decoder: Decoder, request: Request, basis: Basis) -> Iterator[Line]:
    norms = diagnostics.measurement_norm(normalize(decoder.remember(_samples, request.seed)), basis)
    yield "measurement norm", f"{norms.median():.3f} of a typical sample's length"
    pairs = affordable_passes(decoder, 2000)
    local = diagnostics.local_coherences(decoder, basis, pairs=pairs, seed=request.seed)
    spread = f"largest {local.max():.3f} at row {local.argmax()}, median {np.median(local):.3g}"
    yield "local coherences", f"{spread} ({pairs:,} differences)"
    gain = local.max() ** 2 / np.square(local).mean()
    yield "", f"adapted sampling would divide the theoretical m by about {gain:,.0f}"


def _theorems(decoder: Decoder, bracket: diagnostics.CoherenceBracket) -> Iterator[Line]:
    widths = diagnostics.theorem_widths(decoder)
    alphas = [bracket.lower] if bracket.upper is None else [bracket.lower, bracket.upper]
    needed = " to ".join(f"{diagnostics.sample_complexity(widths, alpha):,.0f}" for alpha in alphas)
    factor = diagnostics.recovery_bound(0.5, noise=1)
    typical = diagnostics.typical_coherence_bound(diagnostics.theorem_widths(decoder, "linear"))
    yield "Theorem II.1", f"m = {needed} up to an unknown constant, so no guarantee,"
    yield "", f"for distortion 0.5 and error at most {factor:g} |noise| with probability 0.99"
    yield "Theorem III.2", f"{typical:.3f} up to an unknown constant, were the last layer Gaussian and linear"


def _coherence(decoder: Decoder, request: Request, basis: Basis) -> Iterator[Line]:
    yield from _local_coherences(decoder, request, basis)
    try:
        bracket = diagnostics.coherence_bracket(decoder, basis, pairs=request.pairs, seed=request.seed)
    except InputError as error:  # Its Jacobian cannot be computed. The solvers need none, so it is still fit.
        yield "coherence", f"not estimated: {error}"
        return
    sampled = f"pairs of regions: {bracket.pairs:,}; their floor: {bracket.floor:.3f}"
    if bracket.upper is None:
        yield "coherence", f"about {bracket.lower:.3f}, an estimate with no upper bound ({sampled})"
    else:
        yield "coherence", f"between {bracket.lower:.3f} and {bracket.upper:.3f} ({sampled})"
    if layer := bracket.last_layer:
        yield "last layer", f"{layer.value:.3f} by equation 2; rank {layer.rank}, so floor {layer.floor:.3f}"
    if decoder.stack is not None:
        yield from _theorems(decoder, bracket)


def _layers(decoder: Decoder, request: Request, stack: MLP) -> Iterator[Line]:
    regions = diagnostics.region_count(decoder, seed=request.seed)
    lemma, cover = (bound / math.log(10) for bound in (regions.log_bound, regions.log_cover_bound))
    yield "linear regions", f"at most 10^{lemma:.1f} by Lemma A.6, and 10^{cover:.1f} by Cover's count"
    if regions.on_loop is not None:
        yield "", f"{regions.on_loop:,} along one loop around the origin"
    relu_layers = list(stack.weights)[: None if stack.final == "relu" else -1]
    for number, weight in enumerate(relu_layers, 1):
        n, k = weight.shape
        remark = ", below the 2 that an injective layer needs" if n < 2 * k else ""
        yield f"layer {number}", f"{k:,} to {n:,}: expansion {n / k:.3g}{remark}"
        if request.wdc:
            wdc = diagnostics.wdc_deviation(weight, steps=request.steps, seed=request.seed)
            yield "", f"WDC deviation at least {wdc.sampled:.3f} by sampling, {wdc.ascended:.3f} by ascent"
    # Only the first layer is tried, since the layers before a later one may never produce its two inputs.
    if relu_layers and (witness := diagnostics.collision(relu_layers[0], stack.biases[0])):
        path = _save_array(request.out / "collision.npy", np.stack([witness.x.cpu(), witness.y.cpu()]))
        yield "Proposition A.1", f"two latents {witness.distance:.3g} apart give the same signal: {path}"


def _curves(decoder: Decoder, request: Request, basis: Basis) -> Iterator[Line]:
    trials, steps, seed = request.trials, request.steps, request.seed

    def saved(name: str, points: list[diagnostics.Point]) -> Line:
        return name, figures.save_curves(name, points, request.out)

    if request.m:
        sampler = request.sampler
        found = diagnostics.isometry_curves(
            decoder, request.m, basis, sampler=sampler, trials=trials, steps=steps, seed=seed
        )
        yield saved("isometry", found)
        if sampler != "gaussian":
            yield saved("tail", diagnostics.tail_curves(decoder, request.m, basis, trials=trials, seed=seed))
    if request.expansions:
        ks = request.k or (decoder.k,)
        yield saved("wdc", diagnostics.wdc_curves(ks, request.expansions, trials=trials, steps=steps, seed=seed))
    if request.outputs:
        found = diagnostics.typical_coherence_curves(
            decoder, request.outputs, is_complex=basis.is_complex, trials=trials, seed=seed
        )
        yield saved("typical-coherence", found)


def _landscape(decoder: Decoder, request: Request) -> Iterator[Line]:
    found = diagnostics.landscape(decoder, seed=request.seed)
    yield "figure", figures.save_landscape(found, request.out)
    if point := found.spurious:
        yield "spurious point", f"-{point.observed:.3f} z*; wide random layers give -{point.predicted:.3f} z*"


def _pattern(decoder: Decoder, request: Request, basis: Basis, m: int) -> Iterator[Line]:
    pattern = diagnostics.adapted_pattern(decoder, m, basis, seed=request.seed)
    yield "drawn", f"{m:,} rows with replacement, {pattern.mask.sum():,} of them distinct"
    for name, array in vars(pattern).items():
        yield name.replace("_", " "), _save_array(request.out / f"{name}.npy", array)


@contextmanager
def _counting_signals(decoder: Decoder, progress: Progress) -> Iterator[None]:
    """Count the signals that the decoder generates. Most of the time goes into those, so the count shows progress."""
    forward = decoder.module.forward

    def counted(latents: Tensor) -> Tensor:
        progress.advance(len(latents))
        signals: Tensor = forward(latents)
        return signals

    with attribute(decoder.module, "forward", counted):
        yield


def inspect(decoder: Decoder, request: Request, write: Callable[[str], None]) -> None:
    """Write each line as soon as it is known, since later sections can take long."""
    matrix = basis_matrix(request.basis)
    basis = as_basis(request.basis if matrix is None else torch.from_numpy(matrix), decoder.shape)
    if request.outputs or request.wdc:
        require_relu_stack(decoder, "--wdc" if request.wdc else "--outputs")
    sections = {
        "Fitness": _fitness(decoder, request),
        f"Coherence against {request.basis}": _coherence(decoder, request, basis),
    }
    if decoder.stack is not None:
        sections["Layers"] = _layers(decoder, request, decoder.stack)
    if request.m or request.expansions or request.outputs:
        sections["Curves"] = _curves(decoder, request, basis)
    if request.landscape:
        sections["Landscape"] = _landscape(decoder, request)
    if request.mask:
        sections["Adapted sampling"] = _pattern(decoder, request, basis, request.mask)
    with Progress(None, 0, "signals") as progress, _counting_signals(decoder, progress):
        for title, lines in sections.items():
            progress.write(write, title)
            for label, text in lines:
                progress.write(write, f"  {label:<18} {text}")
