"""Whether this process can compute on a GPU. The machine must have one, and its torch must be able to use it."""

from gcs_ray.core.errors import InputError
from gcs_ray.core.lazy import torch

# The only kind of GPU that is used. ROCm's builds of torch use this name too; Apple's GPUs lack double precision.
GPU = "cuda"


def why_no_gpu() -> str:
    """The reason why torch cannot compute on a GPU here; empty if it can."""
    if not torch.cuda.is_available():
        is_built_for_one = torch.version.cuda or torch.version.hip
        return "torch finds no GPU" if is_built_for_one else f"torch {torch.__version__} was built without CUDA"
    try:
        # A GPU that this build of torch does not support still counts as available, and fails at its first kernel.
        float(torch.ones(2, dtype=torch.float64, device=GPU).sum())
    except RuntimeError as error:
        return f"torch cannot compute on the GPU ({str(error).strip().splitlines()[0]})"
    return ""


def local_device(gpus: float | None) -> str:
    """A GPU if one can be used, unless `gpus` is 0. Raises InputError if `gpus` asks for one and none can."""
    obstacle = "none is wanted" if gpus == 0 else why_no_gpu()
    if gpus and obstacle:
        raise InputError(f"--gpus {gpus:g} asks for a GPU, but {obstacle}")
    return "cpu" if obstacle else GPU


def workers_on_each_gpu(share: float) -> int:
    """How many workers fit on a GPU. A share cannot span two GPUs, so a share of 0.6 leaves 0.4 of each unused."""
    return int(1 / share + 1e-6)
