"""The limits on options, and the checks of measurements, that several solvers have in common."""

from typing import Annotated

from pydantic import Field

from gcs_ray.contracts.measurement import Measurement
from gcs_ray.runtime.errors import InputError
from gcs_ray.runtime.limits import MOST_ITERATIONS, MOST_RESTARTS

Iterations = Annotated[int, Field(ge=1, le=MOST_ITERATIONS)]
RestartCount = Annotated[int, Field(ge=0, le=MOST_RESTARTS)]


def require_linear(measurement: Measurement, or_magnitudes: bool = False) -> None:
    """Raise InputError unless the measurements are linear or, where that is allowed, the magnitudes of linear ones."""
    is_magnitudes = measurement.is_fit and measurement.hides_sign
    if not (measurement.is_linear or (or_magnitudes and is_magnitudes)):
        wanted = "linear measurements or their magnitudes" if or_magnitudes else "linear measurements"
        advice = "; under a denoising prior, dps and daps take magnitudes" if is_magnitudes else ""
        raise InputError(f"it needs {wanted}, which those of kind = {measurement.kind!r} are not{advice}")
