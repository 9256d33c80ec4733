"""docs/how-to/own-models.md, as a reader would follow it. Its commands run in this process, which is quicker."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner
from PIL import Image

from gcs_ray.cli import main


def type_in(line):
    program, *arguments = shlex.split(line)
    if program == "python":
        subprocess.run([sys.executable, *arguments], check=True)
    else:
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert (program, result.exit_code) == ("gcs-ray", 0), result.output


def test_the_tutorial_goes_from_a_checkpoint_to_a_figure(tmp_path, manual):
    for _, name, block in manual("how-to/own-models.md").fences():
        if name:
            Path(name).write_text(block)
        else:
            for line in block.replace("\\\n", "").splitlines():
                type_in(line)

    figures = list((tmp_path / "runs/mine/figures").glob("*.png"))
    assert figures and all(np.ptp(Image.open(path)) for path in [*figures, tmp_path / "inspection/samples.png"])
    medians = pd.read_parquet(tmp_path / "runs/mine/results").groupby("m")[["rre", "representation_rre"]].median()
    # Least squares in k = 8 unknowns adds a share of about k / m to the squared error.
    assert medians.rre[96] < 1.2 * medians.representation_rre[96] < medians.rre[6] / 2

    recovered = np.load(tmp_path / "recovered.npz")
    images = [np.asarray(Image.open(tmp_path / f"images/{index}.png")) / 127.5 - 1 for index in (0, 1)]
    # The stand-in images are the measured signals with noise of deviation 0.02.
    assert np.std(recovered["x"].transpose(0, 2, 3, 1) - images) < 0.022
    assert set(recovered["status"]) <= {"converged", "stalled"}
