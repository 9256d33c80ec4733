"""How many trials are solved together. Every batch that is sized by memory is sized here."""

from gcs_ray.core.limits import LARGEST_DENSE_LATENT, SECANT_MEMORY, TRIAL_BYTES
from gcs_ray.core.prior import PriorInfo

# The arrays of one batch in torch on a CPU, and the most trials in it, unless a single trial needs more.
CPU_BYTES, CPU_TRIALS = 64 * 2**20, 64
# A solver that takes trials one by one gains nothing from more than will stay in the processor's cache.
CACHE_BYTES, CACHE_TRIALS = 8 * 2**20, 8192
# The derivatives of all slots on a GPU. They are enough to fill it, and far fewer than the trials of a batch.
SLOT_BYTES, MOST_SLOTS = 2**28, 4096


def _jacobian_bytes(info: PriorInfo) -> int:
    return 16 * info.k * sum(info.widths)


def has_small_jacobian(info: PriorInfo) -> bool:
    """Whether the prior is fully connected, and a trial can afford the Jacobians of its layers."""
    return bool(info.widths) and _jacobian_bytes(info) <= TRIAL_BYTES // 4


def working_bytes(info: PriorInfo) -> int:
    """Roughly the size of one trial's derivatives in torch. Without a Jacobian, it is guessed from n."""
    curvature = 64 * info.k * (info.k if info.k <= LARGEST_DENSE_LATENT else SECANT_MEMORY)
    return _jacobian_bytes(info) if has_small_jacobian(info) else max(256 * info.n, info.activation_bytes) + curvature


def slot_count(info: PriorInfo, takes_jacobians: bool) -> int:
    """How many trials a GPU's fast path works on at a time."""
    each = working_bytes(info) // (info.k if has_small_jacobian(info) and not takes_jacobians else 1)
    return min(max(SLOT_BYTES // each, 8), MOST_SLOTS)


def whitened_at_once(info: PriorInfo, m: int, on_gpu: bool) -> int:
    """How many trials take an annealed start together. On a CPU it is one, so that none affects another's rounding."""
    hidden, outputs = info.widths[-2], m if info.final == "linear" else 2 * info.n
    return max(1, 8 * SLOT_BYTES // (16 * (hidden * outputs + m * info.n + 2 * m * m))) if on_gpu else 1


def trials_at_once(info: PriorInfo, measurement_bytes: int, one_by_one: bool = False, gpu_bytes: float = 0) -> int:
    """For trials whose measurements take `measurement_bytes` each: on a CPU, or with this much of a GPU's memory."""
    each = measurement_bytes + working_bytes(info)
    if gpu_bytes:
        return max(1, int(gpu_bytes / 4 // each))
    return max(
        1, min(CACHE_TRIALS, CACHE_BYTES // measurement_bytes) if one_by_one else min(CPU_TRIALS, CPU_BYTES // each)
    )
