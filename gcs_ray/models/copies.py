"""Copy a user's module to another device or precision, including what `Module.to` and `deepcopy` get wrong."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from gcs_ray.models.mlp import MLP
from gcs_ray.runtime.errors import InputError, option


def usable_device(device: str | torch.device) -> torch.device:
    """The device of this name. Raises InputError if torch cannot put a tensor on it."""
    try:
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"{option('device', str(device))} cannot be used: {str(error).splitlines()[0]}") from None
    return torch.device(device)


def unwrapped(module: nn.Module) -> nn.Module:
    """The module inside any `torch.compile`, `DataParallel` or `DistributedDataParallel` wrapper."""
    module = getattr(module, "_orig_mod", module)
    return module.module if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) else module


def _attributes(module: nn.Module) -> list[Tensor]:
    """Tensors held as plain attributes, which `Module.to` does not see."""
    return [value for part in module.modules() for value in vars(part).values() if isinstance(value, Tensor)]


def set_precision(module: nn.Module, dtype: torch.dtype) -> None:
    """Like `module.to(dtype)`, but complex weights stay complex, and plain tensor attributes are converted too."""
    for tensor in (*module.parameters(), *module.buffers(), *_attributes(module)):
        if tensor.is_floating_point() or tensor.is_complex():
            tensor.data = tensor.data.to(dtype.to_complex() if tensor.is_complex() else dtype)


@torch.no_grad()
def copy_of(module: nn.Module, device: torch.device | str = "cpu") -> nn.Module:
    """A deep copy, whose plain tensor attributes are on `device`."""
    # A tensor that a hook computed, as weight_norm's does, cannot be deep-copied; its value can.
    copies: dict[int, Any] = {id(tensor): tensor.detach().to(device, copy=True) for tensor in _attributes(module)}
    # A class's own __reduce__ may rebuild its base class, as StyleGAN's does, so such parts are copied by their state.
    rebuilt = [part for part in module.modules() if _has_own_reduce(part)]
    copies |= {id(part): object.__new__(type(part)) for part in rebuilt}
    try:
        for part in rebuilt:
            vars(copies[id(part)]).update(copy.deepcopy(vars(part), copies))
        return copy.deepcopy(module, copies)
    except Exception as error:
        raise InputError(f"the decoder cannot be copied by copy.deepcopy: {error}") from error


def _has_own_reduce(part: nn.Module) -> bool:
    cls = type(part)
    is_custom = cls.__reduce__ is not object.__reduce__ or cls.__reduce_ex__ is not object.__reduce_ex__
    return is_custom and not hasattr(cls, "__deepcopy__")


def frozen(module: nn.Module, device: torch.device, dtype: torch.dtype) -> nn.Module:
    """The module in eval mode, taking no gradients. An MLP is copied; any other module is changed in place."""
    if type(module) is MLP:
        return module.frozen(device, dtype)
    module.eval()
    for part in module.modules():
        if isinstance(part, nn.RNNBase):
            # cuDNN differentiates these only in train mode, which without dropout computes the same.
            part.train().dropout = 0.0
    for parameter in module.parameters():
        parameter.requires_grad_(False)
    set_precision(module, dtype)
    return module.to(device)
