"""Whether measurements can single out a signal in a decoder's range."""

import torch
from torch import Tensor

from gcs_ray.core.batches import real_view
from gcs_ray.core.draws import Keys
from gcs_ray.core.limits import LARGEST_DENSE_LATENT
from gcs_ray.core.prior import Prior
from gcs_ray.core.problem import Fit


def _rank(vectors: Tensor) -> Tensor:
    vectors = real_view(vectors)
    squares = torch.linalg.eigvalsh(vectors @ vectors.mT)
    rank: Tensor = (squares > 1e-12 * squares[..., -1:]).sum(-1)
    return rank


@torch.no_grad()
def sample_signals(prior: Prior, count: int) -> Tensor:
    latents = Keys.of(0, device=prior.device).split("samples").normal(count, prior.k)[0]
    return torch.cat([prior.decode(part) for part in latents.split(32)]).to(prior.info.domain.dtype).nan_to_num(0, 0, 0)


def _differences(prior: Prior) -> tuple[Tensor, Tensor]:
    differences = sample_signals(prior, prior.k + 2).diff(dim=0)
    return differences, _rank(differences)


def is_determined(prior: Prior, problem: Fit) -> Tensor:
    """False for a trial whose measurements see no more than k directions of the range.

    It takes k + 1 to pick one point of a curved k-dimensional set. Counting on differences of generated signals
    discounts repeated rows, zero rows and pixels that the decoder never changes; for a very large latent, the
    measurements are only counted. True is no guarantee.
    """
    real_measurements = real_view(problem.target).shape[1]
    if prior.k > LARGEST_DENSE_LATENT:
        return torch.full([len(problem)], real_measurements > prior.k, device=prior.device)
    differences, needed = prior.remember(_differences)
    seen = _rank(problem.operator.forward_shared(differences)).clamp(max=real_measurements)
    return (seen >= needed).expand(len(problem))
