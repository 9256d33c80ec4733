"""How gcs-ray is started is no part of a sweep's identity."""

import subprocess
import sys


def test_code_that_imports_torch_is_submitted_and_resumed_by_another_launcher(launch, sweep):
    (sweep.folder / "mine.py").write_text("import torch\ndef zeros(decoder, problem, z): return torch.zeros_like(z)")
    sweep.write(solvers=[{"kind": "custom", "function": "mine.py:zeros"}], figures=[{"y": "rre"}])
    assert "#SBATCH" in launch("submit", sweep.spec, "--to", "slurm", "--out", sweep.out, "--dry-run")
    launch("run", sweep.spec, "--out", sweep.out, "--local")
    line = [sys.executable, "-m", "gcs_ray", "run", sweep.spec, "--out", sweep.out, "--local"]
    assert "Nothing to compute" in subprocess.check_output(line, stderr=subprocess.STDOUT, text=True)
