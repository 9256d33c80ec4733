"""A pool of Ray actors that follows the cluster: it uses nodes that join, and replaces actors that die or hang."""

import math
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import psutil
import pyarrow as pa
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from gcs_ray.core import devices
from gcs_ray.core.errors import InputError, UnfinishedError
from gcs_ray.core.progress import say
from gcs_ray.sweep.execute import schedule
from gcs_ray.sweep.execute.pool import SLOW_SECONDS, Loss, OnSlow, Outcome, one_thread, own_peak_bytes, timed
from gcs_ray.sweep.execute.worker import MemoryExhaustedError, Worker
from gcs_ray.sweep.spec.curve import Batch, Curve

SECONDS_BETWEEN_SURVEYS = 1.0
# Actors that fail to start, in a row and beyond one for each that is wanted, before the sweep gives up.
FAILED_STARTS = 5
# An autoscaler is asked for another worker only if each would then still have this much to do.
SECONDS_WORTH_A_WORKER = 120.0
# A process that uses less than this share of a core is asleep or stopped.
IDLE_SHARE = 0.02


class DecoderActor:
    def __init__(self, curves: Sequence[Curve], gpus: float) -> None:
        # Libraries that are loaded later read these.
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
        self._lifetime = ExitStack()
        self._lifetime.enter_context(one_thread())
        # An actor without a GPU of its own still sees them all. With one, Ray makes that one device 0.
        self._obstacle = devices.why_no_gpu() if gpus else ""
        self._worker = Worker(curves, devices.GPU if gpus and not self._obstacle else "cpu", gpus or 1.0)

    def introduce(self) -> tuple[dict[str, Any], str, int, str]:
        """Its hardware, node and process; and why it cannot use the GPU that it was given, if so."""
        return self._worker.hardware(), ray.get_runtime_context().get_node_id(), os.getpid(), self._obstacle

    def run(self, batch: Batch) -> tuple[pa.RecordBatch, float]:
        return timed(self._worker, batch)

    def peak_bytes(self) -> int:
        return own_peak_bytes()


def _is_idle(pid: int, seconds: float) -> bool:
    """Runs beside an actor, since one that hangs cannot answer for itself."""
    process = psutil.Process(pid)
    family = [process, *process.children(recursive=True)]
    before = sum(sum(member.cpu_times()[:4]) for member in family)
    time.sleep(seconds)
    return bool(sum(sum(member.cpu_times()[:4]) for member in family) - before < IDLE_SHARE * seconds)


@dataclass
class _Actor:
    """`calls` are in the order in which it answers them. The rest is about the first, which it is running."""

    handle: Any
    gpus: float
    starting: Any
    on_gpu: bool = False
    place: tuple[str, int] = ("", 0)
    calls: dict[Any, Batch] = field(default_factory=dict)
    since: float = 0.0
    idle_check: Any = None
    was_reported: bool = False

    def begin_next(self) -> None:
        self.since, self.idle_check, self.was_reported = time.monotonic(), None, False

    @property
    def free_places(self) -> int:
        """With a second batch waiting it never idles while the driver writes; but none waits behind an untried kind."""
        is_foreseeable = all(batch.patience for batch in self.calls.values())
        return 0 if self.starting or not is_foreseeable else int(len(self.calls) < 2)


def _room(node: dict[str, float], gpus: float) -> int:
    return int(min(node.get("CPU", 0), node.get("GPU", 0) * devices.workers_on_each_gpu(gpus) if gpus else math.inf))


