"""Stand-ins for modules that are slow to import, which load them on first use.

A kind's options lie in the same file as its numerics, and a spec must be checked without waiting seconds for torch.
Such a file has `from gcs_ray.core.lazy import torch`, and uses it only inside functions.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from gcs_ray.core.overrides import without_collecting


class _Deferred(ModuleType):
    """Unlike importlib's LazyLoader it stays out of `sys.modules`, where other libraries would load it by looking."""

    def __getattr__(self, name: str) -> Any:
        with without_collecting():
            value = getattr(import_module(self.__name__), name)
        setattr(self, name, value)
        return value


if TYPE_CHECKING:
    import aiohttp
    import h5py
    import matplotlib
    import nibabel
    import nibabel.fileslice as nibabel_fileslice
    import pydicom
    import ray
    import safetensors.torch as safetensors_torch
    import scipy.io as scipy_io
    import torch
    import tqdm
    import tqdm.auto as tqdm_auto
    from ray import job_submission
    from scipy import optimize

    from gcs_ray import diagnostics
    from gcs_ray.core import compiled_draws
    from gcs_ray.operators import compiled_gram, held_tensors, poisson_disc
    from gcs_ray.sweep.execute import ray_internals, ray_pool
else:
    tqdm = _Deferred("tqdm")
    tqdm_auto = _Deferred("tqdm.auto")
    aiohttp = _Deferred("aiohttp")
    job_submission = _Deferred("ray.job_submission")
    h5py = _Deferred("h5py")
    matplotlib = _Deferred("matplotlib")
    nibabel = _Deferred("nibabel")
    nibabel_fileslice = _Deferred("nibabel.fileslice")
    pydicom = _Deferred("pydicom")
    safetensors_torch = _Deferred("safetensors.torch")
    scipy_io = _Deferred("scipy.io")
    ray = _Deferred("ray")
    ray_internals = _Deferred("gcs_ray.sweep.execute.ray_internals")
    ray_pool = _Deferred("gcs_ray.sweep.execute.ray_pool")
    torch = _Deferred("torch")
    optimize = _Deferred("scipy.optimize")
    diagnostics = _Deferred("gcs_ray.diagnostics")
    compiled_draws = _Deferred("gcs_ray.core.compiled_draws")
    compiled_gram = _Deferred("gcs_ray.operators.compiled_gram")
    poisson_disc = _Deferred("gcs_ray.operators.poisson_disc")
    held_tensors = _Deferred("gcs_ray.operators.held_tensors")

__all__ = [
    "aiohttp",
    "compiled_draws",
    "compiled_gram",
    "diagnostics",
    "h5py",
    "held_tensors",
    "job_submission",
    "matplotlib",
    "nibabel",
    "nibabel_fileslice",
    "optimize",
    "poisson_disc",
    "pydicom",
    "ray",
    "ray_internals",
    "ray_pool",
    "safetensors_torch",
    "scipy_io",
    "torch",
    "tqdm",
    "tqdm_auto",
]
