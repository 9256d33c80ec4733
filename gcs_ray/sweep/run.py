"""Start, resume or extend a sweep."""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import gcs_analysis
from gcs_jobs.presets import find_spec
from gcs_ray.core.adaptive import Adaptive
from gcs_ray.core.devices import workers_on_each_gpu
from gcs_ray.core.errors import InputError, UnfinishedError
from gcs_ray.core.lazy import torch
from gcs_ray.core.output import MANIFEST, PLAN, RESULTS, Output
from gcs_ray.core.parse import parse
from gcs_ray.core.progress import Progress, say
from gcs_ray.core.schema import FORMAT
from gcs_ray.sweep.execute.driver import Driver
from gcs_ray.sweep.execute.estimate import Cost, estimate_cost
from gcs_ray.sweep.execute.pool import Pool
from gcs_ray.sweep.execute.ray_session import usable_cpus
from gcs_ray.sweep.execute.resources import Resources, open_pool
from gcs_ray.sweep.reconcile import Reconciled, reconcile
from gcs_ray.sweep.spec.plan import make_plan
from gcs_ray.sweep.spec.reading import Spec, parse_spec, read_spec
from gcs_ray.sweep.store.demand import demand, undecided
from gcs_ray.sweep.store.lock import exclusive_use
from gcs_ray.sweep.store.manifest import fingerprint, input_names, read_manifest, side_files_are_intact
from gcs_ray.sweep.store.record import RunRecord
from gcs_ray.sweep.store.results import Store
from gcs_ray.sweep.store.rows import RowMaker
from gcs_ray.sweep.store.source import note_source, output_for

SpecSource = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Summary:
    """What `run` did.

    Attributes:
        out: The output's folder or URI, for `gcs_analysis.load`. A URI's keys and options are left out.
        trials: How many trials the spec asks for.
        computed: How many of them this call computed, including those that failed.
        failed: How many of them raised an error. Each is stored with the status `error`, and the next call tries it
            again.
        first_error: The traceback of the first of those errors; empty if there was none.
        figures: The paths of the figures that this call drew; empty if they were up to date.

    Examples:
        >>> import gcs_ray
        >>> spec = {"trials": 4, "m": 8, "networks": [{"kind": "random", "widths": [2, 16]}]}
        >>> spec |= {"measurements": [{"kind": "gaussian"}], "figures": [{"y": "rre"}]}
        >>> summary = gcs_ray.run(spec, out="runs/tiny", local=True)
        >>> summary.out, summary.trials, summary.failed, len(summary.figures)
        ('runs/tiny', 4, 0, 1)
    """

    out: str
    trials: int
    computed: int
    failed: int
    first_error: str
    figures: tuple[str, ...]


def load_spec(source: SpecSource) -> Spec:
    """Read a TOML file, a preset or a dict. The paths in a dict start at the current folder."""
    if isinstance(source, Mapping):
        return parse_spec(source, Path.cwd())
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"the spec must be a dict, a TOML file or a preset's name, not a {type(source).__name__}")
    return read_spec(find_spec(source))


def _allocate(rule: Adaptive, ms: Sequence[int], outcomes: Sequence[np.ndarray], cap: int) -> np.ndarray:
    """A wrapper, so that only an adaptive sweep imports the statistics behind it, which are slow to load."""
    return gcs_analysis.adaptive_trials(rule, ms, outcomes, cap)


def _run_rounds(
    start: Reconciled, store: Store, driver: Driver, pool: Callable[[], Pool], write_plan: Callable[[np.ndarray], str]
) -> np.ndarray:
    """Compute until nothing is missing, and return the trials wanted in each cell.

    A tuned or adaptive sweep takes several rounds, since each round's results decide what the next one wants. `pool`
    starts the workers when it is first called, so a sweep with nothing to compute starts none.
    """
    plan, has_filled_pictures = start.plan, False
    grid = plan.cell_ids, plan.spec.settings.trials

    def fill_in(what: str, chosen: np.ndarray) -> None:
        say(f"Filling in {what} for {chosen.sum():,} stored trials.")
        workers = pool()
        with Progress(int(chosen.sum()), 0, "trials") as progress:
            driver.fill_in(workers, chosen, progress)

    while True:
        wanted, missing = demand(plan, store, store.has(*grid) | store.has(*grid, errors=True), _allocate)
        where, total, left = write_plan(wanted), int(wanted.sum()), int(missing.sum())
        if (unscored := store.has(*grid, scored=False)).any():
            fill_in(", ".join(plan.metrics), unscored)
        elif left:
            say(f"{total - left:,} of {total:,} trials are in {where}; computing {left:,}.")
            workers = pool()
            with Progress(total, total - left, "trials") as progress:
                driver.compute(workers, missing, progress)
        elif not has_filled_pictures and (unpictured := start.missing_pictures(store, wanted)).any():
            fill_in("images", unpictured)
            has_filled_pictures = True
        else:
            return wanted
        store.compact(final=True)
        store.refresh()
        store.even_out_columns()


