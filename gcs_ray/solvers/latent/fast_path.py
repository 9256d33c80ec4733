"""The fast path of the slots' step on a GPU, and the check that it must pass before it is used.

The step is recorded as a CUDA graph and replayed. Once a rule has run for long enough to repay compilation,
`torch.compile` also fuses the step's kernels. Neither form is used before it has matched the plain step.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from typing import cast

import torch
from torch import Tensor, cuda

from gcs_ray.contracts.batches import Batched
from gcs_ray.models.decoder import Decoder
from gcs_ray.runtime.overrides import attribute
from gcs_ray.runtime.progress import say
from gcs_ray.solvers.latent.derivatives import Objective
from gcs_ray.solvers.latent.interface import Rule, each
from gcs_ray.solvers.latent.slots import IDLE, Slots, step_in_place

Step = Callable[[Slots], None]

# Compiling takes about a minute the first time, which a short sweep would never win back.
SECONDS_BEFORE_FUSING = 30.0
_CHECKED_STEPS = 16
# Losses must agree to this fraction of the loss at zero, by the precision that the decoder runs in.
_LOSS_TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-4}
# Rounding can tip a near tie the other way, so this fraction of the slots' other results may differ.
_TIES = 0.03
# Each slower path that this process has had to take, with the cause.
FALLBACKS: list[str] = []


class MismatchError(RuntimeError):
    """A fast step gave other results than the plain one."""


@cache
def _compiled_step() -> Step:
    # Each further compiling process would take half a gigabyte of the host's memory.
    return torch.compile(step_in_place, fullgraph=True, dynamic=True, options={"compile_threads": 1})


def fused_step(slots: Slots) -> None:
    """`step_in_place`, compiled once for each rule and architecture. A sweep may have many of those."""
    if len(slots) == 1:  # torch would compile once more for this size.
        step_in_place(slots)
        return
    with attribute(torch.compiler.config, "recompile_limit", 256):
        _compiled_step()(slots)


def replayed(step: Step, slots: Slots) -> Callable[[], None]:
    """Take one step, in which libraries set themselves up, and record the next. Returns what replays that."""
    stream, graph = cuda.Stream(slots.objective.decoder.device), cuda.CUDAGraph()
    own_stream = cuda.current_stream(stream.device)
    stream.wait_stream(own_stream)
    with cuda.stream(stream):
        step(slots)
    own_stream.wait_stream(stream)
    # If the recording fails, only the outer block restores the stream. Ray's own threads go on running, and must not
    # spoil the recording.
    with cuda.stream(own_stream), cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        step(slots)
    return graph.replay


def _replayed_unless_it_waits(step: Step, slots: Slots) -> Callable[[], None]:
    """A recording that fails leaks its memory. So a step that waits for the device is first found out by running it."""
    step(slots)  # Once, it may upload constants or be compiled.
    before = cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch calls the mode a prototype.
        cuda.set_sync_debug_mode("error")
    try:
        step(slots)
    finally:
        cuda.set_sync_debug_mode(before)
    return replayed(step, slots)


def _differences(trials: Tensor, plain_slots: Slots, fast_slots: Slots, tolerance: float) -> Tensor:
    """Count the busy slots, those whose loss differs between the two steps, and those that differ in anything else.

    `trials` are the slots' trials before the step.
    """
    plain, fast = plain_slots.state, fast_slots.state
    is_busy, is_same_start = trials != IDLE, ~plain.is_new & ~fast.is_new
    losses = [state.loss.nan_to_num(0, 0, 0) for state in (plain, fast)]
    is_wrong = is_same_start & ((losses[0] - losses[1]).abs() > tolerance * (losses[0] + plain.loss_at_zero))
    candidates = [state.candidate.nan_to_num(0, 0, 0) for state in (plain, fast)]
    # Jacobians in float32 may change a step by a small part of its length.
    allowed = 0.02 * (candidates[0] - plain.z).norm(dim=1) + tolerance**0.5 * candidates[0].norm(dim=1)
    differs = (candidates[0] - candidates[1]).norm(dim=1) > allowed
    differs |= (plain.trial != fast.trial) | (plain.iteration != fast.iteration)
    entered = [slots.results[0][trials].nan_to_num(0, 0, 0) for slots in (plain_slots, fast_slots)]
    is_entered_wrongly = (entered[0] - entered[1]).norm(dim=1) > tolerance**0.5 * entered[0].norm(dim=1)
    others = differs.long() + is_entered_wrongly
    return torch.stack([is_busy.sum(), (is_busy & is_wrong).sum(), (is_busy * others).sum()])


def check(slots: Slots, stepper: Callable[[Slots], Callable[[], None]]) -> None:
    """Take copies of the slots through some steps, plainly and by `stepper`, each time from the same state.

    Raises:
        MismatchError: If the function that `stepper` returns does not step as `step_in_place` does.
    """
    plain, fast, counts = slots.copy(), slots.copy(), []
    step, tolerance = stepper(fast), _LOSS_TOLERANCE[slots.objective.decoder.dtype]
    places = torch.arange(len(slots), device=plain.next_trial.device)
    for number in range(_CHECKED_STEPS):
        if number == 2:
            # Starts skip to their last iterations, so that results are entered and slots are refilled during the check.
            plain.state.iteration.clamp_(min=slots.rule.max_iterations - places % (_CHECKED_STEPS // 2))
        each(Tensor.copy_, fast.changing, plain.changing)
        trials = plain.state.trial.clone()
        step_in_place(plain)
        step()
        counts.append(_differences(trials, plain, fast, tolerance))
    total, wrong_losses, others = torch.stack(counts).sum(0).tolist()
    if wrong_losses or others > _TIES * total + 1:
        raise MismatchError(f"of {total} steps, {wrong_losses} gave another loss and {others} another result")


class FastPath:
    """Remembers the fastest form of one step that has passed its check, and the `seconds` spent on that step so far."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._step: Step | None = None
        self._has_tried = self._has_tried_fusing = False

    @property
    def is_usable(self) -> bool:
        """False once replaying has failed its check."""
        return not self._has_tried or self._step is not None

    @property
    def is_due_to_fuse(self) -> bool:
        return self._step is not None and not self._has_tried_fusing and self.seconds >= SECONDS_BEFORE_FUSING

    def _give_up(self, failure: str, error: Exception) -> None:
        if isinstance(error, torch.OutOfMemoryError):
            raise error
        cause = str(error).strip().partition("\n")[0]
        FALLBACKS.append(f"{failure} ({type(error).__name__}: {cause})")
        say(f"{FALLBACKS[-1]}. This is slower, but the results are not affected.")

    def _try(self, step: Step, slots: Slots, failure: str) -> None:
        """Adopt this step if its replay passes the check. Otherwise say `failure`, with the cause."""
        try:
            check(slots, partial(_replayed_unless_it_waits, step))
            self._step = step
        except Exception as error:
            self._give_up(failure, error)

    def stepper(self, slots: Slots) -> Callable[[], None]:
        """A function that advances these slots by one step. It is valid until their number changes."""
        if not self._has_tried:
            self._try(step_in_place, slots, "The GPU's fast path failed its check, so the plain one is taken")
            self._has_tried = True
        if self.is_due_to_fuse:
            self._try(fused_step, slots, "The GPU's step could not be fused, so it is replayed as it is")
            self._has_tried_fusing = True
        try:
            if self._step:
                return replayed(self._step, slots)
        except Exception as error:
            self._give_up("The GPU's step could not be recorded again, so the plain one is taken", error)
            self._step = None
        return partial(step_in_place, slots)


