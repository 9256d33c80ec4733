import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pytest
import torch
from click.testing import CliRunner

import gcs_ray
from gcs_ray.cli import main
from gcs_ray.options.registry import built_in
from gcs_ray.runtime import devices
from gcs_ray.sweep import doctor

QUICK = "tf32 or cannot_be_recorded or (faulty and wrong_move and lm)"


@pytest.mark.parametrize("chosen", [QUICK, pytest.param(f"not ({QUICK})", marks=pytest.mark.slow)], ids=["few", "rest"])
def test_on_a_gpu_or_its_stand_in(chosen):
    checks = Path(__file__).with_name("on_a_gpu.py")
    done = subprocess.run(
        [sys.executable, "-P", "-m", "pytest", "-q", "-n", "0", checks, "-k", chosen], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_programs_autocast_reaches_no_trial():
    torch.manual_seed(0)
    decoder = torch.nn.Sequential(torch.nn.Linear(3, 30), torch.nn.GELU(), torch.nn.Linear(30, 40))
    truth = decoder(torch.randn(4, 3)).detach()
    with torch.autocast("cpu"):
        assert gcs_ray.recover(decoder, None, truth).residual.max() < 1e-5
        assert torch.is_autocast_enabled("cpu")


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch can use this machine's GPU")
@pytest.mark.parametrize(
    ("card", "advice"),
    [
        ("Tesla V100-SXM2-16GB, 580.65.06, 7.0", "whl/cu126"),
        ("NVIDIA A100, 535.104.05, 8.0", "whl/cu126"),
        ("NVIDIA A100, 580.65.06, 8.0", "whl/cu130"),
        ("NVIDIA GeForce RTX 5090, 570.86.16, 12.0", "driver 580 or later"),
        ("Tesla T4, 510.47.03, 7.5", "driver 525 or later"),
    ],
)
def test_a_card_that_torch_cannot_use_gets_advice(card, advice, tmp_path, monkeypatch, capfd):
    (tool := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{card}'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(devices, "nvidia_card", devices.nvidia_card.__wrapped__)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert devices.local_device(None) == "cpu"
    assert advice in (said := capfd.readouterr().err) and card.partition(",")[0] in said
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.local_device(None) == "cpu" and not capfd.readouterr().err
    with pytest.raises(gcs_ray.InputError, match="CUDA_VISIBLE_DEVICES hides"):
        devices.local_device(1)


@pytest.mark.parametrize(("fixed", "each"), [(3.0, 1e-4), (0.3, 1e-3)])
def test_the_doctor_times_a_gpu_when_it_is_full(fixed, each, monkeypatch):
    clock = [0.0]

    def run(batch):
        clock[0] += fixed + each * len(batch)
        return pa.record_batch({"rre": [0.0] * len(batch)})

    monkeypatch.setattr(doctor, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    assert doctor._trials_a_second(SimpleNamespace(run=run), on_gpu=True) > 0.5 / each


def test_the_doctor_checks_every_solver():
    assert {check.solver["kind"] for check in doctor.CHECKS} == set(built_in("solver")) - {"custom"}


@pytest.mark.slow
def test_the_doctor_passes_here_without_ray():
    without_ray = "import sys; sys.modules['ray'] = None; from gcs_ray.cli import main; main(['doctor'])"
    said = subprocess.run([sys.executable, "-P", "-c", without_ray], capture_output=True, text=True, check=True).stdout
    assert f"- torch: {torch.__version__}" in said and said.count("| passed |") >= len(doctor.CHECKS)


def test_the_doctor_names_a_check_that_fails(monkeypatch):
    hopeless = replace(doctor.CHECKS[3], solver={"kind": "negation", "max_iterations": 1})
    monkeypatch.setattr(doctor, "examine", partial(doctor.examine, (hopeless,)))
    result = CliRunner().invoke(main, ["doctor"])
    assert result.exit_code == 1 and "FAILED" in result.output and "should be below 1e-05" in result.output
