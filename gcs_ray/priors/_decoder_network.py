"""What the kinds whose prior is a torch module from latents to signals have in common."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError, option
from gcs_ray.core.limits import TRIAL_BYTES
from gcs_ray.core.prior import Network, PriorInfo
from gcs_ray.data.header import Architecture, Header
from gcs_ray.priors import networks

if TYPE_CHECKING:
    from torch import nn

Sizes = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]


def dense_info(built: Architecture, is_double: bool = True) -> PriorInfo:
    is_relu = built.activation == "relu"
    return PriorInfo(
        built.shape,
        built.widths[0],
        is_double=is_double,
        widths=built.widths,
        final=built.final,
        has_relu_layers=is_relu,
        is_homogeneous=not built.bias and {built.activation, built.final} <= {"linear", "relu", "leaky_relu"},
        is_inverted=built.inverted,
    )


def as_trained(info: PriorInfo, header: Header) -> PriorInfo:
    """With what a file from `gcs-ray train` says of its training."""
    trained_on: Literal["mnist", "other"] = "mnist" if header.is_mnist else "other"
    return replace(info, is_inverted=header.architecture.inverted, has_unit_scale=True, trained_on=trained_on)


class DecoderNetwork(Network):
    """A subclass implements `make_module`. Overriding `describe` too spares the driver from loading torch."""

    precision: Literal["float32", "float64"] | None = None
    shape: Sizes | None = None

    def make_module(self, keys: Keys) -> nn.Module:
        """The module, on the CPU. Any random weights come from `keys`, a batch of one."""
        raise NotImplementedError

    def prepared(
        self, module: nn.Module, keys: Keys, latent_shape: Sizes | None = None, copy: bool = True
    ) -> networks.Decoder:
        precision = self.precision or "auto"
        return networks.prepare(
            module, latent_shape, device=keys.device, precision=precision, shape=self.shape, copy=copy
        )

    def build(self, keys: Keys) -> networks.Decoder:
        return self.prepared(self.make_module(keys.on("cpu")), keys)

    def describe(self) -> PriorInfo:
        return networks.observed_info(self.build(Keys.of(0)))

    def describe_dense(self, built: Architecture) -> PriorInfo:
        widths = built.widths
        if self.shape and math.prod(self.shape) != widths[-1]:
            raise InputError(f"{option('shape', list(self.shape))} does not hold the network's {widths[-1]} outputs")
        if (size := 8 * sum(a * b for a, b in pairwise(widths))) > TRIAL_BYTES:
            raise InputError(f"widths {list(widths)} need {size / 2**30:,.1f} GiB; the limit is {TRIAL_BYTES >> 30}")
        return dense_info(replace(built, shape=self.shape or built.shape), self.precision != "float32")


class DrawnNetwork(DecoderNetwork):
    """`draw` numbers independent draws of the weights; with `redraw`, every trial has its own."""

    redraw: bool = False
    draw: NonNegativeInt | None = None

    @property
    def is_redrawn(self) -> bool:
        return self.redraw

    def build(self, keys: Keys) -> networks.Decoder:
        return super().build(keys.split(self.draw or 0))
