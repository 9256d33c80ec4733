"""docs/tutorials/mri-study.md, as a reader would follow it."""

import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import gcs_analysis

METHODS = ["Decoder", "Ours", "Zero-filled", "Total variation", "Wavelets"]


@pytest.mark.slow
def test_the_tutorial_goes_from_kspace_to_a_table_and_figures(manual, tmp_path):
    manual("tutorials/mri-study.md").follow()

    table = pd.read_csv("table.csv").query("score == 'PSNR (dB)'").set_index("method")
    assert list(table.index) == METHODS
    # The decoder's range limits it where much is measured, and saves it where little is.
    assert [table[f"acceleration = {r}_best"].idxmax() for r in (2, 6)] == ["Total variation", "Decoder"]
    assert all(table[f"acceleration = {r}"].idxmin() == "Zero-filled" for r in (2, 4, 6))

    frame = gcs_analysis.load("runs/study", images=True)
    assert set(frame.signal) == {"test"} and len(frame) == 5 * 3 * 8
    patients = pd.read_csv("patients.csv").set_index(["measurement_acceleration", "group"])["psnr: Total variation"]
    expected = frame.query("solver == 'tv'").groupby(["measurement_acceleration", "group"], observed=True).psnr.mean()
    assert len(patients) == 3 * 4 and patients.to_dict() == pytest.approx(expected.to_dict())
    pictured = frame.dropna(subset="x_hat")
    (name,) = set(pictured.item_name)
    with h5py.File(f"scans/test/{name[:-3]}") as file:
        volume = file["reconstruction_rss"][()].astype(float)
    truth, peak = volume[int(name[-2])], volume.max()
    for row in pictured.itertuples():
        estimate = row.x_hat.reshape(truth.shape).astype(float)
        assert row.psnr == pytest.approx(peak_signal_noise_ratio(truth, estimate, data_range=peak), abs=1e-3)
        assert row.ssim == pytest.approx(structural_similarity(truth, estimate, data_range=peak), abs=1e-4)

    figures = tmp_path / "runs/study/figures"
    for name in ("psnr", "ssim", "rre", "images", "iterations", "seconds"):
        assert (
            np.ptp(Image.open(figures / f"{name}.png")) and pd.read_csv(figures / f"{name}.csv").solver.nunique() == 5
        )
    paths = pd.read_csv(figures / "iterations.csv").query("measurement_acceleration == 4").groupby("solver")["mean"]
    assert (paths.size().drop("adjoint") > 10).all()
    assert sorted(paths.last()) == pytest.approx(sorted(table["acceleration = 4"]))
    assert b"/MediaBox [ 0 0 237.6 216 ]" in (figures / "column.pdf").read_bytes()
    assert (tmp_path / "runs/study/report.html").read_text("utf-8").count("<figcaption>") == 6 + 3

    if shutil.which("pdflatex"):
        paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table.tex}\end{document}"
        Path("paper.tex").write_text(paper)
        subprocess.run(["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"], check=True)
