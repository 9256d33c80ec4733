"""The loss f(z) = |A G(z) - A G(z*)|^2 / 2 on a plane through z*, and its spurious critical point.

For a wide random ReLU network the gradient vanishes only near z*, the origin and -rho_d z* (Daskalakis et
al., Appendix C). For k = 2 the plane is the whole latent space.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gcs_ray.core.errors import InputError
from gcs_ray.diagnostics.arguments import as_finite, as_operator, measure, require_count, stream
from gcs_ray.diagnostics.coherence import batch_size
from gcs_ray.diagnostics.regions import theorem_widths
from gcs_ray.diagnostics.spans import affordable_passes, draw_latents, generate
from gcs_ray.operators import Identity, Operator
from gcs_ray.priors.networks.decoder import Decoder, prepare

REACH = 1.5


@dataclass(frozen=True)
class SpuriousPoint:
    """The loss is least along the ray through -z* at -`observed` z*. Wide random layers give `predicted`."""

    observed: float
    predicted: float


@dataclass(frozen=True)
class Landscape:
    """loss[i, j] is f(axis[j] plane[0] + axis[i] plane[1]).

    plane[0] is z*; plane[1] is orthogonal to it and as long. `spurious` is None unless the decoder is a ReLU
    network without biases.
    """

    axis: Tensor
    plane: Tensor
    loss: Tensor
    spurious: SpuriousPoint | None


def rho(depth: int) -> float:
    """rho_d: the cosine between the images of z and -z under `depth` infinitely wide random ReLU layers."""
    require_count("depth", depth)
    angle = math.pi
    for _ in range(depth):
        angle = math.acos(((math.pi - angle) * math.cos(angle) + math.sin(angle)) / math.pi)
    return math.cos(angle)


def _spurious_point(decoder: Decoder, operator: Operator, target: Tensor) -> SpuriousPoint | None:
    if not decoder.info.is_homogeneous or not (depth := len(theorem_widths(decoder)) - 2):
        return None
    # G(-r z*) = r G(-z*), so the loss along the ray is a parabola in r.
    wanted, opposite = measure(operator, generate(decoder, torch.stack([target, -target])))
    overlap = float(torch.vdot(opposite, wanted).real)
    return SpuriousPoint(overlap / float(opposite.norm()) ** 2 if overlap > 0 else 0.0, rho(depth))


def landscape(
    decoder: nn.Module | Decoder,
    operator: Operator | Tensor | None = None,
    *,
    target: Tensor | None = None,
    points: int | None = None,
    seed: int = 0,
) -> Landscape:
    """The loss on a grid of `points` x `points`: up to 101, and fewer for large decoders.

    The `operator` defaults to the identity, and the `target` z* to a random latent.
    """
    decoder = prepare(decoder)
    if decoder.k < 2:
        raise InputError("a landscape needs a latent of at least 2 entries")
    points = max(15, math.isqrt(affordable_passes(decoder, 101**2))) if points is None else points
    require_count("points", points, least=2)
    operator = as_operator(Identity(decoder.info.domain) if operator is None else operator, decoder)
    along, across = draw_latents(decoder, stream(seed), 2)
    if target is not None:
        along = as_finite("target", target).flatten().to(decoder.device)
        if len(along) != decoder.k or not along.any():
            raise InputError(f"target must be a non-zero latent of {decoder.k} entries")
    across = across - along * (across @ along) / (along @ along)
    plane = torch.stack([along, across * along.norm() / across.norm()])

    axis = torch.linspace(-REACH, REACH, points, dtype=torch.float64, device=decoder.device)
    latents = torch.cartesian_prod(axis, axis).flip(1) @ plane
    wanted = generate(decoder, along[None])
    misfits = [
        measure(operator, generate(decoder, part) - wanted).norm(dim=1) for part in latents.split(batch_size(decoder.n))
    ]
    loss = torch.cat(misfits).square().reshape(points, points) / 2
    return Landscape(axis, plane, loss, _spurious_point(decoder, operator, along))