def _form_of(part: object) -> object:
    """What decides which code a problem runs: its classes, functions, flags and dtypes, but not its sizes."""
    if isinstance(part, Batched):
        return type(part), *(_form_of(value) for value in vars(part).values())
    if isinstance(part, Tensor):
        return part.dtype, part.ndim
    return part if isinstance(part, bool | str) else getattr(part, "__code__", id(part)) if callable(part) else None


# Fully connected networks of one shape share their paths, whatever their weights.
PATHS_BY_SHAPE = defaultdict[object, FastPath](FastPath)


def _own_paths(decoder: Decoder) -> defaultdict[object, FastPath]:
    return defaultdict(FastPath)


def fast_path_of(objective: Objective, rule: Rule) -> FastPath:
    """The `FastPath` of all batches whose steps run the same code, so that it is checked and compiled only once."""
    decoder = objective.decoder
    settings = (value for value in cast(tuple[object, ...], rule) if not isinstance(value, Tensor | dict))
    form = type(rule), *settings, _form_of(objective.problem)
    if not decoder.widths:
        return decoder.remember(_own_paths)[form]
    layers = decoder.layers
    shape = decoder.widths, layers.activation, layers.final, layers.leak, *(bias is None for bias in layers.biases)
    return PATHS_BY_SHAPE[shape, decoder.is_stacked, decoder.device, objective.rough is None, form]
