"""Whether this process can compute on a GPU. That a machine has one is not enough: its torch must be able to use it."""

from gcs_ray.core.errors import InputError
from gcs_ray.core.lazy import torch

# Apple's GPUs have no double precision, and ROCm's builds of torch go by this name too.
GPU = "cuda"


def why_no_gpu() -> str:
    """Empty if torch can compute on a GPU."""
    if not torch.cuda.is_available():
        is_built_for_one = torch.version.cuda or torch.version.hip
        return "torch finds no GPU" if is_built_for_one else f"torch {torch.__version__} was built without CUDA"
    try:
        # A GPU that is older or newer than the build is available, and fails at its first kernel.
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
    """A worker's share cannot span two GPUs, so a share of 0.6 leaves 0.4 of each unused."""
    return int(1 / share + 1e-6)
