"""What theory predicts for a cell, in the units of the score that it is drawn beside."""

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from gcs_ray.core.errors import InputError

FORMULAS = {
    "noise": r"$\sigma^2 k\,/\,(n\,(m - k - 1))$",
    "one_bit": r"$\sqrt{(k\lambda^2 - 1)\,/\,m}$",
    "unique_preimage": r"$P[\mathrm{Bin}(n, 1/2) \geq k]$",
}
# From this expansion on, a wide random ReLU layer almost surely has a unique preimage.
INJECTIVE_EXPANSION = 2
# The default of the measurement one_bit.
_DITHER = 3.0


def predict(law: str, cells: pd.DataFrame) -> np.ndarray:
    """The law's value for each cell; NaN where it says nothing."""
    m, k, n, noise = (cells[name].to_numpy(dtype=float) for name in ("m", "k", "n", "noise"))
    if law == "noise":
        if not (noise > 0).any():
            raise InputError("law = 'noise' needs measurements with a noise above 0, given as noise, not snr_db")
        # Least squares within one linear region: the mean of an inverse Wishart matrix. mse is per entry.
        return np.where(noise > 0, noise**2 * k / (n * np.where(m > k + 1, m - k - 1, np.nan)), np.nan)
    if law == "one_bit":
        dither = cells["measurement_dither"].fillna(_DITHER) if "measurement_dither" in cells else _DITHER
        excess = k * np.asarray(dither, dtype=float) ** 2 - 1
        return np.sqrt(np.where(excess > 0, excess, np.nan) / m)
    return bdtrc(k - 1, n.astype(int), 0.5)
