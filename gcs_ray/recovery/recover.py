"""Recover signals from the user's own measurements, where there is no truth to compare with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError, option
from gcs_ray.core.operator import Domain, Operator
from gcs_ray.core.parse import parse
from gcs_ray.core.precision import full_precision
from gcs_ray.core.prior import Network, Prior
from gcs_ray.core.problem import Fit
from gcs_ray.core.registry import built_in, find_kind
from gcs_ray.core.sizing import CPU_BYTES, working_bytes
from gcs_ray.core.solver import FINISHED, STATUS_NAMES, Estimate, Solver, checked_estimate
from gcs_ray.data.arrays import pairs_as_complex
from gcs_ray.operators import Dense, Function, Identity
from gcs_ray.priors._absent import absent_for
from gcs_ray.priors.networks.copies import usable_device
from gcs_ray.priors.networks.decoder import Decoder, prepare
from gcs_ray.recovery.determined import is_determined
from gcs_ray.recovery.held_out import held_out_error

Array = TypeVar("Array", Tensor, np.ndarray)

# A relative residual below this is an exact fit, by the precision that the decoder runs in.
_EXACT = {torch.float64: 1e-5, torch.float32: 1e-4}
# An iterative baseline that leaves this share of b unexplained has not fitted it.
_POOR_RESIDUAL = 0.5


@dataclass(frozen=True)
class Recovery(Generic[Array]):
    """One entry for each row of b, or no batch axis if b had none. Arrays are NumPy's or torch's, as b was.

    Attributes:
        x: The signals, in double precision, and shaped as the decoder returns them.
        z: Their latents, which have no entries if the solver has none.
        residual: |A x - b| / |b|.
        status: "converged" or "stalled" for a fit that is exact or within the declared noise. Otherwise
            "approximate", "poor_fit", "underdetermined", "max_iterations" or "nan". Under a denoising prior it
            is "finished" or "nan". Without a network it is the solver's own, or "poor_fit" if most of b is left.
        iterations: Over all starts.
        estimated_error: For a fit that is not good, its relative error as judged from held-out measurements; else NaN.
            With a `spread`, it is the norm of that over the norm of x.
        spread: Each entry's standard deviation, shaped like x: over a sampler's draws if there are several, or under
            the posterior for `exact`. Otherwise None.
    """

    x: Array
    z: Array
    residual: Array
    status: Any
    iterations: Any
    estimated_error: Array
    spread: Array | None = None


def _numbers(value: object, name: str) -> Tensor:
    try:
        tensor = (
            value.detach().to("cpu", copy=value.is_inference())
            if isinstance(value, Tensor)
            else torch.from_numpy(np.array(value, np.result_type(np.asarray(value), float)))
        )
        tensor = tensor.to(torch.complex128 if tensor.is_complex() else torch.float64).resolve_conj()
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from None
    if not np.isfinite(tensor.numpy(force=True)).all():
        raise InputError(f"{name} holds NaN or infinite values")
    return tensor


def _operator(given: object, decoder: Prior) -> Operator:
    if given is None:
        return Identity(decoder.info.domain)
    if isinstance(given, Operator):
        return given.to("cpu", torch.float64)
    if callable(given):
        return Function(given, decoder.shape, is_complex=decoder.is_complex)
    matrix = _numbers(given, "A")
    if matrix.ndim not in (2, 3) or not matrix.numel():
        raise InputError(f"A must have shape (m, {decoder.n}) or (B, m, {decoder.n}), not {tuple(matrix.shape)}")
    domain = decoder.info.domain if matrix.shape[-1] == decoder.n else Domain((matrix.shape[-1],))
    return Dense(domain, matrix.contiguous())


def _flat_target(target: Tensor, operator: Operator, is_complex: bool) -> Tensor:
    """b as (m,) or (B, m), from the shape that the operator gives, or with its complex parts on an axis of 2."""
    layout = getattr(operator, "image_shape", operator.domain.shape if operator.factors() == (None, None) else ())
    endings = {(operator.m,), layout} - {()}
    for axis in (-1, 0) if is_complex and not target.is_complex() and target.ndim > 1 else ():
        paired = target.shape[axis] == 2 and pairs_as_complex(target.numpy(), axis)
        if paired is not False and any(paired.shape[-len(ending) :] == ending for ending in endings):
            target = torch.from_numpy(paired)
            break
    return target.flatten(-len(layout)) if layout and tuple(target.shape[-len(layout) :]) == layout else target


def _problem(decoder: Prior, operator: Operator, target: Tensor, magnitude: bool, noise: float | None) -> Fit:
    m, n = operator.shape
    if n != decoder.n:
        raise InputError(f"A acts on signals of {n} entries, but the decoder's have {decoder.n}")
    if target.ndim != 2 or target.shape[1] != m or not len(target) or operator.batch not in (None, len(target)):
        wanted = f"({operator.batch}, {m})" if operator.batch else f"({m},) or (B, {m})"
        raise InputError(f"b must have shape {wanted} to match A, not {tuple(target.squeeze(0).shape)}")
    is_complex = (operator.is_complex or decoder.is_complex) and not magnitude
    if target.is_complex() and not is_complex:
        if target.imag.any():
            raise InputError("b is complex, but magnitudes, or a real A on real signals, give real measurements")
        target = target.real
    if is_complex and not target.is_complex():
        magnitudes = option("magnitude", True).replace(" = true", "=True")
        raise InputError(f"b is real, but the measurements are complex; for their magnitudes give {magnitudes}")
    if isinstance(operator, Dense) and operator.batch is None and len(target) == 1:
        # A matrix that serves one trial is not worth folding into the network.
        operator = Dense(operator.domain, operator.matrix[None])
    return Fit(operator, target, magnitude, None if noise is None else target.real.new_full([len(target)], noise))


def _is_good(residual: Tensor, problem: Fit, decoder: Prior) -> Tensor:
    # The noise's norm is within this factor of its expected size, all but once in a few hundred thousand times.
    allowed = 0 if problem.noise is None else (1 + 3.2 / problem.operator.m**0.5) * problem.noise
    return (residual - _EXACT[decoder.dtype]) * problem.loss_at_zero.sqrt() <= allowed


def _judged(solver: Solver, decoder: Prior, problem: Fit, found: Estimate, keys: Keys) -> tuple[Any, ...]:
    """The residual, status and estimated error."""
    residual = (problem.loss(found.x) / problem.loss_at_zero.clamp(min=1e-300)).sqrt()
    codes = torch.full_like(keys.trial, FINISHED) if found.status is None else found.status
    status, error = np.array(STATUS_NAMES, dtype=object)[codes.cpu().numpy()], torch.full_like(residual, torch.nan)
    # Without the prior's range to hold it, any signal can be made to fit.
    is_good = _is_good(residual, problem, decoder) & solver.stays_in_range
    if solver.stays_in_range:
        status[~is_determined(decoder, problem).cpu().numpy()] = "underdetermined"
    if decoder.info.role == "none" and found.status is not None:
        status[((residual > _POOR_RESIDUAL) & ~_is_good(residual, problem, decoder)).cpu().numpy()] = "poor_fit"
    elif not isinstance(decoder, Decoder):
        error = error if found.spread is None else found.spread.norm(dim=1) / found.x.norm(dim=1)
    elif len(doubtful := (~is_good & residual.isfinite()).nonzero()[:, 0]):
        own = Estimate(found.x[doubtful], None if found.z is None else found.z[doubtful])
        held_out = held_out_error(solver, decoder, problem.select(doubtful), own, keys.select(doubtful))
        error[doubtful], rows = held_out.error, doubtful.cpu().numpy()
        is_explained = np.isin(status[rows], ("underdetermined", "max_iterations"))
        is_poor = held_out.is_useless.cpu().numpy() & (
            (status[rows] != "underdetermined") | (residual[doubtful] > 0.5).cpu().numpy()
        )
        status[rows] = np.where(is_poor, "poor_fit", np.where(is_explained, status[rows], "approximate"))
    status[~residual.isfinite().cpu().numpy()] = "nan"
    return residual, status, error


def _table(kind: str, options: dict[str, Any]) -> dict[str, Any]:
    """Entries are frozen, so their lists are tuples."""
    return {"kind": kind} | {
        name: tuple(value) if isinstance(value, list) else value for name, value in options.items()
    }


def solver_of(kind: str, options: dict[str, Any]) -> Solver:
    return cast(Solver, parse(find_kind("solver", kind, option("solver")), _table(kind, options), spell=str))


def default_solver(prior: Prior) -> str:
    """The kind of solver for this prior, where none is named."""
    return "tv" if prior.info.role == "none" else "dps" if prior.info.serves("denoiser") else "lm"


def absent_prior(A: Any, shape: Sequence[int] | None, device: str | None, is_complex: bool = False) -> Prior:
    """What a baseline gets in place of a network, for signals of this `shape` or else those that A acts on."""
    sides, is_given_complex = _domain_of(A, shape)
    keys = Keys.of(0, device=usable_device(device or "cpu"))
    return absent_for(Domain(sides, is_complex or is_given_complex)).build(keys)


def _domain_of(A: Any, shape: Sequence[int] | None) -> Domain:
    if shape is not None and not (len(shape) and all(isinstance(side, int) and side > 0 for side in shape)):
        raise InputError(f"{option('shape', list(shape))} must list positive whole numbers")
    if isinstance(A, Operator):
        return Domain(tuple(shape or A.domain.shape), A.domain.is_complex)
    if not shape and (A is None or callable(A)):
        raise InputError(f"without a network, give the {option('shape')} of one signal")
    return Domain(tuple(shape or np.shape(A)[-1:]))


def _require_suitable(solver: Solver, prior: Prior) -> None:
    if not prior.info.serves(solver.prior_role):
        models = {kind: find_kind("solver", kind, "") for kind in built_in("solver") if kind != "custom"}
        roles = {kind: cast(Solver, model.model_construct(kind=kind)).prior_role for kind, model in models.items()}
        given = "there is no network" if prior.info.role == "none" else f"this network is a {prior.info.role}"
        raise InputError(
            f"{option('solver', solver.kind)} needs a {solver.prior_role}, but {given}. "
            f"These go with it: {', '.join(kind for kind, role in roles.items() if prior.info.serves(role))}"
        )


@torch.inference_mode(False)
def load_prior(kind: str, *, device: str = "cpu", seed: int = 0, **options: Any) -> Prior:
    """The prior of a spec's `[[networks]]` entry, for `recover`. A denoising one has `denoise(x, sigma)`.

    Args:
        kind: A kind of network, such as "mixture" or "diffusion".
        device: Where it is to compute.
        seed: For its random weights or its fit, as in a sweep with this seed.
        options: The entry's, such as id="google/ddpm-cifar10-32". Paths are relative to the working folder.

    Raises:
        InputError: If the options make no prior.

    >>> load_prior("mixture").shape
    (28, 28)
    """
    entry = cast(Network, parse(find_kind("network", kind, "kind"), _table(kind, options)))
    entry.describe()
    return entry.build(Keys.of(seed, device=usable_device(device)).split("network"))


@torch.inference_mode(False)
@full_precision()
def recover(
    decoder: nn.Module | Prior | None,
    A: Any,
    b: Any,
    solver: str | None = None,
    *,
    latent_shape: Sequence[int] | None = None,
    shape: Sequence[int] | None = None,
    magnitude: bool = False,
    noise: float | None = None,
    seed: int = 0,
    device: str | None = None,
    **options: Any,
) -> Recovery[Any]:
    """Find a signal x that suits the prior, with A x close to b.

    Args:
        decoder: Any torch module from latents to signals. Many calls go faster with `prepare(decoder)`.
            Or a prior from `load_prior`, such as a diffusion model. Or None for a baseline, whose signals are
            those that A acts on: flat ones for a matrix, unless `shape` says otherwise.
        A: A matrix (m, n) or (B, m, n), one of our operators, a linear torch function of signals, or None for the
            identity.
        b: The measurements, (m,) or (B, m), as an array or a tensor.
        solver: A kind of solver, as in a spec; by default "lm", for a denoising prior "dps", and for none "tv".
        latent_shape: The shape of one latent, where the module does not reveal it.
        shape: Of one signal, where neither the decoder nor A shows it.
        magnitude: Fit |A x| to b.
        noise: The expected norm of one signal's noise, by which its fit is judged. A sampler takes the
            measurements to be exact without it.
        seed: For the solver's random starts or draws.
        device: Where to compute; by default where the module is.
        options: The solver's, such as restarts=3.

    Raises:
        InputError: If the arguments do not fit together.
    """
    if not (isinstance(seed, int) and 0 <= seed < 2**63):
        raise InputError(f"{option('seed', seed)} must be a whole number from 0 to 2**63 - 1")
    if noise is not None and not 0 <= noise < np.inf:
        raise InputError(f"{option('noise', noise)} must be a norm: finite, and at least 0")
    if decoder is None:
        decoder = absent_prior(A, shape, device)
    prior = decoder if isinstance(decoder, Prior) else prepare(decoder, latent_shape, device=device, shape=shape)
    chosen = solver_of(solver or default_solver(prior), options)
    _require_suitable(chosen, prior)
    shape, latent_shape = (prior.returns, prior.latent_shape) if isinstance(prior, Decoder) else (prior.shape, ())
    operator = _operator(A, prior)
    target = _flat_target(_numbers(b, "b"), operator, (operator.is_complex or prior.is_complex) and not magnitude)
    single = target.ndim == 1
    whole = _problem(prior, operator, target[None] if single else target, magnitude, noise)

    size = max(1, CPU_BYTES * (2 if prior.device.type == "cpu" else 64) // working_bytes(prior.info))
    solve, parts = chosen.prepare(prior), []
    spreads: list[np.ndarray] = []
    for rows in torch.arange(len(whole), device="cpu").split(size):
        problem = (whole.select(rows) if len(rows) < len(whole) else whole).to(prior.device, torch.float64)
        keys = Keys.of(seed, 0, rows, prior.device)
        found = checked_estimate(solve(problem, keys), prior, len(rows))
        misfit, status, estimate = _judged(chosen, prior, problem, found, keys)
        latents = found.x.real[:, :0] if found.z is None else found.z.reshape(len(rows), *latent_shape)
        steps = found.stats.get("iterations", torch.zeros_like(rows))
        numbers = [found.x.reshape(len(rows), *shape), latents, misfit, estimate, steps]
        spreads += [] if found.spread is None else [found.spread.reshape(len(rows), *shape).numpy(force=True)]
        parts.append([*(part.numpy(force=True) for part in numbers), status])

    *arrays, iterations, status = (np.concatenate(column) for column in zip(*parts, strict=True))
    arrays += [np.concatenate(spreads)] if spreads else []
    x, z, residual, error, *spread = (
        torch.tensor(array, device=b.device) if isinstance(b, Tensor) else array for array in arrays
    )
    return Recovery(*(part[0] if single else part for part in (x, z, residual, status, iterations, error, *spread)))
