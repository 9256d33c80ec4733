"""`gcs-ray run`, `init`, `status` and `replay`."""

import os
import signal
import sys
from typing import Any, NoReturn

import click

from gcs_jobs.presets import presets
from gcs_ray.core.errors import UnfinishedError, require_choice
from gcs_ray.core.progress import say


def _terminated(number: int, _: object) -> NoReturn:
    raise SystemExit(number)


@click.command(epilog=f"Presets: {', '.join(presets())}.")
@click.argument("spec")
@click.option("--out", metavar="DIR_OR_URI", help="A folder or an s3:// URI.  [default: runs/SPEC]")
@click.option("--workers", type=click.IntRange(1), help="How many actors.  [default: one per GPU, or else per CPU]")
@click.option("--local", is_flag=True, help="Run in this process, without Ray.")
@click.option("--address", metavar="RAY_ADDRESS", help="Use a running cluster, not an embedded Ray.")
@click.option(
    "--gpus", type=click.FloatRange(0, 1), help="Each worker's share of a GPU.  [default: 1 if there are any]"
)
@click.option(
    "--wait",
    type=click.FloatRange(0, min_open=True),
    default=300,
    help="Seconds to wait for a suitable node.",
)
@click.option("--update", is_flag=True, help="Accept changed code, weights or options, and compute the new version.")
@click.option("--dry-run", is_flag=True, help="Say what is left and what it would cost; write nothing.")
def run(spec: str, out: str | None, dry_run: bool, **resources: Any) -> None:
    """Start, resume or extend the sweep in SPEC, a TOML file or the name of a preset."""
    from gcs_ray.sweep import run as sweeps

    if dry_run:
        click.echo(sweeps.dry_run(spec, out, **resources))
        return
    # Ray installs a handler of its own that does the same.
    signal.signal(signal.SIGTERM, _terminated)
    try:
        summary = sweeps.run(spec, out, **resources)
    except (KeyboardInterrupt, SystemExit) as stop:
        say("Stopped. What was finished is stored; the same command goes on from there.")
        raise SystemExit(128 + (signal.SIGINT if isinstance(stop, KeyboardInterrupt) else signal.SIGTERM)) from None
    drawn = "\n".join(["Figures:", *(f"  {figure}" for figure in summary.figures)])
    try:
        click.echo(drawn if summary.figures else f"Figures are in {summary.out}/figures")
    except BrokenPipeError:
        # The sweep is no less complete for that. Python would fail once more when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if summary.failed:
        raise UnfinishedError(
            f"{summary.failed:,} trials failed, and will be tried again by the same command. The first:\n\n"
            f"{summary.first_error}"
        )


@click.command(epilog=f"Presets: {', '.join(presets())}.")
@click.argument("preset", default="quickstart")
def init(preset: str) -> None:
    """Print a commented spec to start from."""
    require_choice("PRESET", preset, presets())
    click.echo(presets()[preset].read_text(encoding="utf-8"), nl=False)


@click.command()
@click.argument("out")
def status(out: str) -> None:
    """Trials done, failed and left in OUT, and the ETA. The sweep may be running elsewhere."""
    from gcs_ray.sweep.store.status import status as read_status

    click.echo(read_status(out))


@click.command()
@click.argument("out")
@click.argument("trial_id")
@click.option("--spec", help="The spec that made the trial, if its files are no longer where OUT's records say.")
def replay(out: str, trial_id: str, spec: str | None) -> None:
    """Run one trial of OUT again in this process, and draw its pictures and loss curve.

    This runs any code that the sweep's spec names.
    """
    from gcs_analysis.plots.trial_figure import save_trial
    from gcs_ray.sweep.replay import replay as run_again

    trial = run_again(out, trial_id, spec)
    click.echo(trial)
    click.echo(f"Figure: {save_trial(out, trial_id, trial.truth, trial.estimate, trial.losses, trial.title)}")
