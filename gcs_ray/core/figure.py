"""What a figure shows: a `[[figures]]` table of the spec."""

from typing import Literal, Self

from pydantic import Field, model_validator

from gcs_ray.core.scores import SuccessRule

Scalar = bool | int | float | str
LAW_PREDICTS = {"noise": "mse", "one_bit": "rre", "unique_preimage": "success"}


class Figure(SuccessRule):
    """Each role names a column. An axis that varies and has no role is given one; none is averaged over.

    kind     x                   y                                hue         row, col
    curves   an axis (m)         a score (rre), or "success"      the lines   panels
    phase    an axis (m)         an axis                          not used    panels
    images   the columns (m)     the rows of a block (network)    not used    blocks

    `where` keeps the rows whose column has the value, or one of the listed values; `pool` names axes
    to average over on purpose. `threshold` and `on` say what success is. `law` draws theory
    beside curves, and sets their y.
    """

    name: str = Field(default="figure", pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=100)
    kind: Literal["curves", "phase", "images"] = "curves"
    x: str | None = None
    y: str | None = None
    hue: str | None = None
    row: str | None = None
    col: str | None = None
    where: dict[str, Scalar | list[Scalar | list[Scalar]]] = Field(default_factory=dict)
    pool: list[str] = Field(default_factory=list)
    title: str | None = None
    law: Literal["noise", "one_bit", "unique_preimage"] | None = None

    @property
    def score(self) -> str:
        """What curves show."""
        return self.y or (LAW_PREDICTS[self.law] if self.law else "rre")

    @model_validator(mode="after")
    def _roles_suit_the_kind(self) -> Self:
        if self.kind != "curves":
            if self.hue or self.law:
                raise ValueError(f"hue and law belong to curves; kind = {self.kind!r} takes x, y, row and col")
        elif self.law and self.score != LAW_PREDICTS[self.law]:
            raise ValueError(f"law = {self.law!r} predicts y = {LAW_PREDICTS[self.law]!r}, not {self.y!r}")
        named = [column for column in (self.x, self.y, self.hue, self.row, self.col, *self.pool) if column]
        if len(set(named)) < len(named):
            raise ValueError(f"x, y, hue, row, col and pool must all differ, not {', '.join(named)}")
        return self
