"""Recover signals from the user's own measurements, where there is no truth to compare with."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError, option
from gcs_ray.core.operator import Domain, Operator
from gcs_ray.core.precision import full_precision
from gcs_ray.core.prior import Network, Prior
from gcs_ray.core.problem import Fit
from gcs_ray.core.registry import Kind, built_in, find_kind, kind_of
from gcs_ray.core.sizing import CPU_BYTES, working_bytes
from gcs_ray.core.solver import STATUS_NAMES, Solver, checked_estimate
from gcs_ray.priors._absent import absent_for
from gcs_ray.priors.networks.copies import usable_device
from gcs_ray.priors.networks.decoder import Decoder, prepare
from gcs_ray.recovery.evidence import examine
from gcs_ray.recovery.problem import pose_problem
from gcs_ray.recovery.scale import require_on_scale, with_scale
from gcs_ray.recovery.summary import describe
from gcs_ray.solvers._verdict import FINDINGS, UNUSABLE, judge

Array = TypeVar("Array", Tensor, np.ndarray)


@dataclass(frozen=True)
class Recovery(Generic[Array]):
    """What `recover` and `recover_kspace` found.

    Each field has an entry for each of the B signals, or no such axis if the measurements had none. `x`, `z`,
    `residual`, `estimated_error` and `spread` are tensors if the measurements were, and otherwise NumPy arrays.

    Attributes:
        x: The signals, in double precision, and shaped as the decoder returns them.
        z: Their latents. They have no entries if the solver finds none.
        residual: The relative residual ‖A x - b‖ / ‖b‖.
        status: "nan", "diverged", "poor_fit" or "underdetermined" for a result that is unusable, whatever the solver.
            "approximate" for an inexact fit under a decoder. Otherwise the solver's own: "converged", "stalled",
            "max_iterations" or "finished".
        iterations: The solver's iterations, summed over its starts.
        estimated_error: The relative error, judged from held-out measurements. For a sampler that was told the `noise`
            it is the norm of `spread` over that of x. It is NaN for an exact fit in a decoder's range, for a single
            draw under declared noise, and for a baseline.
        spread: Each entry's standard deviation, shaped like x: over a sampler's draws if there are several, or under
            the posterior for `exact`. Otherwise None.
        cause: The likely cause of the status, with what to do about it; empty if nothing calls for care.

    Examples:
        >>> import numpy as np
        >>> import gcs_ray
        >>> result = gcs_ray.recover(None, np.eye(3), np.ones((2, 3)), "adjoint")
        >>> result.x.shape, result.residual.shape
        ((2, 3), (2,))
    """

    x: Array
    z: Array
    residual: Array
    status: np.ndarray | str
    iterations: np.ndarray | np.int64
    estimated_error: Array
    spread: Array | None = None
    cause: np.ndarray | str = ""

    @property
    def is_usable(self) -> np.ndarray | np.bool_:
        """Whether each signal passed the checks, so that its status is none of the four unusable ones."""
        return ~np.isin(self.status, UNUSABLE)

    def summary(self) -> str:
        """The statuses, residuals and likely causes in a few lines, as `gcs-ray recover` prints them."""
        measures = {"relative residual": self.residual, "estimated error": self.estimated_error}
        return "\n".join(describe(self.status, self.cause, {name: one.tolist() for name, one in measures.items()}))


def _entry(kind: Kind, options: dict[str, Any], spell: Callable[[str], str] = option) -> Any:
    """An entry, from keyword arguments. Lists become tuples, since entries are frozen."""
    table = {name: tuple(value) if isinstance(value, list) else value for name, value in options.items()}
    return kind.entry(table, spell=spell)


def solver_of(kind: str | type[Solver], options: dict[str, Any]) -> Solver:
    """The solver of this kind, with its options checked."""
    return cast(Solver, _entry(kind_of("solver", kind, option("solver")), options, spell=str))


def default_solver(prior: Prior | None) -> str:
    """The kind of solver for this prior, where none is named."""
    if prior is None or prior.info.role == "none":
        return "tv"
    return "dps" if prior.info.serves("denoiser") else "lm"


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
    """Refuse a solver that needs another kind of prior, and name those that would work."""
    if not prior.info.serves(solver.prior_role):
        models = {kind: find_kind("solver", kind, "") for kind in built_in("solver") if kind != "custom"}
        roles = {kind: cast(Solver, model.model_construct(kind=kind)).prior_role for kind, model in models.items()}
        given = "there is no network" if prior.info.role == "none" else f"this network is a {prior.info.role}"
        raise InputError(
            f"{option('solver', solver.kind)} needs a {solver.prior_role}, but {given}. "
            f"These go with it: {', '.join(kind for kind, role in roles.items() if prior.info.serves(role))}"
        )


def _recover_in_batches(solver: Solver, prior: Prior, whole: Fit, seed: int) -> Iterator[dict[str, np.ndarray]]:
    """The fields of a `Recovery`, for as many signals at a time as the device's memory allows."""
    shape, latent_shape = (prior.returns, prior.latent_shape) if isinstance(prior, Decoder) else (prior.shape, ())
    batch_size = max(1, CPU_BYTES * (2 if prior.device.type == "cpu" else 64) // working_bytes(prior.info))
    solve, causes = solver.prepare(prior), np.array([*(finding.cause for finding in FINDINGS.values()), ""])
    info = prior.remember(with_scale) if solver.prior_role != "none" else absent_for(prior.info.domain).describe()
    for rows in torch.arange(len(whole), device="cpu").split(batch_size):
        problem = (whole.select(rows) if len(rows) < len(whole) else whole).to(prior.device, torch.float64)
        keys = Keys.of(seed, 0, rows, prior.device)
        found = checked_estimate(solve(problem, keys), prior, len(rows))
        evidence, error = examine(solver, prior, info, problem, found, keys)
        status, finding = (codes.numpy(force=True) for codes in judge(found, info, evidence))
        tensors = {
            "x": found.x.reshape(len(rows), *shape),
            "z": found.x.real[:, :0] if found.z is None else found.z.reshape(len(rows), *latent_shape),
            "residual": evidence.residual,
            "iterations": found.stats.get("iterations", torch.zeros_like(rows)),
            "estimated_error": error,
        }
        if found.spread is not None:
            tensors["spread"] = found.spread.reshape(len(rows), *shape)
        words = {"status": np.array(STATUS_NAMES, dtype=object)[status], "cause": causes[finding]}
        yield {name: tensor.numpy(force=True) for name, tensor in tensors.items()} | words


def joined(parts: Sequence[Mapping[str, np.ndarray]], like: Array, is_single: bool) -> Recovery[Array]:
    """One `Recovery` from the fields of several batches, with tensors if `like` is one, and on its device."""
    fields: dict[str, Any] = {}
    for name in parts[0]:
        values: Any = np.concatenate([part[name] for part in parts])
        if isinstance(like, Tensor) and name not in ("status", "cause", "iterations"):
            values = torch.tensor(values, device=like.device)
        fields[name] = values[0] if is_single else values
    return Recovery(**fields)


@torch.inference_mode(False)
def load_prior(kind: str | type[Network], *, device: str = "cpu", seed: int = 0, **options: Any) -> Prior:
    """Build the prior that a spec's `[[networks]]` entry describes, for `recover` or for your own code.

    Args:
        kind: A kind of network, such as "mixture" or "diffusion"; or your own, as a class or as "file.py:Class".
        device: Where it is to compute.
        seed: The seed of its random weights or of its fit, as in a sweep.
        **options: The entry's options, such as `id="google/ddpm-cifar10-32"`. Paths start from the working folder.

    Returns:
        The prior. A decoder has `decode(z)`, and a denoising prior has `denoise(x, sigma)`.

    Raises:
        InputError: If the kind is unknown or its options are not valid.

    Examples:
        >>> import gcs_ray
        >>> prior = gcs_ray.load_prior("random", widths=[4, 20, 64], shape=[8, 8])
        >>> prior.k, prior.shape
        (4, (8, 8))
    """
    entry = cast(Network, _entry(kind_of("network", kind, "kind"), options))
    entry.describe()
    return entry.build(Keys.of(seed, device=usable_device(device)).split("network"))


@torch.inference_mode(False)
@full_precision()
def recover(
    decoder: nn.Module | Prior | None,
    A: np.ndarray | Tensor | Operator | Callable[[Tensor], Tensor] | None,
    b: Array,
    solver: str | type[Solver] | None = None,
    *,
    latent_shape: Sequence[int] | None = None,
    shape: Sequence[int] | None = None,
    complex: bool = False,
    magnitude: bool = False,
    noise: float | None = None,
    seed: int = 0,
    device: str | None = None,
    **options: Any,
) -> Recovery[Array]:
    """Find signals x that suit a prior, with A x close to your measurements b.

    Args:
        decoder: Any torch module from latents to signals; for many calls, `prepare(decoder)` is faster. Or a prior from
            `load_prior`, such as a diffusion model. Or None for a baseline, whose signals are those that A acts on:
            flat ones for a matrix, unless `shape` says otherwise.
        A: A matrix (m, n), or (B, m, n) with one for each signal; an operator from `gcs_ray.operators`; a linear torch
            function of signals `(B, *shape)`; or None for the identity. For k-space, see `recover_kspace`.
        b: The measurements, (m,) or (B, m), as an array or a tensor.
        solver: A kind of solver, as in a spec. By default it is "lm" for a decoder, "dps" for a denoising prior, and
            "tv" without a network.
        latent_shape: The shape of one latent, where the module does not reveal it.
        shape: The shape of one signal, where neither the decoder nor A shows it.
        complex: Whether to look for complex signals, even if A and the prior are for real ones.
        magnitude: Whether b holds the moduli of A x, as in phase retrieval.
        noise: The expected norm of one signal's noise. A fit whose residual is no larger counts as good. Without it, a
            sampler takes the measurements to be exact, and runs a second time without some of them to check that.
        seed: The seed of the solver's random starts or draws.
        device: Where to compute; by default where the module is.
        **options: The solver's options, such as `restarts=3`.

    Returns:
        The signals, with a residual and a status for each. Look at `is_usable`, or print `summary()`.

    Raises:
        InputError: If the arguments do not fit together, or b is far off the scale of the prior.

    Examples:
        >>> import torch
        >>> import gcs_ray
        >>> decoder = gcs_ray.random_decoder([3, 20, 64])
        >>> x = decoder(torch.ones(1, 3, dtype=torch.float64))
        >>> A = gcs_ray.subsampled("dct", (64,), range(24))
        >>> result = gcs_ray.recover(decoder, A, A.forward(x))
        >>> result.status[0], torch.allclose(result.x, x)
        ('converged', True)
    """
    if not (isinstance(seed, int) and 0 <= seed < 2**63):
        raise InputError(f"{option('seed', seed)} must be a whole number from 0 to 2**63 - 1")
    if noise is not None and not 0 <= noise < np.inf:
        raise InputError(f"{option('noise', noise)} must be a norm: finite, and at least 0")
    if decoder is None:
        decoder = absent_prior(A, shape, device, complex)
    prior = decoder if isinstance(decoder, Prior) else prepare(decoder, latent_shape, device=device, shape=shape)
    chosen = solver_of(solver or default_solver(prior), options)
    _require_suitable(chosen, prior)
    whole, is_single = pose_problem(prior.info.domain, A, b, magnitude, noise)
    if chosen.prior_role != "none":
        require_on_scale(prior, whole)
    return joined(list(_recover_in_batches(chosen, prior, whole, seed)), b, is_single)
