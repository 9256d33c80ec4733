"""`gcs-ray table`."""

from typing import Any

import click

from gcs_ray.cli import plot


@click.command()
@plot.outs_argument
@click.option("--score", metavar="COLUMN", help="The score to average in each cell, or to compare.  [default: rre]")
@click.option("--transitions", is_flag=True, help="Show the m at which success reaches each --rate.")
@click.option("--rate", "rates", type=float, multiple=True, help="For --transitions.  [default: 0.5 and 0.9]")
@click.option("--along", metavar="COLUMN", help="For --transitions.  [default: m]")
@click.option("--compare", nargs=3, metavar="COLUMN A B", help="Show A against B on the same instances.")
@click.option("--failures", is_flag=True, help="Show why trials failed: stalled, or too few measurements.")
@plot.where_option
@plot.pool_option
@plot.threshold_option
@plot.on_option
@plot.all_option
@click.option("--confidence", type=float, help="The level of the intervals.  [default: 0.95]")
@click.option("--format", "form", type=click.Choice(["markdown", "csv", "latex"]), default="markdown")
def table(
    outs: tuple[str, ...], form: str, transitions: bool, failures: bool, everything: bool, **options: Any
) -> None:
    """Print statistics with intervals: by default each cell's success rate and geometric-mean error."""
    options = plot.given(options)
    sides = options.pop("compare", ())
    chosen = [kind for kind, on in (("transitions", transitions), ("compare", sides), ("failures", failures)) if on]
    if len(chosen) > 1:
        raise click.UsageError("choose one of --transitions, --compare and --failures")

    from gcs_analysis.report.export import render
    from gcs_analysis.stats.tables import table_of

    result = table_of(outs, chosen[0] if chosen else "summary", sides, options, everything)
    click.echo(render(result, form), nl=False)
    if form == "csv":
        click.echo("\n".join(result.attrs["notes"]), err=True)
