"""The spec's `[tune]` table: solvers' options are chosen on some signals, and results are reported on others."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from gcs_ray.options.entry import Entry
from gcs_ray.runtime.errors import InputError, require_choice
from gcs_ray.storage.identity import Options, argument_columns, digest_of
from gcs_ray.sweep.spec.axes import Family
from gcs_ray.sweep.spec.curve import Curve
from gcs_ray.sweep.spec.overlap import require_other_signals, require_other_trials

_TUNING_SIGNAL = "tuning"


class Tune(BaseModel):
    """The `[tune]` table, which chooses solvers' options on some trials and reports results on others.

    Every value of the `options` is tried on the tuning trials. For each curve and m, the winner is the value with the
    fewest failed trials, and among those the best mean of the score `on`. Only the winner is run on the trials that
    are reported. Give `signal`, `trials` or both.

    A spec is refused if one image, volume or patient would be both tuned on and reported, or if it has `[adaptive]`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    options: list[str] = Field(min_length=1)
    """The names of solvers' options, or of entries of their `args`. Each is tuned wherever the spec gives it several
    values, and several options of one solver are tuned together."""
    signal: str | None = None
    """The label of the signals to tune on, which are then not reported. Left out, tuning uses the first `trials`
    trials of each cell."""
    trials: int | None = Field(default=None, ge=1)
    """With `signal`, how many trials that signal gets; left out, it gets the spec's `trials`. Without `signal`, how
    many of each cell's first trials serve for tuning; the rest are reported. Where items are in groups, these trials
    take groups of their own."""
    on: str = "psnr"
    """The score that decides: a standard one, or the name of one of the spec's `metrics`."""

    @model_validator(mode="after")
    def _says_what_to_tune_on(self) -> Self:
        if self.signal is None and self.trials is None:
            raise ValueError('say what to tune on: the first few `trials`, or a `signal` such as "validation"')
        return self

    @property
    def columns(self) -> list[str]:
        return [f"solver_{name.removeprefix('solver_')}" for name in self.options]


class TuningGroup(NamedTuple):
    """The candidates among which one winner is chosen: the variants of a solver, at one m of one reported curve.

    Attributes:
        columns: The columns of the options that are tuned, such as "solver_alpha".
        tuning_cells: For each candidate, the index in the plan of the cell in which it is tried.
        reported_cells: For each candidate, the cell in which it is reported if it wins. Without a signal for tuning,
            these are the same cells.
    """

    columns: tuple[str, ...]
    tuning_cells: np.ndarray
    reported_cells: np.ndarray


def _columns(solver: Entry) -> Options:
    own = {f"solver_{name}": value for name, value in solver.options.items() if name != "args"}
    return own | argument_columns("solver", solver.options)


def _varying_columns(family: Family[Entry]) -> list[str]:
    tables = [_columns(solver) for solver in family.variants]
    return [name for name in tables[0] if len({digest_of(table.get(name)) for table in tables}) > 1]


def _candidates(tune: Tune, solvers: Sequence[Family[Entry]]) -> dict[str, tuple[tuple[str, ...], str]]:
    """For the key of each solver that is tuned: its tuned columns, and a digest of its other options.

    Solvers with the same digest compete with each other.
    """
    candidates = {}
    for index, family in enumerate(solvers):
        tuned = tuple(name for name in _varying_columns(family) if name in tune.columns)
        for solver in family.variants if tuned else ():
            others = {name: value for name, value in _columns(solver).items() if name not in tuned}
            candidates[solver.key] = tuned, digest_of([index, others])
    return candidates


def tuning_groups(tune: Tune, solvers: Sequence[Family[Entry]], curves: Sequence[Curve]) -> Iterator[TuningGroup]:
    """All groups of candidates. Raises InputError if a reported cell has no cell to be tuned in."""
    candidates, first = _candidates(tune, solvers), 0
    # The index of each cell: by what its group has in common, then by its signal, then by its solver.
    cells: dict[tuple[object, ...], dict[str, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
    for curve in curves:
        for place, m in enumerate(curve.ms if curve.solver.key in candidates else ()):
            revisions = [number for part, number in curve.identity.revisions.items() if part != "signal"]
            common = *candidates[curve.solver.key], curve.network.key, curve.measurement.key, m, *revisions
            is_for_tuning = curve.signal.label == tune.signal
            signal = _TUNING_SIGNAL if is_for_tuning else f"{curve.signal.key} {curve.identity.revisions}"
            cells[common][signal][curve.solver.key] = first + place
        first += len(curve.ms)
    for by_signal in cells.values():
        for_tuning = by_signal.pop(_TUNING_SIGNAL, None)
        if tune.signal and not (for_tuning and by_signal):
            raise InputError(
                f"tune.signal = {tune.signal!r} must be of the same size and kind as the signals that are reported"
            )
        for reported in by_signal.values():
            columns, _ = candidates[next(iter(reported))]
            tried = [(for_tuning or reported)[solver] for solver in reported]
            yield TuningGroup(columns, np.array(tried), np.array(list(reported.values())))


def _require_separate_signals(tune: Tune, curves: Sequence[Curve]) -> None:
    """Refuse a spec in which what is tuned on would also be reported."""
    distinct = list({(curve.network, curve.signal): curve for curve in curves}.values())
    if tune.signal is None:
        for curve in distinct:
            if (tune.trials or 0) >= curve.trials:
                raise InputError(
                    f"tune.trials = {tune.trials} must be fewer than the {curve.trials:,} trials of signal "
                    f"{curve.signal.label!r}"
                )
            require_other_trials(curve, tune.trials or 0)
        return
    tuned_on = [curve for curve in distinct if curve.signal.label == tune.signal]
    if (variants := len({curve.signal for curve in tuned_on})) > 1:
        raise InputError(f"tune.signal = {tune.signal!r} has {variants} variants; give it no list of values")
    if len(tuned_on) == len(distinct):
        raise InputError(f"tune.signal = {tune.signal!r} is the only signal; add another [[signals]] to report on")
    for tuned, reported in itertools.product(tuned_on, distinct):
        if reported.signal != tuned.signal and reported.network == tuned.network:
            require_other_signals(tuned, reported)


def tuned_curves(tune: Tune, solvers: Sequence[Family[Entry]], curves: Sequence[Curve]) -> list[Curve]:
    """The curves that a tuned sweep needs. Raises InputError if nothing can be tuned, or an image would serve twice."""
    axes = {name.removeprefix("solver_") for family in solvers for name in _varying_columns(family)}
    if not axes:
        raise InputError("tune: no solver has an option with several values, such as alpha = [0.01, 0.1, 1.0]")
    for column in tune.columns:
        require_choice("tune.options", column.removeprefix("solver_"), axes)
    if tune.signal is not None:
        require_choice("tune.signal", tune.signal, {curve.signal.label for curve in curves})
    _require_separate_signals(tune, curves)
    if tune.signal is None:
        return [replace(curve, first_picture=tune.trials or 0) for curve in curves]
    candidates = _candidates(tune, solvers)
    # Those that are reported come first, since figures and tables take their order from the plan.
    reported = [curve for curve in curves if curve.signal.label != tune.signal]
    for_tuning = [curve for curve in curves if curve.signal.label == tune.signal and curve.solver.key in candidates]
    return reported + for_tuning
