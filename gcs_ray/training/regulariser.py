"""The coherence regulariser of Berk et al., on the last layer W and a basis U.

    paper    |U W|_{2->inf} + |W'W - I|_F             (their equation 3)
    authors  |U W|_{2->inf} + 100 |W'W - I|_F^2       (their notebooks)

The first term is the largest norm of a row of U W. The gradient is written out for speed: that of the first term needs
only one row of U, and W'W is symmetric. Autograd would use neither fact.
"""

import torch
from torch import Tensor

from gcs_ray.operators.bases import Basis

# Columns of W handled at a time, so that the intermediate results of a transform stay in a CPU's cache.
_BAND = 128


def _gram(weight: Tensor) -> Tensor:
    """W'W, a band of rows at a time from the diagonal on; symmetry gives the rest."""
    width = weight.shape[1]
    gram = weight.new_empty(width, width)
    for start in range(0, width, _BAND):
        band = weight[:, start : start + _BAND].T @ weight[:, start:]
        gram[start : start + _BAND, start:] = band
        gram[start:, start : start + _BAND] = band.T
    return gram


@torch.no_grad()
def add_regulariser_gradient(weight: Tensor, gradient: Tensor, basis: Basis, form: str, strength: float) -> Tensor:
    """Add `strength` times the regulariser's gradient at `weight` to `gradient`. Returns the regulariser's value."""
    columns = torch.cat([basis.forward(band.contiguous()) for band in weight.T.split(_BAND)])
    largest, index = (columns * columns.conj()).real.sum(0).sqrt().max(0, keepdim=True)
    direction = columns.index_select(1, index).conj() * (strength / largest)
    gradient += (basis.rows(index, weight.dtype).T * direction.T).real

    excess = _gram(weight)
    excess.diagonal().sub_(1)
    norm = excess.norm()
    if form == "paper":
        value, slope = norm, 2 / norm.clamp_min(torch.finfo(norm.dtype).eps)
    else:
        value, slope = 100 * norm**2, norm.new_tensor(400)
    gradient.addmm_(weight, excess.mul_(strength * slope))
    return largest[0] + value
