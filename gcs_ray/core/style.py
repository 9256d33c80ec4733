"""How figures look: the spec's `[style]` table, whose fields each figure may set too."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator

from gcs_ray.core.errors import suggest
from gcs_ray.core.lazy import matplotlib


def _dotted(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads axes.grid = false as a table within a table."""
    flat: dict[str, Any] = {}
    for name, value in table.items():
        flat |= _dotted(value, f"{prefix}{name}.") if isinstance(value, dict) else {f"{prefix}{name}": value}
    return flat


Inches = Annotated[float, Field(ge=1, le=50)]


class Style(BaseModel):
    """What is not set here follows matplotlib's settings.

    Attributes:
        colours: For the lines in order; or a table from a label, or a line's whole name, to its colour.
        labels: The text to show for a label, a column or a score.
        size: The width and height of a whole figure, in inches.
        font: A family's name, or "serif", "sans-serif" or "monospace".
        font_size: In points. Smaller text follows it.
        notes: Whether notes are printed under a figure. Its caption has them either way.
        rc: Any of matplotlib's settings, such as "axes.grid".
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    colours: Annotated[list[str], Field(min_length=1)] | dict[str, str] | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    size: tuple[Inches, Inches] | None = None
    font: str | None = None
    font_size: float | None = Field(default=None, ge=2, le=72)
    notes: bool = True
    rc: Annotated[dict[str, Any], AfterValidator(_dotted)] = Field(default_factory=dict)

    @field_validator("colours")
    @classmethod
    def _are_colours(cls, colours: list[str] | dict[str, str] | None) -> list[str] | dict[str, str] | None:
        for colour in colours.values() if isinstance(colours, dict) else colours or ():
            if not matplotlib.colors.is_color_like(colour):
                raise ValueError(f'{colour!r} is not a colour; give a name such as "teal", or digits such as "#008080"')
        return colours

    @field_validator("rc")
    @classmethod
    def _are_settings(cls, settings: dict[str, Any]) -> dict[str, Any]:
        for name in (name for name in settings if name not in matplotlib.rcParams):
            hint = suggest(name, list(matplotlib.rcParams)).partition("Valid:")[0]
            raise ValueError(f"matplotlib has no setting {name!r}. {hint}".strip())
        if settings:
            matplotlib.RcParams(settings)
        return settings
