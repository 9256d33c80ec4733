"""Start, resume or extend a sweep."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field

import gcs_analysis
from gcs_jobs.presets import find_spec
from gcs_ray.core.adaptive import Adaptive
from gcs_ray.core.devices import workers_on_each_gpu
from gcs_ray.core.errors import InputError, UnfinishedError
from gcs_ray.core.identity import digest_of
from gcs_ray.core.lazy import ray_pool, torch
from gcs_ray.core.output import MANIFEST, PLAN, RESULTS, Output
from gcs_ray.core.parse import parse
from gcs_ray.core.progress import Progress, say
from gcs_ray.core.schema import FORMAT
from gcs_ray.sweep.execute.driver import Driver
from gcs_ray.sweep.execute.estimate import Cost, estimate_cost
from gcs_ray.sweep.execute.pool import Pool, local_pool
from gcs_ray.sweep.execute.ray_session import ray_session, usable_cpus
from gcs_ray.sweep.spec.packages import plugin_packages
from gcs_ray.sweep.spec.plan import Plan, make_plan
from gcs_ray.sweep.spec.reading import Spec, parse_spec, read_spec
from gcs_ray.sweep.standing import Standing, standing_of
from gcs_ray.sweep.store.demand import demand, undecided
from gcs_ray.sweep.store.record import RunRecord, companions_are_whole, exclusive_use, read_manifest
from gcs_ray.sweep.store.results import Store
from gcs_ray.sweep.store.rows import RowMaker
from gcs_ray.sweep.store.source import note_source, output_for
from gcs_ray.usercode.live import Live

SpecSource = str | os.PathLike[str] | Mapping[str, Any]


class Resources(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    workers: int | None = Field(default=None, ge=1)
    local: bool = False
    address: str | None = None
    gpus: float | None = Field(default=None, ge=0, le=1)
    wait: float = Field(default=300, gt=0)


@dataclass(frozen=True)
class Summary:
    """`computed` counts this call's trials, and `figures` names those it drew. `failed` rows hold an error."""

    out: str
    trials: int
    computed: int
    failed: int
    first_error: str
    figures: tuple[str, ...]


def load_spec(source: SpecSource) -> Spec:
    """From a TOML file, the name of a preset, or a dict, whose paths start at the current folder."""
    if isinstance(source, Mapping):
        return parse_spec(source, Path.cwd())
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"the spec must be a dict, a TOML file or a preset's name, not a {type(source).__name__}")
    return read_spec(find_spec(source))


def allocate(rule: Adaptive, ms: Sequence[int], outcomes: Sequence[np.ndarray], cap: int) -> np.ndarray:
    """The statistics behind this are slow to import, so only an adaptive sweep does."""
    return gcs_analysis.adaptive_trials(rule, ms, outcomes, cap)


@contextlib.contextmanager
def _pool(plan: Plan, resources: Resources, most: int) -> Iterator[Pool]:
    live = [found.value for found in plan.spec.inputs if isinstance(found.value, Live)]
    with contextlib.ExitStack() as stack:
        if resources.local:
            for value in live:
                stack.callback(value.note_own_changes)
            yield stack.enter_context(local_pool(plan.curves, resources.gpus))
            return
        if resources.address:
            plan.require_portable()
        size = sum(found.size for found in plan.spec.inputs) + sum(len(value.packed) for value in live)
        is_own = stack.enter_context(
            ray_session(resources.address, resources.workers, size, plugin_packages(plan.spec))
        )
        pool = ray_pool.RayPool(plan.curves, resources.workers, resources.gpus, most, 0 if is_own else resources.wait)
        yield stack.enter_context(contextlib.closing(pool))


