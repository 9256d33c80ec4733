"""Which signals are pictures, and how their channels are arranged for display."""

import numpy as np

MOST_CHANNELS = 4


def is_picture(shape: tuple[int, ...]) -> bool:
    """Whether signals of this shape are grey or colour images, which sweeps keep for their figures."""
    return len(shape) == 2 or (len(shape) == 3 and shape[0] in (1, 3))


def has_channels_last(shape: tuple[int, ...]) -> bool:
    """Whether this shape is (H, W, C) and not (C, H, W)."""
    return len(shape) == 3 and shape[-1] <= MOST_CHANNELS < shape[0]


def as_picture(signal: np.ndarray) -> np.ndarray:
    """A signal as a colour picture (H, W, 3), or else as a grey one with its first few channels side by side."""
    planes = np.moveaxis(signal, -1, 0) if has_channels_last(signal.shape) else signal.reshape(-1, *signal.shape[-2:])
    return np.moveaxis(planes, 0, -1) if len(planes) == 3 else np.hstack(list(planes[:MOST_CHANNELS]))
