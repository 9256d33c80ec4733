"""The sentences of a caption that all kinds of figure share."""

from gcs_analysis.data.axes import section_of
from gcs_analysis.data.wording import column_name, listed, method_axes, value_name
from gcs_analysis.plots.layout import Layout
from gcs_ray.options.figure import Figure
from gcs_ray.storage.schema import LABELS, NO_NETWORK


def subjects(columns: list[str], figure: Figure) -> str:
    """What one line, row or panel stands for, as in "solver and noise"."""
    is_method = len(columns) > 1 and columns == method_axes(columns)
    return "method" if is_method else listed([column_name(column, figure.labels) for column in columns])


def lines_clause(layout: Layout, figure: Figure) -> str:
    """As in ", with a line for each solver"; empty if there is one line."""
    return f", with a line for each {subjects(layout.hue, figure)}" if layout.hue else ""


def _fixed(layout: Layout, figure: Figure) -> list[str]:
    """The labels and the conditions that hold throughout the figure, as in "solver = lm"."""
    cells, fixed = layout.trials.cells, []
    # One label may stand for several networks or files. It is not called fixed where those vary.
    varied = {section_of(column) for column in layout.columns if cells[column].dtype.kind not in "iuf"}
    for column in dict.fromkeys([*LABELS, *(name for name in figure.where if name in cells)]):
        values = [value for value in cells[column].dropna().unique() if (column, value) != ("network", NO_NETWORK)]
        if len(values) == 1 and column not in varied:
            fixed.append(f"{column_name(column, figure.labels)} = {value_name(values[0], figure.labels)}")
    return fixed


def caption_of(layout: Layout, figure: Figure, description: str, notes: list[str]) -> str:
    """The user's caption; or else the title, the `description`, the panels and what is fixed. The notes follow."""
    if figure.caption:
        return " ".join([figure.caption, *notes])
    sentences = [f"{figure.title.rstrip('.')}."] if figure.title else []
    sentences.append(description)
    if panels := layout.row + layout.col:
        sentences.append(f"There is a panel for each {subjects(panels, figure)}.")
    if fixed := _fixed(layout, figure):
        sentences.append(f"Throughout, {listed(fixed)}.")
    return " ".join([*sentences, *notes])
