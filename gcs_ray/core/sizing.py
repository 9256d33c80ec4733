"""How many trials are solved together. Every batch that is sized by memory is sized here."""

from gcs_ray.core.limits import LARGEST_DENSE_LATENT, SECANT_MEMORY, TRIAL_BYTES
from gcs_ray.core.prior import PriorInfo

# A batch in torch on a CPU has at most this many bytes of arrays, unless one trial needs more, and this many trials.
CPU_BYTES, _CPU_TRIALS = 64 * 2**20, 64
# The same for a solver that takes trials one by one. It gains nothing from more than fits in the processor's cache.
_CACHE_BYTES, _CACHE_TRIALS = 8 * 2**20, 8192
# The derivatives of all slots on a GPU take about this many bytes. That is enough to keep it busy, with far fewer slots
# than a batch has trials.
_SLOT_BYTES = 2**28
FEWEST_SLOTS, _MOST_SLOTS = 8, 4096


def _jacobian_bytes(info: PriorInfo) -> int:
    return 16 * info.k * sum(info.widths)


def has_small_jacobian(info: PriorInfo) -> bool:
    """Whether the prior is fully connected, and a trial can afford the Jacobians of its layers."""
    return bool(info.widths) and _jacobian_bytes(info) <= TRIAL_BYTES // 4


def working_bytes(info: PriorInfo) -> int:
    """Roughly the size of one trial's derivatives in torch."""
    if has_small_jacobian(info):
        return _jacobian_bytes(info)
    # A pass with gradients, whose size is guessed from n unless it is known to be larger, and the secant method's H.
    curvature = 64 * info.k * (info.k if info.k <= LARGEST_DENSE_LATENT else SECANT_MEMORY)
    return max(256 * info.n, info.activation_bytes) + curvature


def slot_count(info: PriorInfo, takes_jacobians: bool) -> int:
    """How many trials a GPU's fast path works on at a time."""
    # A gradient takes about as much memory as one of a Jacobian's k rows.
    each = working_bytes(info) // (info.k if has_small_jacobian(info) and not takes_jacobians else 1)
    return min(max(_SLOT_BYTES // each, FEWEST_SLOTS), _MOST_SLOTS)


def whitened_at_once(info: PriorInfo, m: int, on_gpu: bool) -> int:
    """How many trials take a whitened start together. On a CPU it is one, so that none affects another's rounding."""
    if not on_gpu:
        return 1
    hidden, outputs = info.widths[-2], m if info.final == "linear" else 2 * info.n
    # The hidden units' responses, the mixed operator, and two m x m matrices; all of them perhaps complex.
    each = 16 * (hidden * outputs + m * info.n + 2 * m * m)
    return max(1, 8 * _SLOT_BYTES // each)


def trials_at_once(info: PriorInfo, measurement_bytes: int, one_by_one: bool = False, gpu_bytes: float = 0) -> int:
    """How many trials a worker measures and solves together.

    Args:
        info: The prior.
        measurement_bytes: The size of one trial's operator and measurements.
        one_by_one: Whether the solver takes the trials of a batch one at a time, as the compiled engine does.
        gpu_bytes: The memory that the worker has on its GPU, of which a batch takes a quarter; 0 on a CPU.
    """
    each = measurement_bytes + working_bytes(info)
    if gpu_bytes:
        return max(1, int(gpu_bytes / 4 // each))
    if one_by_one:
        return max(1, min(_CACHE_TRIALS, _CACHE_BYTES // measurement_bytes))
    return max(1, min(_CPU_TRIALS, CPU_BYTES // each))
