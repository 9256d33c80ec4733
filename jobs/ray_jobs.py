"""Submit to a running cluster through Ray's Jobs API; follow a job; stop it.

Ray's client reads the token itself and sends it as a header, so it is never part of the job's record.
"""

import asyncio
import logging
import posixpath
import signal
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from gcs_jobs.bundle import make_bundle
from gcs_jobs.job import Job, is_uri
from gcs_ray.core.errors import InputError, UnfinishedError
from gcs_ray.core.lazy import aiohttp, job_submission, ray
from gcs_ray.core.overrides import environment
from gcs_ray.core.progress import say

if TYPE_CHECKING:
    from ray.job_submission import JobDetails, JobSubmissionClient

LARGEST_UPLOAD = 100 * 2**20


def check_output(job: Job) -> None:
    """Refuse an output that Ray would delete: one in the job's working directory, or in Ray's temporary folder."""
    lasting = job.out.startswith(("/", "~/")) and not f"{posixpath.normpath(job.out)}/".startswith("/tmp/ray/")
    if not (lasting or is_uri(job.out)):
        raise InputError(
            f"results in {job.out} would be lost with the job, since Ray deletes its working directory; "
            "give --out an s3:// URI, or an absolute path on the head node that outlives the cluster"
        )


@contextmanager
def _client(address: str) -> Iterator["JobSubmissionClient"]:
    if not address.startswith(("http://", "https://")):
        raise InputError(f"--address {address} must be the URL of Ray's dashboard, as in http://HEAD:8265")
    make_client = job_submission.JobSubmissionClient  # Importing it sets the levels of its loggers, so do that first.
    for module in ("dashboard_sdk", "job.sdk"):
        logging.getLogger(f"ray.dashboard.modules.{module}").setLevel(logging.WARNING)
    try:
        # The client prefers this variable, and then RAY_ADDRESS, to its own argument.
        with environment({"RAY_API_SERVER_ADDRESS": address}):
            client = make_client(address)
        yield client
    except ray.exceptions.AuthenticationError as error:
        raise InputError(f"Ray at {address} refused the token (set RAY_AUTH_TOKEN): {error}") from error
    except (OSError, RuntimeError, aiohttp.ClientError) as error:
        raise UnfinishedError(f"Ray's Jobs API at {address}: {error}") from error


def submit(job: Job, address: str) -> str:
    """Upload the bundle and start the job. Returns the job's id."""
    content = make_bundle(job).content
    if len(content) >= LARGEST_UPLOAD:
        raise InputError(
            f"the package, the spec and its files take {len(content) / 2**20:,.0f} MiB, and Ray Jobs accepts "
            f"{LARGEST_UPLOAD >> 20}; copy them to the head node, and there use `gcs-ray run --address auto`"
        )
    with _client(address) as client, tempfile.TemporaryDirectory() as folder:
        (archive := Path(folder, "job.zip")).write_bytes(content)
        return client.submit_job(
            entrypoint=job.command,
            # Ray refuses an id that it has seen, even of a job that has ended.
            submission_id=f"{job.name}-{uuid.uuid4().hex[:8]}",
            runtime_env={"working_dir": str(archive)},
        )


def _require_job(client: "JobSubmissionClient", job_id: str) -> None:
    if job_id not in {job.submission_id for job in client.list_jobs()}:
        raise InputError(f"the cluster at {client.get_address()} has no job {job_id!r}")


def _wait_for_end(client: "JobSubmissionClient", job_id: str) -> "JobDetails":
    while not (details := client.get_job_info(job_id)).status.is_terminal():
        time.sleep(0.25)
    return details


async def _copy_logs(client: "JobSubmissionClient", job_id: str) -> None:
    async for text in client.tail_job_logs(job_id):
        sys.stdout.write(text)
        sys.stdout.flush()


def follow(job_id: str, address: str) -> int:
    """Print a job's log from its start until it ends. Returns its exit status, as a shell would give it."""
    with _client(address) as client:
        _require_job(client, job_id)
        asyncio.run(_copy_logs(client, job_id))
        details = _wait_for_end(client, job_id)
    code = details.driver_exit_code
    if code is not None:
        return code if code >= 0 else 128 - code
    if details.status == "STOPPED":
        say(f"Job {job_id} was stopped. Submit it again to go on.")
        return 128 + signal.SIGTERM
    raise UnfinishedError(f"job {job_id} failed: {details.message}")


def stop(job_id: str, address: str) -> None:
    """Stop a job, and wait until it has ended. By then it has stored the trials that it finished."""
    with _client(address) as client:
        _require_job(client, job_id)
        was_running = client.stop_job(job_id)
        _wait_for_end(client, job_id)
    say(f"Stopped {job_id}. Submit it again to go on." if was_running else f"Job {job_id} had ended already.")
