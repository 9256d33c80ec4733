"""`gcs-ray prune`."""

from typing import Any

import click

from gcs_ray.cli import plot


@click.command()
@click.argument("out")
@click.option(
    "--where",
    metavar="COLUMN=VALUE",
    multiple=True,
    callback=plot.conditions,
    help="Delete these trials instead, current or not. Repeat it for more values or columns.",
)
@click.option("--yes", is_flag=True, help="Delete them. Without this they are only counted.")
def prune(out: str, where: dict[str, Any], yes: bool) -> None:
    """Delete the rows of OUT that its latest spec does not ask for."""
    import gcs_analysis
    from gcs_analysis.data.loading import load_all_purposes
    from gcs_ray.core.output import Output
    from gcs_ray.sweep.store.prune import delete_trials
    from gcs_ray.sweep.store.record import exclusive_use

    with exclusive_use(Output(out)):
        frame = load_all_purposes(out)
        chosen = gcs_analysis.select(frame, where) if where else frame[~frame["current"]]
        count = f"{len(chosen):,} of {len(frame):,} rows"
        if current := int(chosen["current"].sum()):
            count += f", {current:,} of which the latest spec asks for"
        if yes and len(chosen):
            delete_trials(Output(out), chosen["trial_id"])
    click.echo(
        f"Deleted {count}." if yes else f"This would delete {count}.{' Add --yes to do it.' * bool(len(chosen))}"
    )
