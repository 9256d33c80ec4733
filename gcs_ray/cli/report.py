"""`gcs-ray report`."""

from typing import Any

import click

from gcs_ray.cli import plot


@click.command()
@plot.outs_argument
@plot.threshold_option
@plot.on_option
@plot.into_option
@plot.all_option
def report(outs: tuple[str, ...], into: str | None, everything: bool, **options: Any) -> None:
    """Write OUT/report.html: figures, tables, failures, timing and the spec in one file."""
    from gcs_analysis.report.page import write_report

    click.echo(write_report(*outs, into=into, options=plot.given(options), everything=everything))
