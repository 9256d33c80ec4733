"""Submit to KubeRay: the bundle goes into the output's bucket, and a RayJob manifest runs it from there.

Each retry is a new cluster with empty disks. It fetches the same bundle and finds the same output, so it resumes.
"""

import json
import re
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import yaml

from gcs_jobs.bundle import COMMAND_FILE, Bundle, make_bundle
from gcs_jobs.job import Job, Nodes, is_uri
from gcs_ray.core.errors import InputError
from gcs_ray.core.output import Output, escaped_uri

_MOUNT = {"name": "job", "mountPath": "/mnt/gcs-ray"}
_ARCHIVE = f"{_MOUNT['mountPath']}/job.zip"
# Ray could fetch from S3 itself, but with boto3, which the image may lack and which ignores the URI's options.
_FETCH = "import sys, pyarrow.fs; pyarrow.fs.copy_files(*sys.argv[1:])"
_HEAD_CPUS, _HEAD_GIB = 2, 8
_GPU = "nvidia.com/gpu"
# A job starts only when all its pods run, so without a deadline one that cannot be scheduled would hang it.
_SECONDS_TO_START = 3600


@dataclass(frozen=True)
class Kubernetes:
    """`secret` names a Secret whose entries become the pods' environment: the S3 keys, for one."""

    image: str | None = None
    namespace: str | None = None
    secret: str | None = None
    service_account: str | None = None


def _check(job: Job, kubernetes: Kubernetes) -> None:
    if not is_uri(job.out):
        raise InputError(f"results in {job.out} would be lost with the job's pods; give --out an s3:// URI")
    if not re.fullmatch(r"[\w.:@/-]+", kubernetes.image or ""):
        raise InputError("--image must name an image in which gcs-ray, or all that it depends on, is installed")
    for field in ("namespace", "secret", "service_account"):
        name = getattr(kubernetes, field)
        if name is not None and not re.fullmatch(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", name):
            raise InputError(
                f"--{field.replace('_', '-')} {name!r} is not a Kubernetes name: "
                "it takes lower-case letters and digits, with - or . between them"
            )


def _bundle_uri(job: Job, bundle: Bundle) -> str:
    place, mark, options = job.out.partition("?")
    return escaped_uri(f"{place.rstrip('/')}/{bundle.place}.zip{mark}{options}")


def _with_account(pod: dict[str, Any], kubernetes: Kubernetes) -> dict[str, Any]:
    return {"spec": pod | ({"serviceAccountName": kubernetes.service_account} if kubernetes.service_account else {})}


def _asking_for(resources: dict[str, Any]) -> dict[str, Any]:
    return {"resources": {"requests": resources, "limits": resources}}


def _pod(job: Job, bundle: Bundle, kubernetes: Kubernetes, resources: dict[str, Any]) -> dict[str, Any]:
    """The template of the head's or a worker's pod. Its init container fetches the bundle."""
    container: dict[str, Any] = {"image": kubernetes.image, "volumeMounts": [_MOUNT]}
    if kubernetes.secret:
        container["envFrom"] = [{"secretRef": {"name": kubernetes.secret}}]
    # Kubernetes replaces $(NAME) in a command, and reads $$ as one dollar sign.
    fetch = [word.replace("$", "$$") for word in (job.python, "-c", _FETCH, _bundle_uri(job, bundle), _ARCHIVE)]
    # Some clusters refuse an init container that asks for a GPU.
    without_gpus = {name: amount for name, amount in resources.items() if name != _GPU}
    variables = {"RAY_USAGE_STATS_ENABLED": "0"}
    if _GPU not in resources:
        # A CUDA image would otherwise see all the GPUs of its node.
        variables["NVIDIA_VISIBLE_DEVICES"] = "void"
    env = [{"name": name, "value": value} for name, value in variables.items()]
    pod = {
        "initContainers": [{"name": "fetch-job", **container, **_asking_for(without_gpus), "command": fetch}],
        "containers": [{"name": "ray", **container, **_asking_for(resources), "env": env}],
        "volumes": [{"name": _MOUNT["name"], "emptyDir": {}}],
    }
    return _with_account(pod, kubernetes)


def _submitter(kubernetes: Kubernetes) -> dict[str, Any]:
    """The pod that submits the job. KubeRay's default one lacks the service account, which the image may need."""
    container = {"name": "ray-job-submitter", "image": kubernetes.image, **_asking_for({"cpu": "1", "memory": "1Gi"})}
    return _with_account({"containers": [container], "restartPolicy": "Never"}, kubernetes)


def make_manifest(job: Job, nodes: Nodes, kubernetes: Kubernetes, retries: int) -> tuple[str, Bundle]:
    """The manifest, and the bundle that must be uploaded for it."""
    _check(job, kubernetes)
    job, cpus = job.placed_on(nodes)
    bundle = make_bundle(job)
    worker: dict[str, Any] = {"cpu": str(cpus), "memory": f"{job.memory_for(nodes, cpus)}Gi"}
    if nodes.gpus:
        worker[_GPU] = str(nodes.gpus)
    cluster = {
        "rayVersion": metadata.version("ray"),
        # The operator makes the token, and keeps it in a Secret.
        "authOptions": {"mode": "token"},
        "headGroupSpec": {
            # The head runs the driver and no worker, so a worker that runs out of memory cannot end the job.
            "rayStartParams": {"num-cpus": "0"},
            "template": _pod(job, bundle, kubernetes, {"cpu": str(_HEAD_CPUS), "memory": f"{_HEAD_GIB}Gi"}),
        },
        "workerGroupSpecs": [
            {
                "groupName": "workers",
                **dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), nodes.count),
                "rayStartParams": {},
                "template": _pod(job, bundle, kubernetes, worker),
            }
        ],
    }
    namespace = {"namespace": kubernetes.namespace} if kubernetes.namespace else {}
    manifest = {
        "apiVersion": "ray.io/v1",
        "kind": "RayJob",
        "metadata": {"generateName": f"{job.name}-", **namespace},
        "spec": {
            # KubeRay passes this through two shells without quoting, so it must hold none of the user's text.
            "entrypoint": f"sh {COMMAND_FILE}",
            "runtimeEnvYAML": yaml.safe_dump({"working_dir": f"file://{_ARCHIVE}"}).strip(),
            "backoffLimit": retries,
            "preRunningDeadlineSeconds": max(_SECONDS_TO_START, round(job.resources.wait)),
            "submitterPodTemplate": _submitter(kubernetes),
            "shutdownAfterJobFinishes": True,
            "rayClusterSpec": cluster,
        },
    }
    # Copying through JSON repeats each shared part in full. YAML would otherwise refer to it by an anchor.
    return yaml.safe_dump(json.loads(json.dumps(manifest)), sort_keys=False, width=1000), bundle


def upload(job: Job, bundle: Bundle) -> None:
    try:
        Output(job.out).write(f"{bundle.place}.zip", bundle.content)
    except OSError as error:
        raise InputError(f"the job's files cannot be written to {job.out}: {error}") from error
