"""Stand-ins for modules that are slow to import, which load them on first use.

A kind's options lie in the same file as its numerics, and a spec must be checked without waiting seconds for torch.
Such a file has `from gcs_ray.runtime.lazy import torch`, and uses it only inside functions. A module of ours
that needs torch, numba or Ray is `Deferred` by the file that uses it.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from gcs_ray.runtime.overrides import without_collecting


class Deferred(ModuleType):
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
else:
    tqdm = Deferred("tqdm")
    tqdm_auto = Deferred("tqdm.auto")
    aiohttp = Deferred("aiohttp")
    job_submission = Deferred("ray.job_submission")
    h5py = Deferred("h5py")
    matplotlib = Deferred("matplotlib")
    nibabel = Deferred("nibabel")
    nibabel_fileslice = Deferred("nibabel.fileslice")
    pydicom = Deferred("pydicom")
    safetensors_torch = Deferred("safetensors.torch")
    scipy_io = Deferred("scipy.io")
    ray = Deferred("ray")
    torch = Deferred("torch")
    optimize = Deferred("scipy.optimize")

__all__ = [
    "Deferred",
    "aiohttp",
    "h5py",
    "job_submission",
    "matplotlib",
    "nibabel",
    "nibabel_fileslice",
    "optimize",
    "pydicom",
    "ray",
    "safetensors_torch",
    "scipy_io",
    "torch",
    "tqdm",
    "tqdm_auto",
]
