"""How one trial counts: as a success or a failure, and with what value on a logarithmic scale."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from gcs_ray.options.parse import parse
from gcs_ray.runtime.errors import InputError, require_choice
from gcs_ray.storage.scores import Score, SuccessRule

ZERO_FLOOR = 1e-16
_LIMITS = {"iterations": (0, np.inf), "starts": (0, np.inf), "ssim": (-1, 1)}


@dataclass(frozen=True)
class Criterion:
    """A trial succeeds when its score `on` is on the better side of `threshold`."""

    on: str
    threshold: float
    score: Score

    @classmethod
    def of(cls, scores: Mapping[str, Score], threshold: float | None = None, on: str = "rre") -> Self:
        """The criterion on one of the `scores`. An unknown score, or a threshold that does not suit it, is refused."""
        require_choice("on", on, scores)
        rule = parse(SuccessRule, {"on": on} | ({} if threshold is None else {"threshold": threshold}))
        return cls(on, rule.threshold, scores[on])

    def __str__(self) -> str:
        return f"{self.on} {'<' if self.score.better == 'lower' else '>'} {self.threshold:g}"


@dataclass(frozen=True)
class Outcomes:
    """How some rows ended. Each attribute is a mask, with one entry for each row.

    Attributes:
        done: The trial has run.
        error: It raised an exception.
        nan: Its result is not finite.
        judged: It counts towards the success rate: it has run, and is not a result that lacks the deciding score.
        success: It succeeded.
    """

    done: np.ndarray
    error: np.ndarray
    nan: np.ndarray
    judged: np.ndarray
    success: np.ndarray

    @property
    def finished(self) -> np.ndarray:
        """The trial has a finite result."""
        return self.done & ~self.error & ~self.nan


def outcomes(rows: pd.DataFrame, criterion: Criterion) -> Outcomes:
    status, value = rows["status"], rows[criterion.on].to_numpy(dtype=float)
    done, error = (status != "pending").to_numpy(), (status == "error").to_numpy()
    nan = done & ~error & ((status == "nan") | ~np.isfinite(rows["rre"])).to_numpy()
    finished = done & ~error & ~nan
    success = finished & criterion.score.passes(value, criterion.threshold)
    return Outcomes(done, error, nan, error | nan | finished & ~np.isnan(value), success)


def require_judged(criterion: Criterion, finished: np.ndarray, with_score: np.ndarray) -> None:
    """Refuse a criterion whose score none of the finished trials has. The arrays count both sorts."""
    if finished.any() and not with_score.any():
        reason = ": these signals or solvers have no latent" if criterion.on == "latent_rre" else ""
        raise InputError(f"no trial has a {criterion.on}{reason}")


def floor_of(score: str) -> float:
    """What stands in for an exact zero: the rounding error of float64, squared for a squared error."""
    return ZERO_FLOOR**2 if score == "mse" else ZERO_FLOOR


def limits_of(name: str, score: Score) -> tuple[float, float]:
    """The least and the largest value that a score can have."""
    return (0, np.inf) if score.scale == "log" else _LIMITS.get(name, (-np.inf, np.inf))


def values_of(rows: pd.DataFrame, name: str, score: Score) -> np.ndarray:
    """A score for each row, and NaN where the trial has none. On a logarithmic scale, a zero becomes its floor."""
    values = rows[name].to_numpy(dtype=float)
    values = np.where(np.isfinite(values) & (rows["status"] != "nan").to_numpy(), values, np.nan)
    if score.scale == "linear":
        return values
    if (values < 0).any():
        raise InputError(f'{name} has negative values, so it has no geometric mean; give that metric scale = "linear"')
    return np.where(values == 0, floor_of(name), values)


def require_fraction(argument: str, value: float) -> None:
    if not 0 < value < 1:
        raise InputError(f"{argument} = {value} must lie strictly between 0 and 1")
