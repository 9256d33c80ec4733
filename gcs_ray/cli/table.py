"""`gcs-ray table`."""

from typing import Any

import click

from gcs_ray.cli import plot


@click.command()
@plot.outs_argument
@click.option(
    "--score",
    "scores",
    metavar="COLUMN",
    multiple=True,
    help="The score to average or compare; repeatable for --methods.  [default: rre, or psnr and ssim if not exact]",
)
@click.option("--methods", is_flag=True, help="Show methods by acceleration or m, with the best marked.")
@click.option("--by", metavar="COLUMN", help="The columns of --methods.  [default: the acceleration, or m]")
@click.option("--transitions", is_flag=True, help="Show the m at which success reaches each --rate.")
@click.option("--rate", "rates", type=float, multiple=True, help="For --transitions.  [default: 0.5 and 0.9]")
@click.option("--slopes", is_flag=True, help="Show the exponent with which each curve's error falls as m grows.")
@click.option("--along", metavar="COLUMN", help="For --transitions and --slopes.  [default: m]")
@click.option("--compare", nargs=3, metavar="COLUMN A B", help="Show A against B on the same instances.")
@click.option("--failures", is_flag=True, help="Show why trials failed: stalled, or too few measurements.")
@plot.where_option
@plot.pool_option
@plot.threshold_option
@plot.on_option
@plot.all_option
@plot.tuning_option
@click.option("--confidence", type=float, help="The level of the intervals.  [default: 0.95]")
@click.option("--format", "form", type=click.Choice(["markdown", "csv", "latex"]), default="markdown")
def table(outs: tuple[str, ...], form: str, everything: bool, **options: Any) -> None:
    """Print statistics with intervals: by default each cell's success rate and error, or its PSNR and SSIM."""
    asked = {kind: options.pop(kind) for kind in ("methods", "transitions", "slopes", "compare", "failures")}
    options, sides, chosen = plot.given(options), asked["compare"] or (), [kind for kind in asked if asked[kind]]
    if len(chosen) > 1:
        raise click.UsageError("choose one of --methods, --transitions, --slopes, --compare and --failures")

    from gcs_analysis.report.export import render
    from gcs_analysis.stats.tables import table_of

    result = table_of(outs, chosen[0] if chosen else "summary", sides, options, everything)
    click.echo(render(result, form), nl=False)
    if form == "csv":
        click.echo("\n".join(result.attrs["notes"]), err=True)
