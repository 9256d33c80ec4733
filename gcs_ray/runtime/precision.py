"""The settings under which every trial is computed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from gcs_ray.runtime.lazy import torch
from gcs_ray.runtime.overrides import attribute


@contextmanager
def full_precision() -> Iterator[None]:
    """Keep float32 at its 24 bits, and then restore the program's own settings.

    On a GPU, convolutions default to TF32, whose 11 bits cannot reach a relative error of 1e-5. A program may also
    have allowed that, or bfloat16, for other operations, or be under autocast.

    torch has older switches for the same thing, and reading one raises if it disagrees with the newer settings. So both
    are set: users' modules read the older ones, as in `torch.backends.cudnn.flags`.
    """
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    # The general settings come first, since an operation that has none of its own follows them.
    owners = backends, cudnn, cudnn.conv, cudnn.rnn, backends.cuda.matmul, mkldnn.conv, mkldnn.rnn, mkldnn.matmul
    before = [owner.fp32_precision for owner in owners]
    older_allow_tf32, older_matmul = False, "highest"
    # If the program's own settings disagree, the older switch cannot be read, and is left as it is.
    with suppress(RuntimeError):
        older_allow_tf32 = cudnn.allow_tf32
    with suppress(RuntimeError):
        older_matmul = torch.get_float32_matmul_precision()

    def set_all(values: list[str]) -> None:
        for owner, value in zip(owners, values, strict=True):
            if owner.fp32_precision != value:
                owner.fp32_precision = value

    with ExitStack() as stack:
        stack.callback(set_all, before)
        set_all([value if value == "none" else "ieee" for value in before])
        if older_allow_tf32:
            stack.callback(setattr, cudnn, "allow_tf32", True)
            cudnn.allow_tf32 = False
        if older_matmul != "highest":
            stack.callback(torch.set_float32_matmul_precision, older_matmul)
            torch.set_float32_matmul_precision("highest")
        stack.enter_context(attribute(cudnn, "deterministic", True))
        for device_type in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        yield