def _compute(start: Reconciled, store: Store, output: Output, resources: Resources) -> tuple[np.ndarray, Driver]:
    """Run the rounds and keep the run's record. Returns the trials wanted in each cell, and the driver's counts."""
    plan, spec = start.plan, start.plan.spec
    record = RunRecord(output, spec)
    rows = RowMaker(plan, start.labels, record.name)
    driver = Driver(plan, store, rows, record, has_results=bool(store.has(plan.cell_ids, spec.settings.trials).any()))
    # No more workers are started than there are trials. Later rounds may want any trial of the grid.
    most_trials = int(start.missing.sum() + start.missing_pictures(store, start.wanted).sum())
    most_workers = start.missing.size if spec.adaptive or spec.tune else most_trials

    def write_plan(wanted: np.ndarray) -> str:
        output.write_table(PLAN, rows.cells(wanted))
        record.heartbeat(driver.computed, {})
        return output.where()

    store.drop_errors()
    state = "stopped"
    with contextlib.ExitStack() as stack:
        pool = cache(lambda: stack.enter_context(open_pool(plan, resources, most_workers)))
        try:
            wanted = _run_rounds(start, store, driver, pool, write_plan)
            state = "finished"
            return wanted, driver
        except BaseException:
            output.stop_waiting_out_outages()
            raise
        finally:
            # Rows are saved before Ray is shut down, since a scheduler's SIGKILL may follow its SIGTERM at once.
            driver.flush()
            store.refresh()
            record.heartbeat(driver.computed, {}, state)


def _draw(output: Output) -> tuple[str, ...]:
    pa.default_memory_pool().release_unused()
    try:
        return tuple(gcs_analysis.draw_all(output.location))
    except InputError as error:
        raise InputError(f"the results are stored, but a figure could not be drawn: {error}") from error


def _is_up_to_date(start: Reconciled, store: Store, output: Output, manifest: Mapping[str, Any]) -> bool:
    """Whether the output has every trial, and a plan and figures that match the spec."""
    return (
        not start.missing.any()
        and manifest.get("shown") == fingerprint(start.plan, start.wanted)
        and not start.missing_pictures(store, start.wanted).any()
        and side_files_are_intact(output, manifest.get("figures"))
    )


def _sweep(spec: Spec, output: Output, resources: Resources, update: bool) -> Summary:
    read_manifest(output)  # This refuses another program's folder, or a newer format, before the slower checks.
    plan = make_plan(spec)
    with exclusive_use(output):
        before, store = read_manifest(output), Store(output, plan.metrics)
        output.remove_leftovers()
        store.refresh()
        start = reconcile(plan, store, output, update, _allocate)
        plan, total = start.plan, int(start.wanted.sum())
        manifest = {
            "format": FORMAT,
            "spec": spec.document(),
            "labels": start.labels,
            "metrics": plan.metrics,
            "format_1_keys": start.format_1_keys,
            "inputs": before.get("inputs", {}) | input_names(spec),
        }
        if _is_up_to_date(start, store, output, before):
            say(f"Nothing to compute: all {total:,} trials are in {output.where(RESULTS)}.")
            # The format stays what it is, since no row has changed. A read-only output is no obstacle.
            if before != (manifest := before | manifest | {"format": before["format"]}):
                with contextlib.suppress(PermissionError):
                    output.write_json(MANIFEST, manifest)
            return Summary(output.where(), total, 0, 0, "", ())

        output.write_json(MANIFEST, manifest)
        note_source(spec, output)
        output.wait_out_outages()
        if start.changes:
            say(start.changes)
        wanted, driver = _compute(start, store, output, resources)
        total, failed = int(wanted.sum()), int(store.has(plan.cell_ids, spec.settings.trials, errors=True).sum())
        say(f"Computed {driver.computed:,}; {total - failed:,} of {total:,} trials are in {output.where(RESULTS)}.")
        if driver.nans:
            say(
                f"{driver.nans:,} of those computed ended in NaN, and count as failures: "
                "the solver diverged, or the signal was zero."
            )
        figures = _draw(output)
        shown = {"shown": fingerprint(plan, wanted), "figures": [Path(figure).name for figure in figures]}
        output.write_json(MANIFEST, manifest | shown)
    return Summary(output.where(), total, driver.computed, failed, driver.first_error, figures)


