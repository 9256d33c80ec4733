"""What can be learnt about a user's module by looking at it and running it.

No finite sample can rule out a clamp that seldom acts, so a ReLU stack must pass two tests. Every operation
that touches the latent must be one that such a stack uses; and the stack built from the layers seen must give
the module's own output, on latents from tiny to huge.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gcs_ray.core.errors import InputError, option
from gcs_ray.priors.networks.mlp import MLP

_STEPS = {"linear": "L", "relu": "R", "sigmoid": "S", "special_expit": "S"}
_STACK = re.compile(r"(?:LR+)*L(R+|S|)")
_FINALS = {"": "linear", "R": "relu", "S": "sigmoid"}
_RESHAPES = ("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "contiguous", "clone")
_CASTS = ("to", "float", "double", "type_as")
_QUERIES = ("__get", "__len", "size", "dim", "numel")
_SCALES = (1e-6, 1e-2, 0.3, 1.0, 3.0, 1e2, 1e6)


def guess_latent_shape(module: nn.Module) -> tuple[int, ...]:
    """The module's own `latent_shape`, or the input of its first layer."""
    if declared := getattr(module, "latent_shape", None):
        return (declared,) if isinstance(declared, int) else tuple(declared)
    for part in module.modules():
        # TorchScript keeps only the name of a layer's class.
        kinds = {getattr(part, "original_name", ""), *(cls.__name__ for cls in type(part).__mro__)}
        if isinstance(weight := getattr(part, "weight", None), Tensor) and not nn.parameter.is_lazy(weight):
            if "Linear" in kinds:
                return (weight.shape[1],)
            if kinds & {"ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"}:
                return (weight.shape[0], *[1] * (weight.ndim - 2))
        if part is not module and list(part.parameters(recurse=False)):
            break
    example = option("latent_shape", [100, 1, 1])
    raise InputError(f"the decoder does not reveal the shape of its latent; give it, as in {example}")


class _Recorder(TorchFunctionMode):
    """Notes what happens to a latent and all that comes of it, and stops at what no ReLU stack does."""

    def __init__(self, z: Tensor) -> None:
        super().__init__()
        self.steps = ""
        self.weights: list[Tensor] = []
        self.biases: list[Tensor | None] = []
        self._derived = [z]

    def _is_derived(self, value: object) -> bool:
        if isinstance(value, list | tuple):
            return any(self._is_derived(inner) for inner in value)
        return any(value is tensor for tensor in self._derived)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if not self._is_derived([*args, *kwargs.values()]):
            return func(*args, **kwargs)
        name = func.__name__.rstrip("_")
        is_idle_dropout = "dropout" in name and kwargs.get("training") is False
        if not (is_idle_dropout or name in (*_STEPS, *_RESHAPES, *_CASTS, *_QUERIES)):
            raise NotImplementedError(name)
        result = func(*args, **kwargs)
        if name == "linear":
            given = dict(zip(("input", "weight", "bias"), args, strict=False)) | dict(kwargs)
            self.weights.append(given["weight"])
            self.biases.append(given.get("bias"))
        self.steps += _STEPS.get(name, "")
        if isinstance(result, Tensor):
            self._derived.append(result)
        return result


@torch.no_grad()
def as_relu_stack(module: nn.Module, latent_shape: tuple[int, ...]) -> MLP | None:
    """The ReLU stack that computes the same as `module` in eval mode, if there is one. It shares its weights."""
    first = next((t for t in (*module.parameters(), *module.buffers()) if t.is_floating_point()), None)
    if first is None:
        return None
    generator = torch.Generator().manual_seed(0)
    draws = [s * torch.randn(2, *latent_shape, generator=generator, device="cpu") for s in _SCALES]
    z = torch.cat(draws).to(first)
    recorder = _Recorder(given := z.clone())
    try:
        with recorder:
            signals = module(given)
        if not (layout := _STACK.fullmatch(recorder.steps)):
            return None
        stack = MLP(
            [weight.detach() for weight in recorder.weights],
            [None if bias is None else bias.detach() for bias in recorder.biases],
            final=_FINALS[layout[1][:1]],
            signal_shape=signals.shape[1:],
        )
        # The same products in the same precision: only the order of a sum can differ.
        expected = stack(z.flatten(1))
        error = (signals.flatten(1) - expected).abs().amax(1)
    except Exception:
        # Whatever is wrong with a module is reported where it is run for what it is.
        return None
    is_equal = (error <= 16 * torch.finfo(z.dtype).eps * expected.abs().amax(1)).all()
    return stack if is_equal and signals.dtype == z.dtype else None
