"""Sums over rows that come a piece at a time."""

from collections import defaultdict

import numpy as np


class GroupSums(defaultdict[str, np.ndarray]):
    """Under each name, an array with one sum for each of `size` groups. A sum starts at zero."""

    def __init__(self, size: int) -> None:
        super().__init__(lambda: np.zeros(size))
        self._size = size

    def add(self, group: np.ndarray, **values: np.ndarray) -> None:
        """Add each row's `values` to the sums of its `group`."""
        for name, value in values.items():
            self[name] += np.bincount(group, value, self._size)
