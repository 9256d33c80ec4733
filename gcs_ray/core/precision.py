"""The settings under which every trial is computed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from gcs_ray.core.lazy import torch
from gcs_ray.core.overrides import attribute


@contextmanager
def full_precision() -> Iterator[None]:
    """Keep float32 at its 24 bits, and then restore the program's own settings.

    On a GPU, convolutions default to TF32, whose 11 bits cannot reach a relative error of 1e-5. A program may also
    have allowed that, or bfloat16, for other operations, or be under autocast.
    """
    backends = torch.backends
    libraries = (
        (backends.cudnn, ("conv", "rnn")),
        (backends.mkldnn, ("conv", "rnn", "matmul")),
        (backends.cuda, ("matmul",)),
    )
    with ExitStack() as stack:
        for operation in (getattr(library, name) for library, names in libraries for name in names):
            if operation.fp32_precision not in ("ieee", "none"):
                stack.enter_context(attribute(operation, "fp32_precision", "ieee"))
        stack.enter_context(attribute(backends.cudnn, "deterministic", True))
        for device_type in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        yield
