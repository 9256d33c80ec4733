import subprocess
import sys
from pathlib import Path

import pytest
import torch

import gcs_ray

QUICK = "tf32 or cannot_be_recorded or (faulty and wrong_move and lm)"


@pytest.mark.parametrize("chosen", [QUICK, pytest.param(f"not ({QUICK})", marks=pytest.mark.slow)], ids=["few", "rest"])
def test_on_a_gpu_or_its_stand_in(chosen):
    checks = Path(__file__).with_name("on_a_gpu.py")
    done = subprocess.run(
        [sys.executable, "-P", "-m", "pytest", "-q", checks, "-k", chosen], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_programs_autocast_reaches_no_trial():
    torch.manual_seed(0)
    decoder = torch.nn.Sequential(torch.nn.Linear(3, 30), torch.nn.GELU(), torch.nn.Linear(30, 40))
    truth = decoder(torch.randn(4, 3)).detach()
    with torch.autocast("cpu"):
        assert gcs_ray.recover(decoder, None, truth).residual.max() < 1e-5
        assert torch.is_autocast_enabled("cpu")
