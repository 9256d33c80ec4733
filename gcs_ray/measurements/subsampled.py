"""sqrt(n / m) times m rows of an orthonormal basis: the measurements of Berk et al."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal

import numpy as np

from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError
from gcs_ray.core.lazy import diagnostics, torch
from gcs_ray.core.operator import Operator
from gcs_ray.core.prior import Prior, PriorInfo
from gcs_ray.measurements._rows import RowsMeasurement, require_decoder
from gcs_ray.operators import sampling
from gcs_ray.operators.bases import Basis, BasisInput, basis_for, basis_on_device, check_basis
from gcs_ray.operators.masks import mask_rows
from gcs_ray.operators.rows import Rows, rows_of

if TYPE_CHECKING:
    from torch import Tensor

    from gcs_ray.priors.networks.decoder import Decoder


def _local_coherences(decoder: Decoder, basis: Basis) -> Tensor:
    return torch.as_tensor(diagnostics.local_coherences(decoder, basis), device=decoder.device)


def _layer_coherence(decoder: Decoder, basis: Basis) -> float:
    # Rounded, so that the rows of one network agree whichever machine made them.
    return round(diagnostics.coherence(decoder, basis), 6)


class SubsampledMeasurement(RowsMeasurement):
    basis: BasisInput = "dct"
    sampling: Literal["uniform", "bernoulli", "adapted", "adapted-distinct", "adapted-bernoulli"] = "uniform"
    weighted: bool | None = None
    centred: bool | None = None

    def default_label(self) -> str:
        basis = self.basis if isinstance(self.basis, str) else self.kind
        return basis if self.sampling == "uniform" else f"{basis}-{self.sampling}"

    @property
    def uses_network(self) -> bool:
        return self.sampling.startswith("adapted")

    def check(self, info: PriorInfo, largest_m: int) -> None:
        if self.mask and self.sampling != "uniform":
            raise InputError(f"a mask fixes the rows, so sampling = {self.sampling!r} has no meaning beside it")
        if self.centred is not None and not self.mask:
            raise InputError("centred says where a mask has frequency zero, so it has no meaning without a mask")
        if self.uses_network:
            require_decoder(info, self.sampling)
        elif self.weighted is not None:
            raise InputError(f"weighted is for adapted sampling, and has no meaning with sampling = {self.sampling!r}")
        check_basis(self.basis, info.shape)
        super().check(info, largest_m)

    def coherence(self, prior: Prior) -> float | None:
        basis = prior.remember(basis_on_device, self.basis)
        return prior.remember(_layer_coherence, basis) if prior.info.widths else None

    def masked_rows(self, info: PriorInfo) -> np.ndarray:
        assert self.mask
        check_basis(self.basis, info.shape)
        return mask_rows(self.mask.value, info.shape, self.basis, self.centred)

    def operator(self, info: PriorInfo) -> Operator:
        rows = torch.from_numpy(self.masked_rows(info))
        return rows_of(basis_for(self.basis, info.domain), rows, math.sqrt(info.n / len(rows)))

    def draw_operator(self, prior: Prior, m: int, keys: Keys) -> Operator:
        basis = prior.remember(basis_on_device, self.basis)
        if not self.uses_network:
            return (sampling.uniform if self.sampling == "uniform" else sampling.bernoulli)(basis, m, keys)
        local, usual = prior.remember(_local_coherences, basis), math.sqrt(prior.n / m)
        if self.sampling == "adapted":
            rows, weights = sampling.adapted_rows(m, keys, local)
            scale = usual * weights
        elif self.sampling == "adapted-distinct":
            rows, scale = sampling.distinct_adapted_rows(m, keys, local)
        else:
            rows, scale = sampling.bernoulli_rows(sampling.optimised_chances(m, local), keys)
        return rows_of(basis, rows, usual * scale.sign() if self.weighted is False else scale)

    def noise_weights(self, operator: Operator, m: int) -> Tensor | float:
        # A row's weight in the loss multiplies its noise too, and a row that only pads a batch has neither.
        rows = operator.factors()[0]
        return rows.scale / math.sqrt(operator.domain.n / m) if isinstance(rows, Rows) else 1.0
