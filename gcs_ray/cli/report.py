"""`gcs-ray report`."""

from typing import Any

import click

import gcs_analysis
from gcs_ray.cli import plot


@click.command()
@plot.outs_argument
@plot.threshold_option
@plot.on_option
@plot.into_option
@plot.all_option
def report(outs: tuple[str, ...], into: str | None, everything: bool, **options: Any) -> None:
    """Write OUT/report.html: figures, tables, failures, timing and the spec in one file.

    OUT is a sweep's folder or S3 URI, and several are reported together.
    """
    click.echo(gcs_analysis.write_report(*outs, into=into, options=plot.given(options), everything=everything))
