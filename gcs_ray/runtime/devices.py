"""Whether this process can compute on a GPU. The machine must have one, and its torch must be able to use it."""

import os
import subprocess
from functools import cache
from typing import NamedTuple

from gcs_ray.runtime.errors import InputError
from gcs_ray.runtime.lazy import torch
from gcs_ray.runtime.progress import say

# The only kind of GPU that is used. ROCm's builds of torch use this name too; Apple's GPUs lack double precision.
GPU = "cuda"
# The oldest NVIDIA drivers for CUDA 12 and 13, and the oldest cards for 13.
_DRIVER_FOR_12, _DRIVER_FOR_13, _CAPABILITY_FOR_13 = 525, 580, 7.5
# The builds for CUDA 12.6 serve cards from the first compute capability up to, but without, the second.
_CAPABILITIES_FOR_12_6 = 5.0, 10.0


class Card(NamedTuple):
    """An NVIDIA card, as its driver describes it."""

    name: str
    driver: int
    capability: float

    def advice(self) -> str:
        """Which build of torch would work with it."""
        oldest, too_new = _CAPABILITIES_FOR_12_6
        install = "pip install --force-reinstall '{}' --index-url https://download.pytorch.org/whl/{}"
        if self.capability < oldest:
            return "No recent build of torch supports so old a card"
        if self.driver < (needed := _DRIVER_FOR_12 if self.capability < too_new else _DRIVER_FOR_13):
            return f"It needs driver {needed} or later"
        if self.driver >= _DRIVER_FOR_13 and self.capability >= _CAPABILITY_FOR_13:
            return f"A build for CUDA 13 suits it: {install.format('torch', 'cu130')}"
        return f"A build for CUDA 12.6 suits it: {install.format('torch<2.15', 'cu126')}"


@cache
def nvidia_card() -> Card | None:
    """The machine's first card, whether or not torch can use it."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        said = subprocess.run(query, capture_output=True, text=True, timeout=10, check=True).stdout
        name, driver, capability = said.partition("\n")[0].rsplit(", ", 2)
        return Card(name, int(driver.partition(".")[0]), float(capability))
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def _obstacle() -> str:
    if not torch.cuda.is_available():
        is_built_for_one = torch.version.cuda or torch.version.hip
        return "torch finds no GPU" if is_built_for_one else f"torch {torch.__version__} was built without CUDA"
    try:
        # A GPU that this build of torch does not support still counts as available, and fails at its first kernel.
        float(torch.ones(2, dtype=torch.float64, device=GPU).sum())
    except RuntimeError as error:
        return f"torch cannot compute on the GPU ({str(error).strip().splitlines()[0]})"
    return ""


def _is_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def why_no_gpu() -> str:
    """The reason why torch cannot compute on a GPU here, with the remedy if one is known; empty if it can."""
    if not (obstacle := _obstacle()) or not (card := nvidia_card()):
        return obstacle
    if _is_hidden():
        return f"CUDA_VISIBLE_DEVICES hides the {card.name}"
    built = f", and torch was built for CUDA {torch.version.cuda}" if torch.version.cuda else ""
    facts = f"The {card.name} has compute capability {card.capability} and driver {card.driver}{built}"
    return f"{obstacle}. {facts}. {card.advice()}"


def local_device(gpus: float | None) -> str:
    """A GPU if one can be used, unless `gpus` is 0. Raises InputError if `gpus` asks for one and none can."""
    if gpus == 0:
        return "cpu"
    if (obstacle := why_no_gpu()) and gpus:
        raise InputError(f"--gpus {gpus:g} asks for a GPU, but {obstacle}")
    if obstacle and not _is_hidden() and nvidia_card():
        say(f"This machine's GPU is not used, since {obstacle}")
    return "cpu" if obstacle else GPU


def workers_on_each_gpu(share: float) -> int:
    """How many workers fit on a GPU. A share cannot span two GPUs, so a share of 0.6 leaves 0.4 of each unused."""
    return int(1 / share + 1e-6)
