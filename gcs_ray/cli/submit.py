"""`gcs-ray submit`."""

import shlex
import signal
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from gcs_ray.cli.run import run

if TYPE_CHECKING:
    from gcs_jobs.job import Job

_COUNT = click.IntRange(1)
_RESOURCES = "workers", "gpus", "wait"
_NODES = "nodes", "cpus_per_node", "gpus_per_node", "memory", "retries"
# The options that mean nothing to some target.
_OWN = {
    "ray": ("address", "detach", "follow", "stop"),
    "slurm": (*_NODES, "partition", "account", "time", "setup", "sbatch", "print_only"),
    "kuberay": (*_NODES, "image", "namespace", "secret", "service_account"),
}


def _refuse_strays(context: click.Context, to: str) -> None:
    for option in context.command.params:
        owners = [target for target, names in _OWN.items() if option.name in names]
        if owners and to not in owners and context.get_parameter_source(option.name) == ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{option.opts[0]} goes with --to {' or '.join(owners)}, not with --to {to}")


def _again(action: str, job_id: str, address: str) -> str:
    return shlex.join(["gcs-ray", "submit", f"--{action}", job_id, "--address", address])


def _follow(job_id: str, address: str) -> None:
    from gcs_jobs import ray_jobs

    try:
        raise SystemExit(ray_jobs.follow(job_id, address))
    except KeyboardInterrupt:
        click.echo(f"The job goes on. To stop it: {_again('stop', job_id, address)}", err=True)
        raise SystemExit(128 + signal.SIGINT) from None


def _to_ray(job: "Job", dry_run: bool, address: str, detach: bool) -> None:
    from gcs_jobs import ray_jobs

    ray_jobs.check_output(job)
    if dry_run:
        click.echo(job.command)
        return
    job_id = ray_jobs.submit(job, address)
    click.echo(job_id)
    hints = "".join(f"\n  {_again(action, job_id, address)}" for action in ("follow", "stop"))
    click.echo(f"Submitted. To follow it or stop it:{hints}", err=True)
    if not detach:
        _follow(job_id, address)


def _to_slurm(
    job: "Job", dry_run: bool, nodes: tuple[Any, ...], retries: int, print_only: bool, **options: Any
) -> None:
    from gcs_jobs import slurm
    from gcs_jobs.job import Nodes
    from gcs_ray.core.output import Output
    from gcs_ray.sweep.store.source import note_source

    script = slurm.make_script(job, Nodes(*nodes), slurm.Slurm(**options), retries)
    if not dry_run:
        slurm.stage(script)
        note_source(job.plan.spec, Output(script.folder.parents[1]))
    if dry_run or print_only:
        click.echo(script.text, nl=False)
        return
    job_id = slurm.submit(script)
    click.echo(job_id)
    click.echo(f"Submitted. Its log will be slurm-{job_id}.out; to stop it: scancel {job_id}", err=True)


def _to_kuberay(job: "Job", dry_run: bool, nodes: tuple[Any, ...], retries: int, **options: Any) -> None:
    from gcs_jobs import kuberay
    from gcs_jobs.job import Nodes

    manifest, bundle = kuberay.make_manifest(job, Nodes(*nodes), kuberay.Kubernetes(**options), retries)
    if not dry_run:
        kuberay.upload(job, bundle)
        click.echo("Uploaded the job's files. To start it, give this manifest to `kubectl create -f`.", err=True)
    click.echo(manifest, nl=False)


@click.command(params=[option for option in run.params if option.name in (*_RESOURCES, "update")])
@click.argument("spec", required=False)
@click.option("--to", type=click.Choice(list(_OWN)), default="ray", help="Ray Jobs, Slurm or KubeRay.")
@click.option("--out", metavar="DIR_OR_URI", help="A folder on the cluster, or an s3:// URI.  [Slurm: runs/SPEC]")
@click.option("--python", default="python3", help="The interpreter on the cluster.")
@click.option("--dry-run", is_flag=True, help="Print the entrypoint, script or manifest; write and submit nothing.")
@click.option(
    "--address",
    metavar="URL",
    default="http://127.0.0.1:8265",
    envvar=["RAY_API_SERVER_ADDRESS", "RAY_ADDRESS"],
    show_envvar=True,
    help="Ray: the dashboard.",
)
@click.option("--detach", is_flag=True, help="Ray: print the job's id and return.")
@click.option("--follow", metavar="JOB_ID", help="Ray: follow a job that was submitted before.")
@click.option("--stop", metavar="JOB_ID", help="Ray: stop a job.")
@click.option("--nodes", type=_COUNT, default=1, help="Slurm, KubeRay: nodes, or pods of workers.")
@click.option("--cpus-per-node", type=_COUNT, help="Slurm, KubeRay.  [default: one per worker or GPU, or else 1]")
@click.option("--gpus-per-node", type=click.IntRange(0), default=0, help="Slurm, KubeRay.")
@click.option("--memory", type=_COUNT, metavar="GIB", help="Slurm, KubeRay: for each node.")
@click.option(
    "--retries",
    type=click.IntRange(0),
    default=10,
    help="Slurm: requeues at the time limit. KubeRay: new clusters after a failure.",
)
@click.option("--partition", help="Slurm.")
@click.option("--account", help="Slurm.")
@click.option("--time", help="Slurm: the limit of each attempt, as in 4:00:00.")
@click.option("--setup", multiple=True, metavar="LINE", help="Slurm: a line of shell to run first. Repeatable.")
@click.option("--sbatch", multiple=True, metavar="OPTION", help="Slurm: as in --sbatch=--qos=long. Repeatable.")
@click.option(
    "--print", "print_only", is_flag=True, help="Slurm: write the job's files, and print the script for sbatch."
)
@click.option("--image", help="KubeRay: an image that has gcs-ray's dependencies.")
@click.option("--namespace", help="KubeRay.")
@click.option("--secret", help="KubeRay: the name of a Secret that holds the S3 keys as environment variables.")
@click.option("--service-account", help="KubeRay.")
@click.pass_context
def submit(
    context: click.Context, spec: str | None, to: str, out: str | None, python: str, dry_run: bool, **options: Any
) -> None:
    """Run the sweep in SPEC as a job on a cluster. Submitting it again resumes it."""
    _refuse_strays(context, to)
    own = {name: options[name] for name in _OWN[to]}
    follow, stop = own.pop("follow", None), own.pop("stop", None)
    if [spec, follow, stop].count(None) != 2 or (dry_run and spec is None):
        raise click.UsageError("Give either SPEC, or --follow JOB_ID, or --stop JOB_ID; --dry-run goes with SPEC")
    from gcs_jobs import ray_jobs
    from gcs_jobs.job import make_job

    if follow is not None:
        return _follow(follow, own["address"])
    if spec is None:
        return ray_jobs.stop(stop, own["address"])
    job = make_job(spec, out, {name: options[name] for name in _RESOURCES}, python, options["update"])
    if to == "ray":
        return _to_ray(job, dry_run, **own)
    nodes = tuple(own.pop(name) for name in _NODES[:-1])
    return (_to_slurm if to == "slurm" else _to_kuberay)(job, dry_run, nodes, **own)
