"""The README's example and the first two tutorials, as a reader would follow them, with what they claim."""

import nbclient
import nbformat
import numpy as np
import pytest
from PIL import Image

import gcs_analysis


def success(frame, lines):
    return frame.assign(success=frame.rre < 1e-5).pivot_table(index="m", columns=lines, values="success")


def run_as_notebook(page):
    """The text of each cell's output."""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in page.blocks("python")])
    nbclient.execute(notebook, timeout=600)
    return [str(cell.outputs) for cell in notebook.cells]


@pytest.mark.slow
def test_a_first_sweep(manual):
    printed = manual("tutorials/first-sweep.md").follow()

    quickstart = gcs_analysis.load("runs/quickstart")
    half = gcs_analysis.transitions(quickstart).query("rate == 0.5")
    assert len(half) == 7 and (half.m - half.k).between(-1, 3).all()
    assert (gcs_analysis.diagnose(quickstart).query("m < k").too_few > 10).all()
    assert np.ptp(Image.open("runs/quickstart/figures/phase.png")) and Image.open("runs/sweep/figures/images.png")

    assert "Computed 120; 240 of 240" in printed
    rates = success(gcs_analysis.load("runs/sweep"), "solver")
    assert (rates.lm == 1).all() and rates.adam[25] < 0.3
    assert np.ptp(Image.open("runs/sweep/figures/solvers.png"))


@pytest.mark.slow
def test_your_own_method_from_a_notebook(manual):
    _, _, figure, _, refusal, _ = run_as_notebook(manual("tutorials/own-method.md"))
    assert "image/png" in figure and "mine" in refusal and "update" in refusal

    frame = gcs_analysis.load("runs/mine", all=True)
    first = frame[~frame.current | (frame.solver == "lm")].query("solver_corrections != 0")
    gain = gcs_analysis.compare(first, "solver", "mine", "lm", score="psnr").set_index("m")
    assert gain.mean_difference_low[400] > 2 and gain.mean_difference_low[100] < 0
    corrected = frame.query("solver_corrections == 5")
    assert corrected.query("m == 400 and not current").eval("rre < representation_rre").all()
    assert corrected.psnr[corrected.current].mean() < corrected.psnr[~corrected.current].mean()
    assert (frame.solver == "lm").sum() == 36 and frame.worst_pixel.between(0, 1).all()


@pytest.mark.slow
def test_the_example_in_the_readme(manual):
    assert "image/png" in run_as_notebook(manual("../README.md"))[-1]
    assert set(gcs_analysis.load("runs/mine").solver) == {"lm", "descend"}