def _work(
    plan: Plan, store: Store, driver: Driver, pool: Callable[[], Pool], publish: Callable[[np.ndarray], str]
) -> np.ndarray:
    """Compute until nothing is missing. Returns the trials wanted in each cell."""
    grid = plan.cell_ids, plan.spec.settings.trials
    while True:
        wanted, missing = demand(plan, store, store.held(*grid) | store.held(*grid, errors=True), allocate)
        where, total, left = publish(wanted), int(wanted.sum()), int(missing.sum())
        if unscored := int(store.held(*grid, scored=False).sum()):
            say(f"Filling in {', '.join(plan.metrics)} for {unscored:,} stored trials.")
            workers = pool()
            with Progress(unscored, 0, "trials") as progress:
                driver.fill_in_metrics(workers, progress)
        elif left:
            say(f"{total - left:,} of {total:,} trials are in {where}; computing {left:,}.")
            workers = pool()
            with Progress(total, total - left, "trials") as progress:
                driver.compute(workers, missing, progress)
        else:
            return wanted
        store.compact(final=True)
        store.refresh()
        store.even_out_columns()


def _compute(standing: Standing, store: Store, output: Output, resources: Resources) -> tuple[np.ndarray, Driver]:
    """The trials wanted in each cell, and the driver with its tally."""
    plan, spec = standing.plan, standing.plan.spec
    record = RunRecord(output, spec)
    rows = RowMaker(plan, standing.labels, record.name)
    driver = Driver(plan, store, rows, record, has_results=bool(store.held(plan.cell_ids, spec.settings.trials).any()))
    most, state = standing.missing.size if spec.adaptive or spec.tune else int(standing.missing.sum()), "stopped"

    def publish(wanted: np.ndarray) -> str:
        output.write_table(PLAN, rows.cells(wanted))
        record.beat(driver.computed, {})
        return output.where()

    store.drop_errors()
    with contextlib.ExitStack() as stack:
        try:
            wanted = _work(
                plan, store, driver, cache(lambda: stack.enter_context(_pool(plan, resources, most))), publish
            )
            state = "finished"
            return wanted, driver
        except BaseException:
            output.patience = 0
            raise
        finally:
            # Rows are saved before Ray is shut down, since a scheduler's SIGKILL may follow its SIGTERM at once.
            driver.flush()
            store.refresh()
            record.beat(driver.computed, {}, state)


def _fingerprint(plan: Plan, wanted: np.ndarray) -> str:
    """What the plan's file and the figures depend on. It is recorded last, once both are in place."""
    cells = sorted(zip(plan.cell_ids, wanted.tolist(), strict=True))
    optional = plan.metrics, plan.spec.settings.style, plan.spec.settings.tune
    return digest_of([cells, plan.spec.document()["figures"], *filter(None, optional)])


def _input_names(spec: Spec) -> dict[str, str]:
    """The file or object behind each digest that the results may hold, by which figures and tables call it."""
    found = [one for entry in spec.all_entries for one in entry.inputs]
    return {digest: one.reference for one in found for digest in (one.digest, one.format_1_name) if digest}


def _draw(output: Output) -> tuple[str, ...]:
    pa.default_memory_pool().release_unused()
    try:
        return tuple(gcs_analysis.draw_all(output.location))
    except InputError as error:
        raise InputError(f"the results are stored, but a figure could not be drawn: {error}") from error


