"""What a figure shows: a `[[figures]]` table of the spec."""

from typing import Literal, Self

from pydantic import Field, model_validator

from gcs_ray.core.schema import HISTORY_CLOCKS, HISTORY_SCORES
from gcs_ray.core.scores import SuccessRule
from gcs_ray.core.style import Style

Scalar = bool | int | float | str
LAW_PREDICTS = {"noise": "mse", "one_bit": "rre", "unique_preimage": "success"}


class Figure(SuccessRule, Style):
    """Each role names a column. An axis that varies and has no role is given one; none is averaged over.

    kind          x                           y                             hue         row, col
    curves        an axis (m)                 a score (rre), or "success"   the lines   panels
    convergence   "iterations" or "seconds"   rre, mse, psnr or residual    the lines   panels
    phase         an axis (m)                 an axis                       not used    panels
    images        the columns (m)             the rows of a block           not used    blocks

    `where` keeps the rows whose column has the value, or one of the listed values; `pool` names axes
    to average over on purpose. `threshold` and `on` say what success is. `law` draws theory
    beside curves, and sets their y. `slope` fits a power law to each curve. `floor` draws the representation error
    where the trials have one. `differences` puts each image's error beside it, by default where exact recovery is not
    to be had. The other fields are Style's.
    """

    name: str = Field(default="figure", pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=100)
    kind: Literal["curves", "convergence", "phase", "images"] = "curves"
    x: str | None = None
    y: str | None = None
    hue: str | None = None
    row: str | None = None
    col: str | None = None
    where: dict[str, Scalar | list[Scalar | list[Scalar]]] = Field(default_factory=dict)
    pool: list[str] = Field(default_factory=list)
    title: str | None = None
    caption: str | None = None
    x_label: str | None = None
    y_label: str | None = None
    slope: bool = False
    floor: bool = True
    differences: bool | None = None
    law: Literal["noise", "one_bit", "unique_preimage"] | None = None

    @property
    def score(self) -> str:
        """What curves show."""
        return self.y or (LAW_PREDICTS[self.law] if self.law else "rre")

    @property
    def has_lines(self) -> bool:
        """Whether its y is a score."""
        return self.kind in ("curves", "convergence")

    def styled(self, style: Style) -> Self:
        """With `style` for whatever it does not set itself. The size of a figure of images follows from its images."""
        given = {name: getattr(style, name) for name in style.model_fields_set - self.model_fields_set}
        given |= {"labels": style.labels | self.labels, "rc": style.rc | self.rc}
        return self.model_copy(update=given | ({"size": self.size} if self.kind == "images" else {}))

    @model_validator(mode="after")
    def _roles_suit_the_kind(self) -> Self:
        if self.slope and (self.kind != "curves" or self.score == "success"):
            raise ValueError("slope belongs to curves of an error, such as rre or mse")
        if self.kind == "convergence":
            if self.law or self.x not in (None, *HISTORY_CLOCKS) or self.score not in HISTORY_SCORES:
                clocks, scores = " or ".join(HISTORY_CLOCKS), ", ".join(HISTORY_SCORES)
                raise ValueError(f"kind = 'convergence' takes no law; its x is {clocks}, and its y is one of {scores}")
        elif self.kind != "curves":
            if self.hue or self.law:
                raise ValueError(f"hue and law belong to curves; kind = {self.kind!r} takes x, y, row and col")
        elif self.law and self.score != LAW_PREDICTS[self.law]:
            raise ValueError(f"law = {self.law!r} predicts y = {LAW_PREDICTS[self.law]!r}, not {self.y!r}")
        named = [column for column in (self.x, self.y, self.hue, self.row, self.col, *self.pool) if column]
        if len(set(named)) < len(named):
            raise ValueError(f"x, y, hue, row, col and pool must all differ, not {', '.join(named)}")
        return self
