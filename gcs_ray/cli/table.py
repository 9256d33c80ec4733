"""`gcs-ray table`."""

from typing import Any

import click

import gcs_analysis
from gcs_ray.cli import plot


@click.command()
@plot.outs_argument
@click.option(
    "--score",
    "scores",
    metavar="COLUMN",
    multiple=True,
    help="The score to average or compare. Repeat it for --methods, --items and --groups.  "
    "[default: rre; psnr and ssim for real images or noise]",
)
@click.option("--methods", is_flag=True, help="Show each method's mean scores, with the best marked.")
@click.option(
    "--by",
    metavar="COLUMN",
    help="The axis that gives the columns of --methods.  [default: the acceleration, or else m]",
)
@click.option("--items", is_flag=True, help="Show each method's scores on each item of a data set, by name.")
@click.option(
    "--groups", is_flag=True, help="Show each method's mean scores on each group of items, such as a patient."
)
@click.option("--transitions", is_flag=True, help="Show the m at which success reaches each --rate.")
@click.option(
    "--rate",
    "rates",
    type=float,
    multiple=True,
    help="A success rate for --transitions. Repeat it for more.  [default: 0.5 and 0.9]",
)
@click.option("--slopes", is_flag=True, help="Show the exponent with which each curve's error falls as m grows.")
@click.option("--along", metavar="COLUMN", help="The axis to follow for --transitions and --slopes.  [default: m]")
@click.option(
    "--compare",
    nargs=3,
    metavar="COLUMN A B",
    help="Compare two values of a column on the same instances, as in --compare solver lm tv.",
)
@click.option(
    "--failures", is_flag=True, help="Show why trials failed, such as a stalled solver or too few measurements."
)
@plot.where_option
@plot.pool_option
@plot.threshold_option
@plot.on_option
@plot.all_option
@plot.tuning_option
@click.option("--confidence", type=float, help="The level of the intervals.  [default: 0.95]")
@click.option(
    "--format",
    "form",
    type=click.Choice(["markdown", "csv", "latex"]),
    default="markdown",
    help="How to print the table. CSV keeps every digit and column, and sends its notes to standard error.",
)
def table(outs: tuple[str, ...], form: str, everything: bool, **options: Any) -> None:
    """Print a table of statistics, with their intervals.

    OUT is a sweep's folder or S3 URI, and several are read together. By default the table has each cell's success
    rate and error; for real images or noise, its PSNR and SSIM.
    """
    asked = {
        kind: options.pop(kind)
        for kind in ("methods", "items", "groups", "transitions", "slopes", "compare", "failures")
    }
    options, sides, chosen = plot.given(options), asked["compare"] or (), [kind for kind in asked if asked[kind]]
    if len(chosen) > 1:
        raise click.UsageError(f"choose one of {', '.join(f'--{kind}' for kind in asked)}")

    from gcs_analysis.stats.tables import table_of

    result = table_of(outs, chosen[0] if chosen else "summary", sides, options, everything)
    click.echo(gcs_analysis.render(result, form), nl=False)
    if form == "csv":
        click.echo("\n".join(result.attrs["notes"]), err=True)
