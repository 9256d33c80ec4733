"""The least-squares problem that the A and b of `recover` pose, from any of the forms in which they may be given."""

import numpy as np
import torch
from torch import Tensor

from gcs_ray.core.errors import InputError, option
from gcs_ray.core.operator import Domain, Operator
from gcs_ray.core.prior import Prior
from gcs_ray.core.problem import Fit
from gcs_ray.data.arrays import pairs_as_complex
from gcs_ray.operators import Dense, Function, Identity


def _in_double(value: object, name: str) -> Tensor:
    """The argument `name` as a finite float64 or complex128 tensor on the CPU."""
    try:
        tensor = (
            value.detach().to("cpu", copy=value.is_inference())
            if isinstance(value, Tensor)
            else torch.from_numpy(np.array(value, np.result_type(np.asarray(value), float)))
        )
        tensor = tensor.to(torch.complex128 if tensor.is_complex() else torch.float64).resolve_conj()
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from None
    if not np.isfinite(tensor.numpy(force=True)).all():
        raise InputError(f"{name} holds NaN or infinite values")
    return tensor


def _operator(given: object, prior: Prior) -> Operator:
    if given is None:
        return Identity(prior.info.domain)
    if isinstance(given, Operator):
        return given.to("cpu", torch.float64)
    if callable(given):
        return Function(given, prior.shape, is_complex=prior.is_complex)
    matrix = _in_double(given, "A")
    if matrix.ndim not in (2, 3) or not matrix.numel():
        raise InputError(f"A must have shape (m, {prior.n}) or (B, m, {prior.n}), not {tuple(matrix.shape)}")
    domain = prior.info.domain if matrix.shape[-1] == prior.n else Domain((matrix.shape[-1],))
    return Dense(domain, matrix.contiguous())


def _output_shape(operator: Operator) -> tuple[int, ...]:
    """The shape in which b may hold one signal's measurements, if they need not be flat."""
    if isinstance(operator, Function):
        return operator.output_shape
    return operator.domain.shape if isinstance(operator, Identity) else ()


def _flat_target(target: Tensor, operator: Operator, is_complex: bool) -> Tensor:
    """b as (m,) or (B, m), from the shape that the operator gives, or with its complex parts on an axis of 2."""
    layout = _output_shape(operator)
    if is_complex and not target.is_complex() and target.ndim > 1:
        endings = {(operator.m,), layout} - {()}
        joined = (pairs_as_complex(target.numpy(), axis) for axis in (-1, 0) if target.shape[axis] == 2)
        fitting = (torch.from_numpy(b) for b in joined if any(b.shape[-len(end) :] == end for end in endings))
        target = next(fitting, target)
    return target.flatten(-len(layout)) if layout and tuple(target.shape[-len(layout) :]) == layout else target


def pose_problem(prior: Prior, A: object, b: object, magnitude: bool, noise: float | None) -> tuple[Fit, bool]:
    """The problem for a batch of signals, on the CPU; and whether b was a single signal's, without a batch axis."""
    operator = _operator(A, prior)
    is_complex = (operator.is_complex or prior.is_complex) and not magnitude
    target = _flat_target(_in_double(b, "b"), operator, is_complex)
    is_single, (m, n) = target.ndim == 1, operator.shape
    target = target[None] if is_single else target
    if n != prior.n:
        raise InputError(f"A acts on signals of {n} entries, but the decoder's have {prior.n}")
    if target.ndim != 2 or target.shape[1] != m or not len(target) or operator.batch not in (None, len(target)):
        wanted = f"({operator.batch}, {m})" if operator.batch else f"({m},) or (B, {m})"
        raise InputError(f"b must have shape {wanted} to match A, not {tuple(target.squeeze(0).shape)}")
    if target.is_complex() and not is_complex:
        if target.imag.any():
            raise InputError("b is complex, but magnitudes, or a real A on real signals, give real measurements")
        target = target.real
    if is_complex and not target.is_complex():
        # Off the command line, this option is an argument in Python and not a line of a spec.
        magnitudes = option("magnitude", True).replace(" = true", "=True")
        raise InputError(f"b is real, but the measurements are complex; for their magnitudes give {magnitudes}")
    if isinstance(operator, Dense) and operator.batch is None and len(target) == 1:
        # Solvers multiply a shared matrix into the network's last layer. For one signal that costs more than it saves.
        operator = Dense(operator.domain, operator.matrix[None])
    levels = None if noise is None else target.real.new_full([len(target)], noise)
    return Fit(operator, target, magnitude, levels), is_single
