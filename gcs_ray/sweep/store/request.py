"""Which of the runs and jobs in an output was asked for last. Only that one says which trials are current."""

import time

from gcs_ray.storage.output import MANIFEST, Output


class Request:
    """One run's place in that order.

    A job gives the Unix time at which it was submitted, however late it starts. A run that gives none is the latest,
    whatever the clock says.
    """

    def __init__(self, output: Output, asked_at: float | None = None) -> None:
        self._output = output
        self.asked_at = max(time.time(), self._latest() + 1e-3) if asked_at is None else asked_at

    def _latest(self) -> float:
        return float(self._output.read_record(MANIFEST).get("asked_at", 0))

    def is_latest(self) -> bool:
        """It reads the output each time, since a later run may start on another machine."""
        return self.asked_at >= self._latest()
