"""The guard of float32's precision, under each way in which a program may have lowered it."""

import pytest
import torch
from torch import backends

from gcs_ray.runtime.precision import full_precision

OPERATIONS = backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul
WAYS = {
    "as installed": lambda: None,
    "older switch": lambda: setattr(backends.cuda.matmul, "allow_tf32", True),
    "older function": lambda: torch.set_float32_matmul_precision("medium"),
    "newer setting": lambda: setattr(backends.cuda.matmul, "fp32_precision", "tf32"),
    "newer general setting": lambda: setattr(backends, "fp32_precision", "tf32"),
}


def settings():
    return [owner.fp32_precision for owner in (backends, *OPERATIONS)]


@pytest.mark.parametrize("way", WAYS)
def test_a_module_can_use_torchs_older_switches_and_the_programs_settings_come_back(way):
    # The outer guard undoes this test's own changes.
    with full_precision():
        backends.cudnn.allow_tf32 = True
        WAYS[way]()
        before = settings()
        with full_precision():
            with backends.cudnn.flags(enabled=False):
                pass
            assert set(settings()) <= {"ieee", "none"}
            assert not backends.cudnn.allow_tf32 and not backends.cuda.matmul.allow_tf32
            assert torch.get_float32_matmul_precision() == "highest"
        assert settings() == before and backends.cudnn.allow_tf32
        torch.set_float32_matmul_precision("highest")
