"""`gcs-ray plot`, and the options that it shares with `table` and `report`."""

from typing import Any

import click

import gcs_analysis


def conditions(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, list[str]]:
    """The values that the repeated `--where COLUMN=VALUE` gives each column."""
    where: dict[str, list[str]] = {}
    for pair in pairs:
        column, equals, value = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} must have the form COLUMN=VALUE")
        where.setdefault(column.strip(), []).append(value)
    return where


outs_argument = click.argument("outs", metavar="OUT...", nargs=-1, required=True)
threshold_option = click.option(
    "--threshold",
    type=float,
    help="A trial succeeds if its score is better than this: below it for an error, above it for PSNR.  "
    "[default: that of the spec's adaptive rule or figures, or else 1e-5]",
)
on_option = click.option(
    "--on", metavar="COLUMN", help="The score that decides success.  [default: the spec's, or else rre]"
)
all_option = click.option(
    "--all", "everything", is_flag=True, help="Also show the stored rows that the latest spec does not ask for."
)
tuning_option = click.option(
    "--tuning",
    is_flag=True,
    default=None,
    help="Show the trials on which options were tuned, in place of those that are reported.",
)
where_option = click.option(
    "--where",
    metavar="COLUMN=VALUE",
    multiple=True,
    callback=conditions,
    help="Keep only the trials with this value. Repeat it for more values or columns.",
)
pool_option = click.option(
    "--pool", metavar="COLUMN", multiple=True, help="Average over this axis. Repeat it for more axes."
)
into_option = click.option("--into", metavar="DIR_OR_URI", help="Write into this folder, and not into the first OUT.")


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that the user typed."""
    return {name: value for name, value in options.items() if value not in (None, (), {})}


@click.command()
@outs_argument
@click.option(
    "--kind",
    type=click.Choice(["curves", "convergence", "phase", "images"]),
    help="What sort of figure to draw.  [default: curves]",
)
@click.option(
    "--x",
    metavar="COLUMN",
    help="The horizontal axis; for convergence, iterations or seconds.  [default: the acceleration, or else m]",
)
@click.option(
    "--y",
    metavar="COLUMN",
    help="For curves and convergence, the score to show; curves also take success. For phase and images, the "
    "vertical axis.  [default: rre, or the next axis that varies]",
)
@click.option("--hue", metavar="COLUMN", help="Draw a line for each value of this axis.")
@click.option("--row", metavar="COLUMN", help="Draw a row of panels for each value of this axis.")
@click.option("--col", metavar="COLUMN", help="Draw a column of panels for each value of this axis.")
@click.option(
    "--law",
    metavar="NAME",
    help="Draw this prediction of theory: state_evolution, donoho_tanner, noise, one_bit, unique_preimage, or your "
    "function as FILE.py:NAME.",
)
@click.option("--slope", is_flag=True, default=None, help="Fit a power law to each curve, and print its exponent.")
@click.option(
    "--zoom",
    type=(float, float, float, float),
    metavar="LEFT TOP WIDTH HEIGHT",
    help="For images, a part to enlarge in an inset, in shares of the image's sides.",
)
@click.option("--title", help="Text above the figure.")
@click.option("--name", help="The name of the figure's files, without their endings.  [default: plot]")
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
    help="The type of the files. Repeat it for several types.",
)
@into_option
@click.option("--dots/--no-dots", default=None, help="Whether to draw single trials.  [default: for up to three lines]")
@click.option(
    "--band",
    type=click.Choice(["sd", "interval", "none"]),
    help="What to shade around each line.  [default: by the number of lines]",
)
@click.option("--size", type=(float, float), metavar="WIDTH HEIGHT", help="The size of each figure, in inches.")
@click.option("--font", help="A font family, such as serif.")
@click.option("--font-size", type=float, help="The size of the axes' labels, in points.")
@click.option("--notes/--no-notes", default=None, help="Whether to print notes under the figures.")
@all_option
@tuning_option
def plot(outs: tuple[str, ...], formats: tuple[str, ...], into: str | None, everything: bool, **options: Any) -> None:
    """Draw figures into OUT/figures/, each with a CSV of its numbers.

    OUT is a sweep's folder or S3 URI, and several are drawn together. The figures are the spec's, or ones that suit
    the sweep if it has none. Any option from --kind to --name asks for one figure of your own instead.
    """
    tuning = bool(options.pop("tuning"))
    for place in gcs_analysis.draw_all(
        *outs, formats=formats, into=into, options=given(options), everything=everything, tuning=tuning
    ):
        click.echo(place)
