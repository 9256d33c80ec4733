"""The grid that a spec asks for, checked, with an identity for each cell.

Labels, the number of trials and the rest of the grid have no part in an identity, so resuming and extending are one
operation.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from gcs_ray.core import draws
from gcs_ray.core.entry import Entry
from gcs_ray.core.errors import InputError, is_termination, require_choice
from gcs_ray.core.identity import REVISED_PARTS, Identity, Options, argument_columns, digest_of
from gcs_ray.core.limits import MOST_CELLS, MOST_TRIALS, TRIAL_BYTES
from gcs_ray.core.measurement import Measurement
from gcs_ray.core.prior import PriorInfo
from gcs_ray.core.registry import built_in
from gcs_ray.core.schema import HISTORY, LABELS
from gcs_ray.core.scores import SCORES, STATS_PREFIX, Score
from gcs_ray.core.sizing import working_bytes
from gcs_ray.sweep.spec.curve import Curve
from gcs_ray.sweep.spec.reading import Spec
from gcs_ray.usercode.files import watching

# For each entry's key, the files that its code opened while it was checked, with their digests.
Opened = Mapping[str, Mapping[Path, str]]


def content_of(entry: Entry, opened: Opened) -> Options:
    """The entry's options, with the files that its code opens."""
    files = opened.get(entry.key)
    return entry.options | {"files": sorted(files.values())} if files else entry.options


@dataclass(frozen=True)
class Plan:
    """Cells are numbered through the curves in order."""

    spec: Spec
    curves: tuple[Curve, ...]
    opened: Opened

    @cached_property
    def first_cells(self) -> tuple[int, ...]:
        return tuple(itertools.accumulate((len(curve.ms) for curve in self.curves), initial=0))

    @cached_property
    def cell_ids(self) -> tuple[str, ...]:
        return tuple(curve.identity.cell_id(m) for curve in self.curves for m in curve.ms)

    def cells(self, curve: int) -> slice:
        return slice(self.first_cells[curve], self.first_cells[curve + 1])

    @cached_property
    def metrics(self) -> dict[str, dict[str, str]]:
        """For each metric's column: the identity of what fills it, and how it is averaged and judged.

        A history is listed too, since it is filled in for stored trials as a metric is.
        """

        def identity(metric: Any) -> str:
            options = {k: v for k, v in content_of(metric, self.opened).items() if k not in Score._fields}
            return digest_of([options, metric.revision])

        metrics = {m.label: {"id": identity(m), "scale": m.scale, "better": m.better} for m in self.spec.metrics}
        return metrics | ({HISTORY: {"id": "1"}} if self.spec.keeps_history else {})

    @property
    def scores(self) -> dict[str, Score]:
        return SCORES | {metric.label: Score(metric.scale, metric.better) for metric in self.spec.metrics}

    def require_portable(self) -> None:
        """Refuse a sweep whose code opens files that workers on other machines would not have."""
        for entry in self.spec.all_entries:
            for path in self.opened.get(entry.key, ()):
                raise InputError(
                    f"the code of {entry.section} {entry.label!r} opens {path}, which would not reach other machines. "
                    "Pass its name to that code in `args`, or load it through `weights`, and it will travel"
                )


class _Checker:
    """Names the entries in a message about them, and notes the files that the first one's code opens."""

    def __init__(self) -> None:
        self.opened: dict[str, dict[Path, str]] = defaultdict(dict)

    @contextmanager
    def about(self, entry: Entry, *others: Entry) -> Iterator[None]:
        is_users = entry.kind not in built_in(entry.section) or any(found.is_code for found in entry.inputs)
        watch: AbstractContextManager[dict[Path, str]] = watching() if is_users else nullcontext({})
        try:
            with watch as files:
                yield
        except (InputError, SystemExit) as error:
            if is_termination(error):
                raise
            subject = " with ".join(f"{one.section} {one.label!r}" for one in (entry, *others))
            problem = f"its code called sys.exit({error.code!r})" if isinstance(error, SystemExit) else error
            raise InputError(f"{subject}: {problem}") from error
        if files:
            given = {found.path.resolve() for found in entry.inputs if found.path}
            self.opened[entry.key] |= {path: digest for path, digest in files.items() if path.resolve() not in given}


