"""Scores of recovered signals against a reference, by the formulas of a sweep."""

import numpy as np
import torch
from torch import Tensor

from gcs_ray.contracts.signal import Truth
from gcs_ray.contracts.solver import Estimate
from gcs_ray.data.pictures import is_picture
from gcs_ray.data.scans import middle
from gcs_ray.metrics.ssim import SsimMetric
from gcs_ray.metrics.standard import aligned, standard_scores
from gcs_ray.runtime.errors import InputError


def _matched(x: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    """Both as (B, *shape). Images that are larger than the reference are cropped in the centre, as fastMRI does."""
    x, ours = x.reshape(len(x), *x[0].squeeze().shape or (1,)), tuple(x[0].squeeze().shape)
    theirs = tuple(reference.squeeze().shape)
    if len(x) == 1 or theirs[:1] == (len(x),):
        theirs = theirs[len(x) > 1 :]
        if np.prod(theirs) == np.prod(ours) and (theirs == ours or 1 in (len(theirs), len(ours))):
            shape = max(ours, theirs, key=len)
            return x.reshape(len(x), *shape), reference.reshape(len(x), *shape)
        if len(theirs) == len(ours) > 1 and theirs[:-2] == ours[:-2] and (np.array(theirs) <= ours).all():
            x = x[middle(ours[-2:], theirs[-2:])]
            return x, reference.reshape(x.shape)
    raise InputError(
        f"the reference has shape {list(reference.shape)}, but must have {list(x.squeeze(0).shape)} as the result "
        "does, or be a crop of its centre"
    )


def scores(x: Tensor, reference: Tensor, hides_sign: bool) -> dict[str, Tensor]:
    """`rre`, `psnr` and, for images, `ssim` of signals x (B, *shape). A real reference for complex x is a magnitude."""
    x, reference = _matched(x, reference)
    shape, x, reference = tuple(x.shape[1:]), x.flatten(1), reference.flatten(1)
    is_scan = x.is_complex() or reference.is_complex()
    if x.is_complex() and not reference.is_complex() and (reference >= 0).all():
        x = x.abs()
    x, reference = (one.to(torch.promote_types(x.dtype, reference.dtype)) for one in (x, reference))
    # One peak serves all the signals, as it does the slices of a volume.
    truth = Truth(reference, shape, peak=float(reference.abs().max() if is_scan else reference.max() - reference.min()))
    estimate, ssim = Estimate(aligned(x, reference) if hides_sign else x), SsimMetric(kind="ssim")
    found = {name: values for name, values in standard_scores(truth, estimate).items() if name in ("rre", "psnr")}
    if is_picture(shape) and min(shape[-2:]) >= ssim.window:
        found["ssim"] = ssim.score(truth, estimate)
    return found
