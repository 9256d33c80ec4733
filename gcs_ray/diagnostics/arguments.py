"""Checks and conversions of the diagnostics' arguments. Each raises InputError, with the argument's name."""

import math
from numbers import Integral

import numpy as np
import torch
from torch import Tensor

from gcs_ray.contracts.operator import Domain, Operator
from gcs_ray.models.decoder import Decoder
from gcs_ray.models.mlp import MLP
from gcs_ray.operators.matrices import Dense
from gcs_ray.runtime.errors import InputError


def require_count(argument: str, value: int, least: int = 1, most: float = math.inf) -> None:
    if not isinstance(value, Integral) or not least <= value <= most:
        limits = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{argument} = {value!r} must be a whole number {limits}")


def require_inside(argument: str, value: float, low: float, high: float = math.inf) -> None:
    if not low < value < high:
        raise InputError(f"{argument} = {value!r} must lie strictly between {low} and {high}")


def as_finite(argument: str, values: object) -> Tensor:
    """An array, tensor or list of finite numbers, as a tensor in double precision."""
    tensor = torch.as_tensor(values, dtype=torch.float64 if isinstance(values, list | tuple) else None)
    if not tensor.numel() or not tensor.isfinite().all():
        raise InputError(f"{argument} is empty or holds NaN or infinity")
    return tensor.detach().to(torch.promote_types(tensor.dtype, torch.float64))


def as_layer(weight: Tensor | np.ndarray) -> Tensor:
    """A layer's weight matrix, in double precision."""
    weight = as_finite("weight", weight)
    if weight.ndim != 2 or weight.is_complex() or not weight.any():
        raise InputError(
            f"weight must be a real matrix (n, k) that is not all zero; its shape is {tuple(weight.shape)}"
        )
    return weight


def as_operator(operator: Operator | Tensor | np.ndarray, decoder: Decoder) -> Operator:
    """One operator on the decoder's signals, in double precision on its device."""
    if not isinstance(operator, Operator):
        matrix = as_finite("the measurement matrix", operator)
        if matrix.ndim != 2:
            raise InputError(f"the measurement matrix must have shape (m, n), not {tuple(matrix.shape)}")
        operator = Dense(Domain(tuple(matrix.shape[1:])), matrix)
    if operator.shape[1] != decoder.n:
        raise InputError(f"the operator takes {operator.shape[1]} entries, but the decoder's signals have {decoder.n}")
    if operator.batch not in (None, 1):
        raise InputError(f"give one operator, not a batch of {operator.batch}")
    return operator.to(decoder.device, torch.float64)


def require_relu_stack(decoder: Decoder, purpose: str) -> MLP:
    """The decoder's fully connected ReLU network. `purpose` says in the message what needed one."""
    if decoder.stack is None:
        raise InputError(f"{purpose} needs a fully connected ReLU network, and this decoder is not one")
    return decoder.stack
