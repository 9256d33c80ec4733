"""What a worker computes on. Two workers with the same description round alike."""

from __future__ import annotations

import os
import re
from functools import cache
from importlib import metadata

import numpy as np

from gcs_ray.runtime.lazy import torch
from gcs_ray.storage.identity import digest_of
from gcs_ray.sweep.store.record import processor
from gcs_ray.usercode.files import bytes_digest

# The variables that tell a numerical library which of the processor's instructions to use.
_INSTRUCTIONS = re.compile(r"\w*(CPU_CAPABILITY|CPU_ISA|CPU_NAME|CPU_FEATURES|INSTRUCTIONS|CBWR|CORETYPE)")


@cache
def describe_machine(device: torch.device) -> str:
    """The text for the column `machine`.

    It ends with a digest of what else decides rounding: other libraries, their settings, and some of their results.
    """
    sample = torch.tensor(np.sin(np.arange(16 * 16 * 17))).reshape(16, 16, 17)
    results = [np.linalg.qr(sample.numpy()[0])[1]]
    for values in (sample, sample.float()):
        images = torch.nn.functional.conv2d(values.expand(2, -1, -1, -1), values[:, :, :9].reshape(16, 16, 3, 3))
        results += [one.numpy() for one in (values @ values.mT, values.exp().tanh().sum(2), images)]
    settings = {name: value for name, value in os.environ.items() if _INSTRUCTIONS.fullmatch(name)}
    libraries = [metadata.version(name) for name in ("numba", "scipy")], torch.backends.cpu.get_cpu_capability()
    rounding = digest_of([[bytes_digest(one.tobytes()) for one in results], settings, libraries])
    name = processor() if device.type == "cpu" else torch.cuda.get_device_name(device)
    return f"{name}; torch {torch.__version__}, NumPy {np.__version__}; {rounding[:8]}"
