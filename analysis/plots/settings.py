"""matplotlib's settings while a figure is drawn. The spec's override the user's own, and those override ours."""

from functools import cache
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.font_manager import FontProperties

from gcs_ray.options.style import Style
from gcs_ray.runtime.progress import say

# Each applies only if the user has left that setting at matplotlib's default.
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
    """The argument of `matplotlib.rc_context` for a figure of this style."""
    settings: dict[str, Any] = {name: value for name, value in _OURS.items() if not is_changed(name)}
    if style.font and _is_installed(style.font):
        settings["font.family"] = [style.font]
    if style.font_size:
        settings["font.size"] = style.font_size
    # The formulas of the laws need mathematics to be typeset. Users' text is escaped.
    return settings | style.rc | {"text.parse_math": True}
