"""matplotlib's settings while a figure is drawn: ours, under the user's own, under the spec's."""

from functools import cache
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.font_manager import FontProperties

from gcs_ray.core.progress import say
from gcs_ray.core.style import Style

# Each applies only where the user has left matplotlib's setting as it comes.
_OURS = {
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.titlesize": "medium",
    "grid.alpha": 0.3,
    "grid.linewidth": 0.6,
    "legend.fontsize": "small",
    "legend.handlelength": 2.6,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    # Publishers refuse the Type 3 fonts that matplotlib embeds by default.
    "pdf.fonttype": 42,
    "svg.hashsalt": "gcs-ray",
}


def is_changed(setting: Any) -> bool:
    """Whether a matplotlibrc, a style sheet or the spec has set it."""
    return bool(matplotlib.rcParams[setting] != matplotlib.rcParamsDefault[setting])


def points(size: str | float) -> float:
    """A font size such as "small", in points."""
    return FontProperties(size=size).get_size_in_points()


@cache
def _is_installed(font: str) -> bool:
    try:
        font_manager.findfont(FontProperties(family=[font]), fallback_to_default=False)
    except ValueError:
        say(f"The font {font!r} is not installed on this machine, so the figures have matplotlib's own.")
        return False
    return True


def settings_for(style: Style) -> dict[Any, Any]:
    """For `matplotlib.rc_context`."""
    settings: dict[str, Any] = {name: value for name, value in _OURS.items() if not is_changed(name)}
    settings |= {"font.family": [style.font]} if style.font and _is_installed(style.font) else {}
    settings |= {"font.size": style.font_size} if style.font_size else {}
    # Our formulas need mathematics. Users' text is escaped.
    return settings | style.rc | {"text.parse_math": True}
