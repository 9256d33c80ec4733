"""What a figure shows: a `[[figures]]` table of the spec."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, StringConstraints, model_validator

from gcs_ray.options.laws import BOUNDARY_LAWS, LAW_PREDICTS
from gcs_ray.options.style import Style
from gcs_ray.runtime.errors import suggest
from gcs_ray.storage.schema import HISTORY_CLOCKS, HISTORY_SCORES
from gcs_ray.storage.scores import SuccessRule

Scalar = bool | int | float | str
Share = Annotated[float, Field(ge=0, le=1)]
_LawInToml = Literal[*LAW_PREDICTS] | Annotated[str, StringConstraints(pattern=":")]  # type: ignore[valid-type]


def _law(given: object) -> object:
    if given is None or callable(given) or (isinstance(given, str) and (given in LAW_PREDICTS or ":" in given)):
        return given
    raise ValueError(f'it is neither a law nor a function such as "theory.py:bound". {suggest(given, LAW_PREDICTS)}')


class Figure(SuccessRule, Style):
    """What one figure shows: a `[[figures]]` table of the spec, or the argument of `gcs_analysis.draw`.

    `x`, `y`, `hue`, `row` and `col` are the roles that a column can have, and no column may have two.

    | `kind` | Shows | `x` | `y` |
    |---|---|---|---|
    | `curves` | A score or the success rate, as lines | An axis | A score, or `success` |
    | `convergence` | A score as a solver proceeds | `iterations` or `seconds` | `rre`, `mse`, `psnr` or `residual` |
    | `phase` | The success rate, as shades of grey | An axis | Another axis |
    | `images` | Recovered images, in blocks | The axis of a block's columns | The axis of a block's rows |

    An axis is a column that tells cells apart, and none is averaged over unless `pool` names it. One that has no role
    becomes the lines, or else the panels. If there is no room for it, only its first value is shown, and a note says
    so. A figure also takes every option of `[style]`.

    Examples:
        >>> from gcs_analysis import Figure
        >>> Figure(y="success", hue="network", where={"m": [20, 40]}).kind
        'curves'
    """

    name: str = Field(default="figure", pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=100)
    """The name of the figure's files, without their endings."""
    kind: Literal["curves", "convergence", "phase", "images"] = "curves"
    """What sort of figure it is."""
    x: str | None = None
    """The column along the horizontal axis. Left out, it is the acceleration or m, or another axis if that does not
    vary; for `convergence` it is `iterations`."""
    y: str | None = None
    """What goes along the vertical axis. Left out, it is `rre` for `curves` and `convergence`, and the next axis that
    varies for `phase` and `images`."""
    hue: str | None = None
    """The axis that gets a line for each of its values, in `curves` and `convergence`. Left out, an axis without a role
    is chosen."""
    row: str | None = None
    """The axis that gets a row of panels for each of its values. Left out, there are rows only where they are
    needed."""
    col: str | None = None
    """The axis that gets a column of panels for each of its values. Left out, there are panels only where they are
    needed."""
    where: dict[str, Scalar | list[Scalar | list[Scalar]]] = Field(default_factory=dict)
    """Which trials to show: for each column, one value or a list of them, as in `{ m = [40, 100] }`. Choosing among the
    networks keeps the baselines, which have none."""
    pool: list[str] = Field(default_factory=list)
    """Axes to average over. A note says that they were pooled."""
    title: str | None = None
    """Text above the figure. Left out, there is none."""
    caption: str | None = None
    """The figure's caption in the report. Left out, one is written from what the figure shows."""
    x_label: str | None = None
    """The label of the horizontal axis. Left out, it is the name of `x`."""
    y_label: str | None = None
    """The label of the vertical axis. Left out, it is the name of `y`."""
    slope: bool = False
    """Whether to fit a power law to each curve of an error, past any transition, and print its exponent. Both axes
    become logarithmic, and dots that lie far beyond all the bands are left out, with a note."""
    floor: bool = True
    """Whether curves of `rre`, `mse` and `psnr` also show each network's representation error. That is the score of the
    nearest signal in the network's range that `lm` finds when it is given the whole image."""
    differences: bool | None = None
    """Whether each recovered image has its absolute error beside it. Left out, it has in a study of real images or
    noise, where recovery cannot be exact."""
    zoom: tuple[Share, Share, Share, Share] | None = None
    """For `images`: a part of each image to enlarge in an inset, as `[left, top, width, height]` in shares of the
    image's sides. `[0.4, 0.4, 0.2, 0.2]` is the middle fifth. Left out, there is no inset."""
    law: Annotated[str | Callable[..., Any] | None, PlainValidator(_law, json_schema_input_type=_LawInToml)] = None
    """[A prediction of theory](../how-to/theory.md) to draw. `state_evolution` gives the error under a random ReLU
    network, and the m at which recovery begins; `donoho_tanner` gives that m for the Lasso on sparse signals. Both suit
    `curves` and `phase`. Three formulas suit only `curves`, and set their `y`: `noise` is the mean `mse` of least
    squares under Gaussian noise, `one_bit` the `rre` from one-bit measurements, and `unique_preimage` the chance that
    one ReLU layer can be inverted, as `success`. It may also be your own function, or `"file.py:name"`, whose
    parameters are named after columns. That returns a cell's `y` for `curves`, and for `phase` the m at which recovery
    begins. Left out, none is drawn."""

    @property
    def built_in_law(self) -> str | None:
        """The name of its law, unless that is a user's function."""
        return self.law if isinstance(self.law, str) and self.law in LAW_PREDICTS else None

    @property
    def score(self) -> str:
        """The score that its lines show, or "success"."""
        return self.y or (LAW_PREDICTS[self.built_in_law][0] if self.built_in_law else "rre")

    @property
    def has_lines(self) -> bool:
        """Whether it draws lines of a score, so that `y` names a score and not an axis."""
        return self.kind in ("curves", "convergence")

    def styled(self, style: Style) -> Self:
        """A copy of the figure, which has the `style` of all figures where it does not set its own.

        `labels` and `rc` are merged key by key. The style's `size` does not apply to a figure of images.
        """
        given = {name: getattr(style, name) for name in style.model_fields_set - self.model_fields_set}
        given |= {"labels": style.labels | self.labels, "rc": style.rc | self.rc}
        return self.model_copy(update=given | ({"size": self.size} if self.kind == "images" else {}))

    @model_validator(mode="after")
    def _roles_suit_the_kind(self) -> Self:
        if self.slope and (self.kind != "curves" or self.score == "success"):
            raise ValueError("slope belongs to curves of an error, such as rre or mse")
        if self.zoom:
            left, top, width, height = self.zoom
            if self.kind != "images":
                raise ValueError("zoom belongs to kind = 'images'")
            if min(width, height) == 0 or max(left + width, top + height) > 1 + 1e-9:
                raise ValueError(f"zoom = {list(self.zoom)} must be [left, top, width, height] of a part of the image")
        if self.kind == "convergence":
            if self.law or self.x not in (None, *HISTORY_CLOCKS) or self.score not in HISTORY_SCORES:
                clocks, scores = " or ".join(HISTORY_CLOCKS), ", ".join(HISTORY_SCORES)
                raise ValueError(f"kind = 'convergence' takes no law; its x is {clocks}, and its y is one of {scores}")
        elif self.kind != "curves":
            if self.hue:
                raise ValueError(f"hue belongs to curves; kind = {self.kind!r} takes x, y, row and col")
            if self.law and (self.kind == "images" or self.built_in_law not in (None, *BOUNDARY_LAWS)):
                raise ValueError(f"law = {self.law!r} cannot be drawn on a figure of kind = {self.kind!r}")
        elif self.built_in_law and self.score not in (predicted := LAW_PREDICTS[self.built_in_law]):
            raise ValueError(f"law = {self.law!r} predicts y = {' or '.join(map(repr, predicted))}, not {self.y!r}")
        named = [column for column in (self.x, self.y, self.hue, self.row, self.col, *self.pool) if column]
        if len(set(named)) < len(named):
            raise ValueError(f"x, y, hue, row, col and pool must all differ, not {', '.join(named)}")
        return self
