"""Recovery problems, as least-squares losses in the signal. The solvers see nothing else of a measurement."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

from gcs_ray.core.batches import Batched, modulus, real_view, squared_norms
from gcs_ray.core.errors import InputError
from gcs_ray.core.operator import Operator

if TYPE_CHECKING:
    from torch import Tensor


class Problem(Batched, ABC):
    """A batch of losses |r(x)|^2, for flat signals x of shape (B, n)."""

    noise: Tensor | None  # Each trial's noise level, as the spec's `noise` counts it.

    def __len__(self) -> int:
        return self.batch or 0

    @property
    @abstractmethod
    def loss_at_zero(self) -> Tensor:
        """The scale against which a residual is called small."""

    @property
    @abstractmethod
    def hides_sign(self) -> bool:
        """Whether x and -x (or any phase of a complex x) give the same measurements."""

    @abstractmethod
    def loss(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def gauss_newton(self, x: Tensor, tangents: Tensor) -> tuple[Tensor, Tensor]:
        """The loss's gradient 2 J'r (B, k) and curvature 2 J'J (B, k, k), where `tangents` (B, k, n) is dx/dz."""

    @property
    def signal_norm(self) -> Tensor | None:
        """|x| for each trial, where the problem states it."""
        return None

    def relative_residual(self, x: Tensor) -> Tensor:
        """|r(x)| / |r(0)|."""
        return (self.loss(x) / self.loss_at_zero).sqrt()

    def loss_within_noise(self, unknowns: int) -> Tensor | None:
        """The most that the best fit of this many unknowns should leave; None if noise alone does not set that."""
        return None

    def with_own_target(self) -> Self:
        """For code that may work in place on b, which is still needed to score its result."""
        return self

    def as_linear(self, solver: str) -> Fit:
        """Itself, if it is b = A x + e. `solver` is for the message otherwise."""
        raise InputError(f"{solver} needs linear measurements")


@dataclass(frozen=True, eq=False)
class Fit(Problem):
    """r = A x - b; or, with `magnitude`, r = |A x| - b.

    Attributes:
        operator: A.
        target: b, of shape (B, m).
        noise: The expected norm of each trial's noise, of shape (B,); None if it is unknown.
        noise_only: Whether that noise is all that keeps a signal in the prior's range from fitting. It is not for
            real images, which lie outside the range.
    """

    axes_of_one: ClassVar[Mapping[str, int]] = {"target": 1, "noise": 0}

    operator: Operator
    target: Tensor
    magnitude: bool = False
    noise: Tensor | None = None
    noise_only: bool = True

    @property
    def loss_at_zero(self) -> Tensor:
        return squared_norms(self.target)

    @property
    def hides_sign(self) -> bool:
        return self.magnitude

    @property
    def sigma(self) -> Tensor | None:
        """The noise's standard deviation in one measurement, of shape (B,)."""
        return None if self.noise is None else self.noise / _noisy_entries(self.target).to(self.noise).sqrt()

    def residual(self, x: Tensor) -> Tensor:
        """r, of shape (B, m)."""
        image = self.operator.forward(x)
        return (image.abs() if self.magnitude else image) - self.target

    def jacobian(self, x: Tensor, tangents: Tensor) -> Tensor:
        """The change in r along each of the `tangents` (B, k, n), with a complex entry as two real ones."""
        changes = self.operator.forward(tangents)
        return (self.operator.forward(x).sgn().conj()[:, None] * changes).real if self.magnitude else real_view(changes)

    def loss(self, x: Tensor) -> Tensor:
        return squared_norms(self.residual(x))

    def relative_residual(self, x: Tensor) -> Tensor:
        image = self.operator.measure(x)
        residual = (modulus(image) if self.magnitude else image) - self.target
        # The zeros that pad a batch would change the order of an ordinary sum, and so its rounding.
        sums = [real_view(values).square().cumsum(-1)[:, -1] for values in (residual, self.target)]
        return (sums[0] / sums[1]).sqrt()

    def gauss_newton(self, x: Tensor, tangents: Tensor) -> tuple[Tensor, Tensor]:
        jacobian = self.jacobian(x, tangents)
        return 2 * (jacobian @ real_view(self.residual(x))[..., None])[..., 0], 2 * (jacobian @ jacobian.mT)

    def loss_within_noise(self, unknowns: int) -> Tensor | None:
        if self.noise is None or not self.noise_only:
            return None
        # The mean of a chi-squared law with m - k degrees of freedom, plus two standard deviations.
        m = _noisy_entries(real_view(self.target)).double()
        free = (m - unknowns).clamp(min=0)
        return self.noise.square() / m * (free + 2 * (2 * free).sqrt())

    def with_own_target(self) -> Self:
        return replace(self, target=self.target.clone())

    def as_linear(self, solver: str) -> Fit:
        return super().as_linear(solver) if self.magnitude else self


def _noisy_entries(target: Tensor) -> Tensor:
    """How many measurements each trial has. Under noise, only the entries that pad a batch are zero."""
    return (target != 0).sum(-1).clamp(min=1)
