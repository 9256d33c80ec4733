"""`gcs-ray plot`, and the options that it shares with `table` and `report`."""

from typing import Any

import click


def conditions(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> Any:
    where: dict[str, list[str]] = {}
    for pair in pairs:
        column, equals, value = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} must have the form COLUMN=VALUE")
        where.setdefault(column.strip(), []).append(value)
    return where


outs_argument = click.argument("outs", metavar="OUT...", nargs=-1, required=True)
threshold_option = click.option(
    "--threshold", type=float, help="A trial succeeds if its score is better than this.  [default: the spec's, or 1e-5]"
)
on_option = click.option("--on", metavar="COLUMN", help="The score that decides success.  [default: rre]")
all_option = click.option(
    "--all", "everything", is_flag=True, help="Also the rows that the latest spec does not ask for."
)
tuning_option = click.option(
    "--tuning", is_flag=True, default=None, help="The trials on which options were tuned, in place of the others."
)
where_option = click.option(
    "--where",
    metavar="COLUMN=VALUE",
    multiple=True,
    callback=conditions,
    help="Keep only these trials. Repeat it for more values or columns.",
)
pool_option = click.option("--pool", metavar="COLUMN", multiple=True, help="Average over this axis. Repeatable.")
into_option = click.option("--into", metavar="DIR_OR_URI", help="Write here, and not into the first OUT.")


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, (), {})}


@click.command()
@outs_argument
@click.option("--kind", type=click.Choice(["curves", "convergence", "phase", "images"]), help="[default: curves]")
@click.option(
    "--x", metavar="COLUMN", help="The horizontal axis; for convergence, iterations or seconds.  [default: m]"
)
@click.option("--y", metavar="COLUMN", help="For curves a score, or success; otherwise the vertical axis.")
@click.option("--hue", metavar="COLUMN", help="One curve for each value.")
@click.option("--row", metavar="COLUMN", help="One row of panels for each value.")
@click.option("--col", metavar="COLUMN", help="One column of panels for each value.")
@click.option("--law", type=click.Choice(["noise", "one_bit", "unique_preimage"]), help="Theory beside curves.")
@click.option("--slope", is_flag=True, default=None, help="Fit each curve's slope, on logarithmic axes.")
@click.option("--title", help="Text above the figure.")
@click.option("--name", help="The stem of the files.  [default: plot]")
@where_option
@pool_option
@threshold_option
@on_option
@click.option(
    "--format",
    "formats",
    type=click.Choice(["png", "pdf", "svg"]),
    multiple=True,
    default=["png"],
    help="Repeatable.",
)
@into_option
@click.option("--size", type=(float, float), metavar="WIDTH HEIGHT", help="Of each figure, in inches.")
@click.option("--font", help="A font family, such as serif.")
@click.option("--font-size", type=float, help="In points.")
@click.option("--notes/--no-notes", default=None, help="Whether notes are printed under the figures.")
@all_option
@tuning_option
def plot(outs: tuple[str, ...], formats: tuple[str, ...], into: str | None, everything: bool, **options: Any) -> None:
    """Draw figures into OUT/figures/, each with a CSV of its numbers.

    Draws the spec's figures, or ones that suit the sweep. Any option from --kind to --name asks for
    one figure of your own instead. Several OUTs are drawn together.
    """
    from gcs_analysis.plots.publish import draw_all

    tuning = bool(options.pop("tuning"))
    for place in draw_all(
        *outs, formats=formats, into=into, options=given(options), everything=everything, tuning=tuning
    ):
        click.echo(place)
