"""docs/tutorials/sampling-scheme.md, as a reader would follow it, with what it claims."""

import numpy as np
import pytest
from PIL import Image

import gcs_analysis


@pytest.mark.slow
def test_a_scheme_of_ones_own_is_compared_with_the_adapted_one(manual):
    printed = manual("tutorials/sampling-scheme.md").follow()
    assert "| power law, power = 2 |" in printed and "**" in printed and "mean_difference" in printed
    assert np.ptp(Image.open("runs/schemes/figures/psnr.png"))

    frame = gcs_analysis.load("runs/schemes")
    fewest = frame[frame.m == 20].groupby("measurement", observed=True).psnr.mean()
    assert (fewest[["adapted", "power law"]] > fewest["uniform"] + 8).all()
    gain = gcs_analysis.compare(frame, "measurement", "power law", "adapted", score="psnr").set_index("m")
    assert (gain.mean_difference_high[20] < 0).all() and (gain.mean_difference_low[80] > 0).all()
