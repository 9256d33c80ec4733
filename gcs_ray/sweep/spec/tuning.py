"""The spec's `[tune]` table: solvers' options are chosen on some signals, and results are reported on others."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from gcs_ray.core.entry import Entry
from gcs_ray.core.errors import InputError, require_choice
from gcs_ray.core.identity import Options, argument_columns, digest_of
from gcs_ray.signals._images import ImagesSignal
from gcs_ray.sweep.spec.axes import Family
from gcs_ray.sweep.spec.curve import Curve


class Tune(BaseModel):
    """For each curve and m, the values of `options` with the best mean score `on` are chosen.

    Attributes:
        options: Options of solvers, or entries of their `args`, that the spec gives several values.
        signal: The label of the signals to tune on, which are then not reported.
        trials: Without `signal`, this many first trials of each cell serve for tuning, and the others are reported.
            With it, how many trials that signal gets; by default the spec's.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    options: list[str] = Field(min_length=1)
    signal: str | None = None
    trials: int | None = Field(default=None, ge=1)
    on: str = "psnr"

    @model_validator(mode="after")
    def _says_what_to_tune_on(self) -> Self:
        if self.signal is None and self.trials is None:
            raise ValueError('say what to tune on: the first few `trials`, or a `signal` such as "validation"')
        return self

    @property
    def columns(self) -> list[str]:
        return [f"solver_{name.removeprefix('solver_')}" for name in self.options]


class Contest(NamedTuple):
    """The candidates at one m of one curve. `tried` has each one's cell for tuning, and `reported` its other cell."""

    columns: tuple[str, ...]
    tried: np.ndarray
    reported: np.ndarray


def _columns(solver: Entry) -> Options:
    own = {f"solver_{name}": value for name, value in solver.options.items() if name != "args"}
    return own | argument_columns("solver", solver.options)


def _varying(family: Family[Entry]) -> list[str]:
    tables = [_columns(solver) for solver in family.variants]
    return [name for name in tables[0] if len({digest_of(table.get(name)) for table in tables}) > 1]


def _rivals(tune: Tune, solvers: Sequence[Family[Entry]]) -> dict[str, tuple[tuple[str, ...], str]]:
    """For each tuned solver's key: its tuned columns, and a key that it shares with those that differ only in them."""
    rivals = {}
    for index, family in enumerate(solvers):
        tuned = tuple(name for name in _varying(family) if name in tune.columns)
        for solver in family.variants if tuned else ():
            others = {name: value for name, value in _columns(solver).items() if name not in tuned}
            rivals[solver.key] = tuned, digest_of([index, others])
    return rivals


def contests_of(tune: Tune, solvers: Sequence[Family[Entry]], curves: Sequence[Curve]) -> Iterator[Contest]:
    """With cells numbered through the `curves`. Raises InputError if a reported cell has nothing to be tuned on."""
    rivals, first = _rivals(tune, solvers), 0
    cells: dict[tuple[object, ...], dict[str, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
    for curve in curves:
        for place, m in enumerate(curve.ms if curve.solver.key in rivals else ()):
            revisions = [number for part, number in curve.identity.revisions.items() if part != "signal"]
            setting = *rivals[curve.solver.key], curve.network.key, curve.measurement.key, m, *revisions
            signal = "" if curve.signal.label == tune.signal else f"{curve.signal.key} {curve.identity.revisions}"
            cells[setting][signal][curve.solver.key] = first + place
        first += len(curve.ms)
    for by_signal in cells.values():
        if tune.signal and ("" not in by_signal or len(by_signal) == 1):
            raise InputError(
                f"tune.signal = {tune.signal!r} must be of the same size and kind as the signals that are reported"
            )
        for reported in (reported for signal, reported in by_signal.items() if signal):
            tried = [by_signal.get("", reported)[solver] for solver in reported]
            yield Contest(rivals[next(iter(reported))][0], np.array(tried), np.array(list(reported.values())))


def _images_used(curve: Curve) -> set[bytes]:
    if not isinstance(curve.signal, ImagesSignal):
        return set()
    images, index = curve.signal.images(curve.info), curve.signal.index
    # Blank slices occur in any two sets of scans, and give nothing away.
    return {image.tobytes() for image in (images if index is None else images[[index]]) if image.any()}


def _require_other_images(tune: Tune, trials: int, curves: Sequence[Curve]) -> None:
    each = list({curve.signal.key: curve for curve in curves}.values())
    if tune.signal is None:
        for curve in (curve for curve in each if isinstance(curve.signal, ImagesSignal)):
            assert isinstance(curve.signal, ImagesSignal)
            count = len(curve.signal.images(curve.info)) if curve.signal.index is None else 1
            if count < trials:
                raise InputError(
                    f"signal {curve.signal.label!r} has {count:,} image{'s' * (count > 1)} for {trials:,} trials, so "
                    "those that were tuned on would also be reported. Give fewer trials, or tune on another `signal`"
                )
        return
    tuned_on = [curve for curve in each if curve.signal.label == tune.signal]
    if len(tuned_on) > 1:
        raise InputError(f"tune.signal = {tune.signal!r} has {len(tuned_on)} variants; give it no list of values")
    if len(each) == 1:
        raise InputError(f"tune.signal = {tune.signal!r} is the only signal; add another [[signals]] to report on")
    used = _images_used(tuned_on[0])
    for curve in (curve for curve in each if curve is not tuned_on[0]):
        if shared := len(used & _images_used(curve)):
            raise InputError(
                f"{shared:,} of the images in {tune.signal!r}, which are tuned on, are also in {curve.signal.label!r}, "
                "which are reported. Keep each image in one of them"
            )


def tuned_curves(tune: Tune, solvers: Sequence[Family[Entry]], trials: int, curves: Sequence[Curve]) -> list[Curve]:
    """The curves that a tuned sweep needs. Raises InputError if nothing can be tuned, or an image would serve twice."""
    axes = {name.removeprefix("solver_") for family in solvers for name in _varying(family)}
    if not axes:
        raise InputError("tune: no solver has an option with several values, such as alpha = [0.01, 0.1, 1.0]")
    for column in tune.columns:
        require_choice("tune.options", column.removeprefix("solver_"), axes)
    if tune.signal is not None:
        require_choice("tune.signal", tune.signal, {curve.signal.label for curve in curves})
    if (tune.trials or 0) > trials - (tune.signal is None):
        bound = "at most" if tune.signal else "fewer than"
        raise InputError(f"tune.trials = {tune.trials} must be {bound} the spec's trials = {trials}")
    _require_other_images(tune, trials, curves)
    if tune.signal is None:
        return [replace(curve, first_picture=tune.trials or 0) for curve in curves]
    rivals = _rivals(tune, solvers)
    # Those that are reported come first, since figures and tables take their order from the plan.
    reported = [curve for curve in curves if curve.signal.label != tune.signal]
    return reported + [curve for curve in curves if curve.signal.label == tune.signal and curve.solver.key in rivals]
