"""How one trial counts: as a success or a failure, and with what value on a logarithmic scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from gcs_analysis.data.trials import Trials
from gcs_ray.core.errors import InputError, require_choice
from gcs_ray.core.parse import parse
from gcs_ray.core.scores import Score, SuccessRule

ZERO_FLOOR = 1e-16


@dataclass(frozen=True)
class Criterion:
    """A trial succeeds when its score `on` is on the better side of `threshold`."""

    on: str
    threshold: float
    score: Score

    @classmethod
    def of(cls, scores: Mapping[str, Score], threshold: float | None = None, on: str = "rre") -> Self:
        require_choice("on", on, scores)
        rule = parse(SuccessRule, {"on": on} | ({} if threshold is None else {"threshold": threshold}))
        return cls(on, rule.threshold, scores[on])

    def __str__(self) -> str:
        return f"{self.on} {'<' if self.score.better == 'lower' else '>'} {self.threshold:g}"


@dataclass(frozen=True)
class Outcomes:
    """One entry per row. `judged` leaves out pending rows, and results that lack the score in question."""

    done: np.ndarray
    error: np.ndarray
    nan: np.ndarray
    judged: np.ndarray
    success: np.ndarray

    @property
    def finished(self) -> np.ndarray:
        return self.done & ~self.error & ~self.nan


def outcomes(rows: pd.DataFrame, criterion: Criterion) -> Outcomes:
    status, value = rows["status"], rows[criterion.on].to_numpy(dtype=float)
    done, error = (status != "pending").to_numpy(), (status == "error").to_numpy()
    nan = done & ~error & ((status == "nan") | ~np.isfinite(rows["rre"])).to_numpy()
    finished = done & ~error & ~nan
    success = finished & criterion.score.passes(value, criterion.threshold)
    return Outcomes(done, error, nan, error | nan | finished & ~np.isnan(value), success)


def require_judged(criterion: Criterion, finished: int, with_score: int) -> None:
    if finished and not with_score:
        reason = ": these signals or solvers have no latent" if criterion.on == "latent_rre" else ""
        raise InputError(f"no trial has a {criterion.on}{reason}")


def floor_of(score: str) -> float:
    """What stands in for an exact zero: the rounding error of float64, squared for a squared error."""
    return ZERO_FLOOR**2 if score == "mse" else ZERO_FLOOR


def values_of(rows: pd.DataFrame, name: str, score: Score) -> np.ndarray:
    """A score for each row: NaN where the trial gave none, and the floor under a logarithm's zeros."""
    values = rows[name].to_numpy(dtype=float)
    values = np.where(np.isfinite(values) & (rows["status"] != "nan").to_numpy(), values, np.nan)
    if score.scale == "linear":
        return values
    if (values < 0).any():
        raise InputError(f'{name} has negative values, so it has no geometric mean; give that metric scale = "linear"')
    return np.where(values == 0, floor_of(name), values)


def caveats(trials: Trials, scores: Sequence[str] = ("rre",), pool: Sequence[str] = ()) -> list[str]:
    """What a reader must know about the trials behind a table or a figure."""
    done, errors, nans = np.zeros(len(trials.cells)), 0, 0
    lacking, zeros = dict.fromkeys(scores, 0), dict.fromkeys(scores, 0)
    for rows in trials.pieces(*scores):
        state = outcomes(rows, Criterion.of(trials.scores))
        done += np.bincount(rows["cell"], state.done, len(done))
        errors, nans = errors + state.error.sum(), nans + state.nan.sum()
        for name in lacking:
            lacking[name] += (state.finished & ~np.isfinite(rows[name].to_numpy(dtype=float))).sum()
            zeros[name] += (rows[name] == 0).sum() * (trials.scores[name].scale == "log")
    left = (trials.cells["planned"].to_numpy() - done).clip(min=0).astype(int)
    notes = list(trials.notes)
    if left.any():
        notes.append(f"Unfinished: {_trials(left.sum())} to go, in {(left > 0).sum():,} of {len(left):,} cells.")
    if errors or nans:
        notes.append(
            f"{_trials(errors)} ended in an error and {nans:,} in NaN: counted as failures, and left out of means."
        )
    for name in lacking:
        if lacking[name]:
            notes.append(f"Left out: {_trials(lacking[name])} without a finite {name}.")
        if zeros[name]:
            notes.append(f"Exactly zero in {_trials(zeros[name])}: {name} is taken as {floor_of(name):g}.")
    if trials.cells["adaptive"].any():
        notes.append("Adaptive sweep: cells differ in their trials, and a single cell's interval is approximate.")
    if pool:
        notes.append(f"Pooled over {', '.join(pool)}.")
    return notes


def require_fraction(argument: str, value: float) -> None:
    if not 0 < value < 1:
        raise InputError(f"{argument} = {value} must lie strictly between 0 and 1")


def _trials(count: int) -> str:
    return f"{count:,} trial{'s' * int(count != 1)}"


def trial_counts(counts: Sequence[int]) -> str:
    """As in "20 trials", or "18 to 20 trials" where the counts differ."""
    return f"{min(counts):,} to " * (min(counts) < max(counts)) + _trials(max(counts))
