"""The user's `function(decoder, problem, z, **args)`, which gets a batch and a random latent for each trial."""

from __future__ import annotations

import inspect
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError, require_choice
from gcs_ray.core.inputs import Arguments, CodeInput, keyword_arguments
from gcs_ray.core.lazy import torch
from gcs_ray.core.measurement import Measurement
from gcs_ray.core.prior import Prior, PriorInfo, Role
from gcs_ray.core.problem import Problem
from gcs_ray.core.solver import ERROR, RUNNING, STATUS_NAMES, Estimate, Solve, Solver
from gcs_ray.solvers import engines
from gcs_ray.solvers._iterative import random_starts

if TYPE_CHECKING:
    from torch import Tensor

_STATUS_CODES = {name: code for code, name in enumerate(STATUS_NAMES) if code not in (RUNNING, ERROR)}


@contextmanager
def _seeded(keys: Keys) -> Iterator[None]:
    """A solver that draws from a global generator still repeats, as long as its batch is the same."""
    seed, states = (
        int(keys.select(slice(1)).split("global generators").words(1)),
        (random.getstate(), np.random.get_state()),
    )
    with torch.random.fork_rng(devices=[keys.device] if keys.device.type == "cuda" else []):
        torch.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])


def _tensor(value: Any, name: str, prior: Prior) -> Tensor:
    try:
        is_tensors = isinstance(value, list | tuple) and len(value) and isinstance(value[0], torch.Tensor)
        return (torch.stack(list(value)) if is_tensors else torch.as_tensor(value)).detach().to(prior.device)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"the solver must return {name} as numbers, not as a {type(value).__name__}") from None


def _rows(value: Any, name: str, count: int, size: int, prior: Prior) -> Tensor:
    rows = _tensor(value, name, prior)
    if rows.shape[:1] != (count,) or rows.numel() != count * size:
        fits_other = name == "latents" and rows.numel() == count * prior.n
        advice = '. If it returns signals, give returns = "signal"' if fits_other else ""
        raise InputError(f"the solver must return {name} of shape {(count, size)}, not {tuple(rows.shape)}{advice}")
    if rows.is_complex() and not (name == "signals" and prior.is_complex):
        raise InputError(f"the solver returned complex {name}, but the network's are real; take .real or .abs()")
    return rows.reshape(count, size).to(prior.info.domain.dtype if name == "signals" else torch.float64)


def _for_each_trial(value: Any, name: str, count: int, prior: Prior) -> Tensor:
    numbers = _tensor(value, name, prior)
    if numbers.is_complex() or numbers.shape not in ((), (count,)):
        raise InputError(f"the solver's {name} must be one real number, or one for each of the {count} trials")
    return numbers.expand(count)


def _status(value: Any, count: int, prior: Prior) -> Tensor:
    names, index = np.unique(np.asarray(value, dtype=str), return_inverse=True)
    for name in names.tolist():
        require_choice("the solver's status", name, _STATUS_CODES)
    codes = np.array([_STATUS_CODES[name] for name in names])[index].reshape(np.shape(value))
    return _for_each_trial(codes, "status", count, prior)


def _trace(value: Any, count: int, prior: Prior) -> Tensor:
    """A list has the batch's losses at each iteration; an array has a row for each trial."""
    trace = _tensor(value, "trace", prior).double()
    trace = trace.T if isinstance(value, list | tuple) and trace.ndim == 2 else trace
    if trace.ndim != 2 or len(trace) != count:
        raise InputError(f"the solver's trace must be a list of tensors of shape ({count},), or one of ({count}, T)")
    return trace


class CustomSolver(Solver):
    """The function returns latents, or with `returns = "signal"` signals; alone, or in a dict as "z" or "x".

    The dict may also hold "iterations", "status", "trace" and any other number for each trial. A function that has a
    parameter `keys` gets the trials' `Keys`.
    """

    # Revision 1 called every finite result converged.
    revision: ClassVar[int] = 2
    takes_args: ClassVar[str] = "function"

    function: CodeInput
    args: Arguments | None = None
    returns: Literal["latent", "signal"] | None = None
    needs: Role | None = None

    def default_label(self) -> str:
        return str(self.function.value.name)

    @property
    def prior_role(self) -> Role:
        return self.needs or "decoder"

    @property
    def stays_in_range(self) -> bool:
        return self.returns != "signal" and self.prior_role == "decoder"

    def check(self, info: PriorInfo, measurement: Measurement, largest_m: int) -> None:
        if self.returns == "latent" and self.prior_role != "decoder":
            raise InputError(f'with needs = "{self.needs}" there are no latents, so it must return signals')
        self.function.value.load()

    def _estimate(self, prior: Prior, found: Any, count: int) -> Estimate:
        main = "z" if self.stays_in_range else "x"
        parts = dict(found) if isinstance(found, Mapping) else {main: found}
        if main not in parts or (self.stays_in_range and "x" in parts):
            raise InputError('the solver\'s dict must hold its latents as "z"; or, with returns = "signal", "x"')
        z = _rows(parts.pop("z"), "latents", count, prior.k, prior) if "z" in parts else None
        x = (
            engines.generate(prior, z)
            if z is not None and main == "z"
            else _rows(parts.pop("x"), "signals", count, prior.n, prior)
        )
        status = _status(parts.pop("status"), count, prior) if "status" in parts else None
        trace = _trace(parts.pop("trace"), count, prior) if "trace" in parts else None
        stats = {str(name): _for_each_trial(value, name, count, prior) for name, value in parts.items()}
        return Estimate(x, z, status, stats, trace)

    def prepare(self, prior: Prior, traced: bool = False) -> Solve:
        loaded, arguments = self.function.value.load(), keyword_arguments(self.args)
        function = partial(loaded, **arguments)
        wants_keys = (
            "keys" in inspect.signature(getattr(loaded, "forward", loaded)).parameters.keys() - arguments.keys()
        )

        def solve(problem: Problem, keys: Keys) -> Estimate:
            start = random_starts(keys, prior.k).to(prior.dtype)
            own_problem = problem.to(prior.device, prior.dtype).with_own_target()
            try:
                with _seeded(keys), torch.enable_grad():
                    found = function(prior, own_problem, start, **{"keys": keys.split("solver")} if wants_keys else {})
            except Exception as error:
                for name in (name for name, value in arguments.items() if isinstance(value, list)):
                    error.add_note(f"args.{name} was passed as a list. To sweep it, write {name} = {{ sweep = [...] }}")
                raise
            return self._estimate(prior, found, len(keys))

        return solve
