"""Gaussian weights. The sizes are `widths`; or k, then `depth` layers that each grow by `expansion`."""

from __future__ import annotations

from functools import lru_cache
from itertools import count
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError
from gcs_ray.core.lazy import torch
from gcs_ray.core.prior import PriorInfo
from gcs_ray.data.header import Architecture
from gcs_ray.priors import networks
from gcs_ray.priors._decoder_network import DrawnNetwork


class RandomNetwork(DrawnNetwork):
    takes_stacked_priors: ClassVar[bool] = True

    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=2)] | None = None
    k: PositiveInt | None = None
    expansion: Annotated[float, Field(gt=0, le=1e6)] | None = None
    depth: Annotated[int, Field(ge=1, le=32)] | None = None
    final: Literal["relu", "linear", "sigmoid"] = "relu"
    bias: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if {self.k is None, self.expansion is None, self.depth is None} != {self.widths is not None}:
            raise InputError("give either widths, or all of k, expansion and depth")
        return self

    @property
    def sizes(self) -> tuple[int, ...]:
        k, expansion, depth = self.k or 1, self.expansion or 1, self.depth or 1
        return self.widths or tuple(max(1, round(k * expansion**layer)) for layer in range(depth + 1))

    def default_label(self) -> str:
        return "-".join(map(str, ["random", *(self.widths or ())]))

    def describe(self) -> PriorInfo:
        return self.describe_dense(Architecture(self.sizes, self.sizes[-1:], final=self.final, bias=self.bias))

    def make_module(self, keys: Keys) -> networks.MLP:
        draws = count()
        return networks.gaussian_mlp(
            self.sizes, lambda shape: keys.normal(*shape, draw=next(draws))[0], self.final, self.bias
        )

    def build_stacked(self, keys: Keys) -> networks.StackedDecoder:
        own, draws = keys.split(self.draw or 0), count()
        layers = networks.gaussian_layers(self.sizes, lambda shape: own.normal(*shape, draw=next(draws)), self.bias)
        return networks.StackedDecoder.like(_typical(self, keys.device), *layers)


@lru_cache(maxsize=1)
def _typical(network: RandomNetwork, device: torch.device) -> networks.Decoder:
    return network.build(Keys.of(0, device=device).split("typical"))
