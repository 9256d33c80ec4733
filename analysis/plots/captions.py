"""The sentences of a caption that all kinds of figure share."""

from gcs_analysis.data.axes import part_of
from gcs_analysis.data.wording import column_name, listed, method_axes, value_name
from gcs_analysis.plots.layout import Layout
from gcs_ray.core.figure import Figure
from gcs_ray.core.schema import LABELS, NO_NETWORK


def subjects(columns: list[str], figure: Figure) -> str:
    """What one line, row or panel stands for, as in "solver and noise"."""
    is_method = len(columns) > 1 and columns == method_axes(columns)
    return "method" if is_method else listed([column_name(column, figure.labels) for column in columns])


def caption_of(layout: Layout, figure: Figure, description: str, notes: list[str]) -> str:
    """The user's caption or else the kind's `description`, then the panels, what is fixed, and the notes."""
    if figure.caption:
        return " ".join([figure.caption, *notes])
    sentences = [f"{figure.title.rstrip('.')}."] if figure.title else []
    sentences.append(description)
    if panels := layout.row + layout.col:
        sentences.append(f"There is a panel for each {subjects(panels, figure)}.")
    cells, fixed = layout.trials.cells, []
    # A label that stands for several networks or files is not what is fixed.
    varied = {part_of(column) for column in layout.columns if cells[column].dtype.kind not in "iuf"}
    for column in dict.fromkeys([*LABELS, *(name for name in figure.where if name in cells)]):
        values = [value for value in cells[column].dropna().unique() if (column, value) != ("network", NO_NETWORK)]
        if len(values) == 1 and column not in varied:
            fixed.append(f"{column_name(column, figure.labels)} = {value_name(values[0], figure.labels)}")
    return " ".join([*sentences, *[f"Throughout, {listed(fixed)}."] * bool(fixed), *notes])