def _sweep(spec: Spec, output: Output, resources: Resources, update: bool) -> Summary:
    read_manifest(output)
    plan = make_plan(spec)
    with exclusive_use(output):
        before, store = read_manifest(output), Store(output, plan.metrics)
        output.remove_leftovers()
        store.refresh()
        standing = standing_of(plan, store, output, update, allocate)
        plan, total = standing.plan, int(standing.wanted.sum())
        manifest = {"format": FORMAT, "spec": spec.document(), "labels": standing.labels, "metrics": plan.metrics}
        manifest["format_1_keys"] = standing.format_1_keys
        manifest["inputs"] = before.get("inputs", {}) | _input_names(spec)
        is_shown = before.get("shown") == _fingerprint(plan, standing.wanted)
        if not standing.missing.any() and is_shown and companions_are_whole(output, before.get("figures")):
            say(f"Nothing to compute: all {total:,} trials are in {output.where(RESULTS)}.")
            # The format stays what it is, since no row has changed.
            if before != (manifest := before | manifest | {"format": before["format"]}):
                with contextlib.suppress(PermissionError):
                    output.write_json(MANIFEST, manifest)
            return Summary(output.where(), total, 0, 0, "", ())

        output.write_json(MANIFEST, manifest)
        note_source(spec, output)
        output.wait_out_outages()
        if standing.changes:
            say(standing.changes)
        wanted, driver = _compute(standing, store, output, resources)
        total, failed = int(wanted.sum()), int(store.held(plan.cell_ids, spec.settings.trials, errors=True).sum())
        del store
        say(f"Computed {driver.computed:,}; {total - failed:,} of {total:,} trials are in {output.where(RESULTS)}.")
        if driver.nans:
            say(
                f"{driver.nans:,} of those computed ended in NaN, and count as failures: "
                "the solver diverged, or the signal was zero."
            )
        figures = _draw(output)
        shown = {"shown": _fingerprint(plan, wanted), "figures": [Path(figure).name for figure in figures]}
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
    """Compute the trials of a sweep that its output lacks; then draw its figures. The same call resumes.

    Args:
        spec: A TOML file, a preset's name, or a dict like such a file. In a dict, a module, array or function may
            stand wherever a file would.
        out: A folder or an S3 URI. For a file or preset it defaults to runs/NAME.
        workers: How many Ray actors; by default one for each GPU, or else for each CPU.
        local: Compute in this process, without Ray.
        address: A Ray cluster to use, in place of an embedded one.
        gpus: Each worker's share of a GPU: by default one each if there are any, and 0 for none.
        wait: How many seconds a cluster may take to provide a first suitable node.
        update: Accept changed code, weights or options under a stored label, and compute the current version.

    Raises:
        InputError: If the spec is wrong, or does not fit the output.
        UnfinishedError: If the sweep had to stop.
    """
    resources = parse(Resources, {"workers": workers, "local": local, "address": address, "gpus": gpus, "wait": wait})
    if local and (address or (workers or 1) > 1):
        raise InputError("--local is one worker in this process, so it takes neither --address nor more --workers")
    parsed = load_spec(spec)
    output = output_for(parsed, out)
    try:
        return _sweep(parsed, output, resources, update)
    except OSError as error:
        raise UnfinishedError(
            f"The sweep in {output.where()} stopped: {error}. What was stored is safe; mend that and run it again"
        ) from error


def _embedded_workers(resources: Resources, here: Pool, on_each_gpu: int) -> int:
    """How many the embedded Ray would start."""
    workers = resources.workers or usable_cpus()
    return min(workers, torch.cuda.device_count() * on_each_gpu) if "gpu" in here.hardware else workers


def dry_run(spec: SpecSource, out: str | None, update: bool, **options: Any) -> Cost:
    """What `run` would have to do with these options, and what that would cost. Nothing is written."""
    resources = parse(Resources, options)
    plan = make_plan(load_spec(spec))
    output = output_for(plan.spec, out)
    store = Store(output, plan.metrics)
    store.scan()
    standing = standing_of(plan, store, output, update, allocate)
    if standing.changes:
        say(standing.changes)
    done = store.held(standing.plan.cell_ids, plan.spec.settings.trials, scored=True)
    wanted = standing.wanted.copy() if plan.spec.tune else np.full(len(done), done.shape[1])
    for contest in undecided(standing.plan, wanted):
        wanted[contest.reported[len(contest.reported) // 2]] = done.shape[1]
    unwanted = np.arange(done.shape[1]) >= wanted[:, None]
    stored = int((done & ~unwanted).sum())
    if not standing.missing.any():
        return Cost(stored, 0)
    # Only a cluster has other devices than this process has.
    with _pool(standing.plan, resources.model_copy(update={"local": not resources.address}), done.size) as pool:
        sharing = workers_on_each_gpu(resources.gpus or 1)
        workers = 0 if resources.address else 1 if resources.local else _embedded_workers(resources, pool, sharing)
        return replace(estimate_cost(standing.plan, done | unwanted, pool, workers, sharing), done=stored)