class RayPool:
    """`gpus` is each actor's share of a GPU; None means one each if the cluster has any. `most` caps the actors.

    `patience` is how long to wait for a first node; 0 says that no node can ever join.
    """

    def __init__(
        self, curves: Sequence[Curve], workers: int | None, gpus: float | None, most: int, patience: float
    ) -> None:
        self._curves = ray.put(curves)
        self._workers, self._gpus, self._most, self._patience = workers, gpus, most, patience
        self._actors: dict[int, _Actor] = {}
        self._started = self._failed_starts = 0
        self._surveyed, self._said = 0.0, ""
        self._has_unusable_gpus = False
        self._served = time.monotonic()
        self.hardware: dict[str, Any] = {}
        self.size = 1
        self._survey(0.0)

    def _say_once(self, message: str) -> None:
        if message != self._said:
            say(message)
        self._said = message

    def _explain_any_wait(self, room: int, gpus: float) -> None:
        now, request = time.monotonic(), f"a worker needs 1 CPU{f' and {gpus:g} GPU' if gpus else ''}"
        if any(not actor.starting for actor in self._actors.values()):
            self._served = now
            if self._workers and room < self._workers:
                self._say_once(f"{self._workers} workers were asked for, but the cluster has room for {room}.")
        elif not room:
            problem = f"{request}, and no node of the cluster has that"
            if not self._patience:
                raise InputError(problem)
            if now - self._served > self._patience:
                raise UnfinishedError(f"{problem}; none joined within {self._patience:g} s (see --wait)")
            self._say_once(f"Waiting up to {self._patience:g} s for a node: {problem}.")
        elif now - self._served > 30:
            self._say_once(f"No worker has started yet: {request}, and other jobs may be holding those.")

    def _survey(self, seconds_of_work: float) -> None:
        """Ask for the actors that the cluster can hold; and, for an autoscaler to see, for more if they would pay."""
        self._surveyed = time.monotonic()
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        has_gpus = any(node.get("GPU") for node in nodes)
        if self._has_unusable_gpus:
            has_gpus = any(actor.on_gpu or (actor.starting and actor.gpus) for actor in self._actors.values())
        gpus = float(has_gpus) if self._gpus is None else self._gpus
        room = sum(_room(node, gpus) for node in nodes)
        useful = min(2 * room, int(seconds_of_work / SECONDS_WORTH_A_WORKER)) if self._patience else 0
        wanted = min(self._workers or max(room, useful, 1), self._most)
        for key, actor in reversed(list(self._actors.items())):
            if actor.starting and (actor.gpus != gpus or len(self._actors) > wanted):
                ray.kill(self._actors.pop(key).handle)
        self._explain_any_wait(room, gpus)
        for _ in range(wanted - sum(actor.gpus >= gpus for actor in self._actors.values())):
            handle = ray.remote(num_cpus=1, num_gpus=gpus)(DecoderActor).remote(self._curves, gpus)
            self._started += 1
            self._actors[self._started] = _Actor(handle, gpus, handle.introduce.remote())  # type: ignore[attr-defined]
        self.size = max(1, min(len(self._actors), room))
        self.hardware |= {"nodes": len(nodes), "workers": self.size}

    def free_places(self) -> list[tuple[int, bool]]:
        free = sorted((len(actor.calls), key, actor.on_gpu) for key, actor in self._actors.items() if actor.free_places)
        return [(key, on_gpu) for _, key, on_gpu in free]

    def submit(self, worker: int, batch: Batch) -> None:
        actor = self._actors[worker]
        if not actor.calls:
            actor.begin_next()
        actor.calls[actor.handle.run.remote(batch)] = batch

    def _replace(self, key: int, loss: Loss, reason: str) -> list[Outcome]:
        """Retries are counted by the driver, since Ray's own are unbounded after running out of memory."""
        actor = self._actors.pop(key)
        ray.kill(actor.handle)
        self._failed_starts += bool(actor.starting)
        if self._failed_starts > FAILED_STARTS + len(self._actors):
            raise UnfinishedError(f"workers keep failing to start:\n{reason}")
        say(f"A worker was lost, and is being replaced: {reason.strip().splitlines()[0]}")
        self._surveyed = 0.0
        batches = list(actor.calls.values())
        lost = [Outcome(running, loss=loss, reason=reason) for running in batches[:1]]
        return lost + [Outcome(waiting, loss=Loss.NOT_STARTED) for waiting in batches[1:]]

    def _is_stuck(self, actor: _Actor, on_slow: OnSlow) -> bool:
        """Without earlier batches to go by, only a process that has stopped computing counts as stuck."""
        batch, seconds = next(iter(actor.calls.values())), time.monotonic() - actor.since
        is_stuck = batch.patience is not None and seconds > batch.patience
        if batch.patience is None and actor.idle_check and ray.wait([actor.idle_check], timeout=0)[0]:
            try:
                is_stuck, actor.idle_check = ray.get(actor.idle_check), None
            except ray.exceptions.RayError:  # A child process ended, or the actor did, which is found out by its call.
                actor.idle_check = None
        elif batch.patience is None and not actor.idle_check and seconds > schedule.STUCK_SECONDS:
            beside = NodeAffinitySchedulingStrategy(actor.place[0], soft=False)
            check = ray.remote(_is_idle).options(num_cpus=0, max_retries=0, scheduling_strategy=beside)
            actor.idle_check = check.remote(actor.place[1], schedule.STUCK_SECONDS * 2**batch.losses)
        if is_stuck or (seconds > SLOW_SECONDS and not batch.patience and not actor.was_reported):
            actor.was_reported = True
            on_slow(batch, seconds)
        return is_stuck

    def _welcome(self, actor: _Actor, hardware: dict[str, Any], node: str, pid: int, obstacle: str) -> None:
        """Ray counts the GPUs that it sees, such as Apple's, whether or not torch can use them."""
        if obstacle and self._gpus:
            raise InputError(f"--gpus {self._gpus:g} asks for a GPU, but on a node that has one, {obstacle}")
        if obstacle and not self._has_unusable_gpus:
            say(f"A node has a GPU, but {obstacle}; its workers use CPUs.")
            self._has_unusable_gpus = True
        actor.starting, actor.place, actor.on_gpu = None, (node, pid), actor.gpus > 0 and not obstacle
        self._failed_starts = 0
        self.hardware |= hardware

    def _answer(self, key: int, call: Any) -> list[Outcome]:
        actor = self._actors[key]
        try:
            answer = ray.get(call)
        except MemoryExhaustedError as error:
            return self._replace(key, Loss.EXHAUSTED, str(getattr(error, "cause", error)))
        except ray.exceptions.RayError as error:
            return self._replace(key, Loss.DIED, str(error))
        if actor.starting:
            self._welcome(actor, *answer)
            return []
        actor.begin_next()
        return [Outcome(actor.calls.pop(call), *answer)]

    def collect(self, seconds_of_work: float, on_slow: OnSlow) -> list[Outcome]:
        if time.monotonic() - self._surveyed > SECONDS_BETWEEN_SURVEYS:
            self._survey(seconds_of_work)
        # An actor answers in order, so its oldest call is the one to wait for.
        owners = {a.starting or next(iter(a.calls)): key for key, a in self._actors.items() if a.starting or a.calls}
        if not owners:
            return []
        ray.wait(list(owners), timeout=0 if self.free_places() and seconds_of_work else 0.25)
        ready, waiting = ray.wait(list(owners), num_returns=len(owners), timeout=0)
        outcomes = [outcome for call in ready for outcome in self._answer(owners[call], call)]
        for key in map(owners.get, waiting):
            if key and self._actors[key].calls and self._is_stuck(self._actors[key], on_slow):
                outcomes += self._replace(key, Loss.STUCK, "it seems to be stuck")
        return outcomes

    def peak_bytes(self, worker: int) -> int:
        return int(ray.get(self._actors[worker].handle.peak_bytes.remote()))

    def close(self) -> None:
        for actor in self._actors.values():
            ray.kill(actor.handle)
