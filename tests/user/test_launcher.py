"""How gcs-ray is started, and on which processor, is no part of a sweep's identity."""

import os
import subprocess
import sys

CODE = """
import torch

def descend(decoder, problem, z):
    optimiser = torch.optim.Adam([z.requires_grad_()], lr=0.3)
    for _ in range(200):
        optimiser.zero_grad()
        problem.loss(decoder(z.float().tanh().double() * 3)).sum().backward()
        optimiser.step()
    return z
"""
OLDER_PROCESSOR = {"ATEN_CPU_CAPABILITY": "default", "MKL_ENABLE_INSTRUCTIONS": "SSE4_2"}


def test_code_that_imports_torch_is_submitted_and_resumed_by_another_launcher_with_other_rounding(launch, sweep):
    (sweep.folder / "mine.py").write_text(CODE)
    sweep.write(solvers=[{"kind": "custom", "function": "mine.py:descend"}], figures=[{"y": "rre"}])
    assert "#SBATCH" in launch("submit", sweep.spec, "--to", "slurm", "--out", sweep.out, "--dry-run")
    launch("run", sweep.spec, "--out", sweep.out, "--local")
    line = [sys.executable, "-m", "gcs_ray", "run", sweep.spec, "--out", sweep.out, "--local"]
    said = subprocess.check_output(line, stderr=subprocess.STDOUT, text=True, env=os.environ | OLDER_PROCESSOR)
    assert "Nothing to compute" in said