def _check_size(cells: int, trials: int) -> None:
    if cells > MOST_CELLS or cells * trials > MOST_TRIALS:
        raise InputError(
            f"the grid has at least {cells:,} cells and {cells * trials:,} trials, and the limits are "
            f"{MOST_CELLS:,} and {MOST_TRIALS:,}; split it into several sweeps"
        )


def _check_columns(spec: Spec) -> None:
    scores = {*SCORES, *(metric.label for metric in spec.metrics)}
    columns = {*LABELS, *scores, "success", "m", "k", "n", "noise", "coherence", "seed", "trial", "item", "status"}
    columns |= {f"{part}_revision" for part in REVISED_PARTS}
    for section in LABELS:
        for entry in spec.entries(section):
            columns |= {*(f"{section}_{field}" for field in entry.options), *argument_columns(section, entry.options)}
    for index, figure in enumerate(spec.figures):
        for role in ("x", "y", "hue", "row", "col"):
            if (column := getattr(figure, role)) and not column.startswith(STATS_PREFIX):
                is_score = role == "y" and figure.kind == "curves"
                require_choice(f"figures[{index}].{role}", column, {*scores, "success"} if is_score else columns)
        for column in figure.where:
            require_choice(f"figures[{index}].where", column, columns)
        require_choice(f"figures[{index}].on", figure.on, scores)
    if spec.adaptive:
        require_choice("adaptive.on", spec.adaptive.on, scores)


def _checked_ms(spec: Spec, info: PriorInfo, measurement: Measurement) -> tuple[int, ...]:
    fixed = measurement.fixed_m(info)
    ms = (fixed,) if fixed else spec.ms
    if not ms:
        raise InputError("m is missing; give it at the top of the spec, as in m = [50, 100]")
    measurement.check(info, ms[-1])
    if info.is_complex and not measurement.takes_complex:
        raise InputError("it needs real signals, but the network's are complex")
    if (size := max(measurement.trial_bytes(info, ms[-1]), working_bytes(info))) > TRIAL_BYTES:
        raise InputError(f"a trial needs {size / 2**30:,.1f} GiB, and the limit is {TRIAL_BYTES >> 30}")
    return ms


def make_plan(spec: Spec) -> Plan:
    """Refuses, before any work, whatever is too large or makes no sense."""
    networks, measurements, signals, solvers = (spec.entries(section) for section in LABELS)
    settings, checker, cells, checked = spec.settings, _Checker(), 0, []
    _check_size(math.prod(map(len, (networks, measurements, signals, solvers))), settings.trials)
    _check_columns(spec)
    for network in networks:
        with checker.about(network):
            info = network.describe()
        for entry in (*signals, *spec.metrics):
            with checker.about(entry, network):
                entry.check(info)
        for measurement in measurements:
            with checker.about(measurement, network):
                ms = _checked_ms(spec, info, measurement)
            cells += len(ms) * len(signals) * len(solvers)
            _check_size(cells, settings.trials)
            for solver in solvers:
                with checker.about(solver, network, measurement):
                    solver.check(info, measurement, ms[-1])
            checked.append((network, measurement, info, ms))

    opened, curves = {key: files for key, files in checker.opened.items() if files}, []
    for (network, measurement, info, ms), signal, solver in itertools.product(checked, signals, solvers):
        entries = network, measurement, signal, solver
        revisions = {"draws": draws.REVISION} | {entry.section: entry.revision for entry in entries}
        identity = Identity(settings.seed, {entry.section: content_of(entry, opened) for entry in entries}, revisions)
        files = {
            path: digest for entry in (*entries, *spec.metrics) for path, digest in opened.get(entry.key, {}).items()
        }
        curve = Curve(*entries, spec.metrics, info, ms, settings.pictures, settings.timeout, identity, files)
        curves.append(replace(curve, keeps_history=spec.keeps_history))
    return Plan(spec, tuple(curves), opened)
