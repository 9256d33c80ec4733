"""What a worker computes on. Two workers with the same description round alike."""

from __future__ import annotations

import hashlib
import os
from functools import cache

import numpy as np

from gcs_ray.core.lazy import torch
from gcs_ray.sweep.store.record import processor


@cache
def describe_machine(device: torch.device) -> str:
    """The text for the column `machine`.

    Libraries choose their kernels by more than the processor's name, so it ends with a digest of some of their results.
    """
    sample = np.sin(np.arange(1, 64 * 67 + 1)).reshape(64, 67)
    rounding = hashlib.sha256((sample @ sample.T).tobytes() + os.environ.get("NUMBA_CPU_NAME", "").encode())
    for values in (torch.tensor(sample), torch.tensor(sample).float()):
        for result in (values @ values.T, values.exp().tanh().sum(1), torch.fft.rfft(values)):
            rounding.update(result.numpy().tobytes())
    name = processor() if device.type == "cpu" else torch.cuda.get_device_name(device)
    return f"{name}; torch {torch.__version__}, NumPy {np.__version__}; {rounding.hexdigest()[:8]}"
