"""Let a user's function work on any device, although the tensors that it holds are on one."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary


class BroughtAlong(TorchFunctionMode):
    """Inside it, a tensor that meets one on `device` is replaced by its copy there, which is made once.

    Args:
        device: Where the function's input is.
        copies: Keeps the copies from call to call, for as long as their originals live.
    """

    def __init__(self, device: torch.device, copies: WeakIdKeyDictionary) -> None:
        super().__init__()
        self._device, self._copies = device, copies

    def _copy(self, tensor: Tensor) -> Tensor:
        if tensor.device == self._device:
            return tensor
        if tensor.grad_fn is not None:  # It was computed from the input, so its gradient must find the way back.
            return tensor.to(self._device)
        # A view such as `matrix.T` is a new object at each call, but what it looks at is not.
        base = tensor._base
        is_plain_view = base is not None and base.is_contiguous() and base.dtype == tensor.dtype
        if base is not None and is_plain_view and not (tensor.is_conj() or tensor.is_neg() or base.storage_offset()):
            return self._copy(base).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        if tensor not in self._copies or self._copies[tensor].device != self._device:
            self._copies[tensor] = tensor.detach().to(self._device)
        copy: Tensor = self._copies[tensor]
        return copy

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        devices = {leaf.device for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)}
        if len(devices) > 1 and self._device in devices:
            args, kwargs = tree_map_only(Tensor, self._copy, (args, kwargs))
        return function(*args, **(kwargs or {}))