def run(
    spec: SpecSource,
    out: str | os.PathLike[str] | None = None,
    *,
    workers: int | None = None,
    local: bool = False,
    address: str | None = None,
    gpus: float | None = None,
    wait: float = 300,
    update: bool = False,
) -> Summary:
    """Start, resume or extend a sweep: compute the trials that its output lacks, and then draw its figures.

    Args:
        spec: A TOML file, the name of a preset, or a dict with the content of such a file. In a dict, paths start at
            the current folder, and a module, array or function may stand wherever a file would.
        out: A folder or an `s3://` URI. For a file or preset it defaults to `runs/NAME`; a dict needs one.
        workers: How many Ray actors compute. By default there is one for each GPU, or else for each CPU.
        local: Whether to compute in this process, without Ray. A debugger works there.
        address: A running Ray cluster: `"auto"`, `"HOST:PORT"` or `"ray://HOST:PORT"`. By default a private Ray is
            started and stopped again. If this process has already called `ray.init`, that session is used.
        gpus: Each worker's share of a GPU, from 0 to 1. By default it is 1 if there are GPUs; 0 uses only CPUs.
        wait: How many seconds to wait for the cluster to have a node that can hold a worker.
        update: Whether to accept changed code, weights or options under a stored label, and compute the new version.

    Returns:
        The output's place, the counts of trials, and the figures. A trial that raises an error is counted in
        `failed`, and does not stop the others.

    Raises:
        InputError: If the spec or an argument is wrong, or the spec does not fit what the output holds.
        UnfinishedError: If the sweep had to stop, as when the disk is full or every trial fails.

    Examples:
        >>> import gcs_ray
        >>> spec = {
        ...     "trials": 3,
        ...     "m": [8, 16],
        ...     "networks": [{"kind": "random", "widths": [2, 16, 32]}],
        ...     "measurements": [{"kind": "gaussian"}],
        ...     "figures": [{"y": "rre"}],
        ... }
        >>> gcs_ray.run(spec, out="runs/small", local=True).computed
        6
        >>> gcs_ray.run(spec, out="runs/small", local=True).computed
        0
    """
    resources = parse(Resources, {"workers": workers, "local": local, "address": address, "gpus": gpus, "wait": wait})
    parsed = load_spec(spec)
    output = output_for(parsed, out)
    try:
        return _sweep(parsed, output, resources, update)
    except OSError as error:
        raise UnfinishedError(
            f"The sweep in {output.where()} stopped: {error}. What was stored is safe; mend that and run it again"
        ) from error


def _workers_of_a_run(resources: Resources, sampled: Pool, workers_on_a_gpu: int) -> int:
    """How many workers the real run would have, given the pool that is `sampled`; 0 if that is the run's own pool."""
    if resources.address:
        return 0
    workers = 1 if resources.local else resources.workers or usable_cpus()
    return min(workers, torch.cuda.device_count() * workers_on_a_gpu) if "gpu" in sampled.hardware else workers


def dry_run(spec: SpecSource, out: str | None, update: bool, **options: Any) -> Cost:
    """What `run` would have to do with these options, and what that would cost. Nothing is written."""
    resources = parse(Resources, options)
    plan = make_plan(load_spec(spec))
    output = output_for(plan.spec, out)
    store = Store(output, plan.metrics)
    store.scan()
    start = reconcile(plan, store, output, update, _allocate)
    if start.changes:
        say(start.changes)
    plan, trials = start.plan, plan.spec.settings.trials
    done = store.has(plan.cell_ids, trials, scored=True)
    # An adaptive sweep is costed at its most. Where tuning has no winner yet, the middle candidate stands for it.
    wanted = start.wanted.copy() if plan.spec.tune else np.full(len(done), trials)
    for group in undecided(plan, wanted):
        wanted[group.reported_cells[len(group.reported_cells) // 2]] = trials
    unwanted = np.arange(trials) >= wanted[:, None]
    stored = int((done & ~unwanted).sum())
    if not start.missing.any():
        return Cost(stored, 0)
    # Without a cluster, this process has the same devices as the workers would, so the sample needs no Ray.
    with open_pool(plan, resources.model_copy(update={"local": not resources.address}), done.size) as pool:
        workers_on_a_gpu = workers_on_each_gpu(resources.gpus or 1)
        workers = _workers_of_a_run(resources, pool, workers_on_a_gpu)
        return replace(estimate_cost(plan, done | unwanted, pool, workers, workers_on_a_gpu), done=stored)
