"""The contract of a prior, and of the `[[networks]]` entry that builds one."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar

from gcs_ray.core.draws import Keys
from gcs_ray.core.entry import Entry
from gcs_ray.core.operator import Domain

if TYPE_CHECKING:
    import torch

Result = TypeVar("Result")
# What a prior offers a solver: nothing but the form of the signals, `decode(z)`, or `denoise(x, sigma)`.
# A mixture is a denoiser whose posterior has a closed form. Only a decoder has latents; for the others k is 0.
Role = Literal["none", "decoder", "denoiser", "mixture"]


@dataclass(frozen=True)
class PriorInfo:
    """What can be known about a prior without loading torch, which is enough to check a spec."""

    shape: tuple[int, ...]
    k: int
    is_complex: bool = False
    is_double: bool = True  # It computes in float64.
    widths: tuple[int, ...] = ()  # From k to n, if it is fully connected.
    final: str = ""  # The last activation, if it is fully connected.
    has_relu_layers: bool = False  # It is fully connected, with ReLUs between the layers.
    is_homogeneous: bool = False  # G(c z) = c G(z) for c > 0.
    has_encoder: bool = False
    is_inverted: bool = False  # It was trained on 1 - image.
    is_signed: bool = False  # Its images seem to span [-1, 1].
    has_unit_scale: bool = False  # It was made for images with values of about 1 at most.
    trained_on: Literal["nothing", "mnist", "other"] = "nothing"
    role: Role = "decoder"
    activation_bytes: int = 0  # The memory of one trial's pass with gradients, where it is known.
    value_range: tuple[float, float] | None = None  # Of the images that it was made for, where that is known.
    module_depth: int = 0  # How many layers with weights a decoder has, if it is not fully connected.

    def serves(self, role: Role) -> bool:
        """Whether it will do for a solver that needs this kind of prior."""
        return role in ("none", self.role) or (role, self.role) == ("denoiser", "mixture")

    @property
    def n(self) -> int:
        return math.prod(self.shape)

    @property
    def weight_count(self) -> int:
        """Without biases, if it is fully connected."""
        return sum(inputs * outputs for inputs, outputs in pairwise(self.widths))

    @property
    def is_relu_stack(self) -> bool:
        """Whether it is a network as the papers' theory has them."""
        return self.has_relu_layers and self.final in ("linear", "relu", "sigmoid")

    @property
    def domain(self) -> Domain:
        return Domain(self.shape, self.is_complex)


@dataclass(frozen=True, eq=False)
class Prior:
    """A model of the signals, ready to compute on `device` in the real precision `dtype`."""

    info: PriorInfo
    dtype: torch.dtype
    device: torch.device
    _remembered: dict[object, tuple[tuple[object, ...], Any]] = field(default_factory=dict, init=False, repr=False)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one signal."""
        return self.info.shape

    @property
    def n(self) -> int:
        return self.info.n

    @property
    def k(self) -> int:
        return self.info.k

    @property
    def is_complex(self) -> bool:
        return self.info.is_complex

    def decode(self, z: torch.Tensor) -> torch.Tensor:
        """Flat signals (B, n) from latents (B, k), with gradients."""
        raise NotImplementedError

    def __call__(self, z: torch.Tensor) -> torch.Tensor:
        return self.decode(z)

    def remember(self, function: Callable[..., Result], *arguments: object) -> Result:
        """`function(self, *arguments)`, which is computed again only if the arguments differ from the last call's."""
        if function not in self._remembered or self._remembered[function][0] != arguments:
            self._remembered.pop(function, None)  # The old result may be large, so it goes first.
            self._remembered[function] = arguments, function(self, *arguments)
        result: Result = self._remembered[function][1]
        return result


class Network(Entry):
    """A kind of prior. For one that is a torch module from latents to signals, subclass `DecoderNetwork`."""

    section: ClassVar[str] = "network"

    @property
    def is_redrawn(self) -> bool:
        """Whether each trial has a network of its own."""
        return False

    def describe(self) -> PriorInfo:
        """Called in the driver before any work. Raises InputError if the options make no prior."""
        raise NotImplementedError

    def build(self, keys: Keys) -> Prior:
        """The prior, on the device of `keys`: a batch of one, for any random weights."""
        raise NotImplementedError

    def build_stacked(self, keys: Keys) -> Prior:
        """With `takes_stacked_priors`: the networks that `build` gives for each of the `keys`, as one prior."""
        raise NotImplementedError
