"""What every kind of submission starts from: a checked spec, an output, and the command that runs the sweep."""

import math
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from urllib.parse import parse_qs

from gcs_ray.core.devices import workers_on_each_gpu
from gcs_ray.core.errors import InputError
from gcs_ray.core.parse import parse
from gcs_ray.sweep.execute.resources import Resources
from gcs_ray.sweep.run import load_spec
from gcs_ray.sweep.spec.plan import Plan, make_plan
from gcs_ray.sweep.store.source import output_for

# KubeRay adds suffixes to a name, and allows 47 characters in all.
_LONGEST_NAME = 36
# The default for a node's memory is a sum of these. A worker on a GPU also holds CUDA's libraries and a compiler.
_GIB_FOR_RAY, _GIB_FOR_A_CPU, _GIB_MORE_ON_A_GPU = 2, 2, 6


@dataclass(frozen=True)
class Nodes:
    """What to ask a scheduler for: `count` nodes, each with these CPUs, GPUs and GiB of memory."""

    count: int
    cpus: int | None
    gpus: int
    memory: int | None


@dataclass(frozen=True)
class Job:
    """A sweep to submit. `python` is the interpreter's name or path on the cluster."""

    plan: Plan
    out: str
    resources: Resources
    python: str
    update: bool = False

    @property
    def stem(self) -> str:
        """The name of the spec's file, without its suffix."""
        assert self.plan.spec.file
        return self.plan.spec.file.stem

    @property
    def name(self) -> str:
        """A name for the job, made only of characters that all three schedulers accept."""
        words = re.findall("[a-z0-9]+", f"gcs {self.stem.lower()}")
        return "-".join(words)[:_LONGEST_NAME].rstrip("-")

    @property
    def command(self) -> str:
        """The shell command that runs the sweep, from the folder of the unpacked bundle."""
        options = {"out": self.out} | self.resources.model_dump(exclude_defaults=True)
        words = [word for option, value in options.items() for word in (f"--{option}", str(value))]
        return shlex.join([self.python, "-m", "gcs_ray", "run", "spec.toml", *words, *["--update"] * self.update])

    def placed_on(self, nodes: Nodes) -> tuple["Job", int]:
        """The job with its share of a GPU settled, and the CPUs of each node: as given, or one for each worker."""
        share = self.resources.gpus
        if share and not nodes.gpus:
            raise InputError(f"--gpus {share:g} is each worker's share of a GPU; add --gpus-per-node")
        if share is None:
            # The share is always stated. Otherwise a job without GPUs would use any that its node shows, and a job
            # whose GPUs do not work would silently run on CPUs.
            share = float(bool(nodes.gpus))
        on_gpus = nodes.gpus * workers_on_each_gpu(share or 1)
        cpus = nodes.cpus or math.ceil((self.resources.workers or 0) / nodes.count) or on_gpus or 1
        return replace(self, resources=self.resources.model_copy(update={"gpus": share})), cpus

    def memory_for(self, nodes: Nodes, cpus: int) -> int:
        """The GiB for each node: as given, or else what its workers need. Call this on the result of `placed_on`."""
        share = self.resources.gpus
        on_gpus = min(cpus, nodes.gpus * workers_on_each_gpu(share)) if share else 0
        return nodes.memory or _GIB_FOR_RAY + _GIB_FOR_A_CPU * cpus + _GIB_MORE_ON_A_GPU * on_gpus


def is_uri(out: str) -> bool:
    return "://" in out


def _check_uri(out: str) -> None:
    """Refuse a URI that is not S3's, or that holds a secret. The messages therefore never repeat it."""
    if not re.match("s3://[^/?]", out):
        raise InputError("--out must be a folder or a URI like s3://BUCKET/NAME")
    place, _, options = out.partition("?")
    if "@" in place or "@" in options or any(re.search("key|secret|token", name, re.I) for name in parse_qs(options)):
        raise InputError(
            "--out holds credentials, which would be stored with the job for others to read; "
            "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY where the job runs"
        )


def make_job(spec: str, out: str | None, resources: Mapping[str, object], python: str, update: bool = False) -> Job:
    """Check the spec as `gcs-ray run` would, so that a mistake is found before the job waits in a queue."""
    plan = make_plan(load_spec(spec))
    if out and is_uri(out):
        _check_uri(out)
    return Job(plan, out or output_for(plan.spec, None).location, parse(Resources, resources), python, update)
