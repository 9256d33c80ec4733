"""One zip archive with all that a job runs: this package, any plugins, the spec, and every file that it names.

When Ray uploads a folder, it leaves out whatever a .gitignore matches, such as weights. An archive is uploaded whole.
Equal content gives equal bytes, so a job that is submitted again reuses its upload.
"""

import hashlib
import io
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata, resources
from pathlib import Path

from gcs_jobs.job import Job
from gcs_ray.core.output import JOBS
from gcs_ray.sweep.spec.packages import entry_points_text, plugin_packages
from gcs_ray.sweep.spec.snapshot import snapshot

_PACKAGES = "gcs_ray", "gcs_analysis", "gcs_jobs"
# A script with the job's command. KubeRay runs this, since its shells would mangle the command's own words.
COMMAND_FILE = "run.sh"


@dataclass(frozen=True)
class Bundle:
    content: bytes
    unpacked_bytes: int

    @property
    def place(self) -> str:
        """Where it belongs in an output. The name follows the content, so a running job's files never change."""
        return f"{JOBS}/{hashlib.sha256(self.content).hexdigest()[:16]}"


def _files(folder: Path, prefix: str) -> Iterator[tuple[str, bytes]]:
    """Each file under a folder, as its name in the archive and its content."""
    for path in sorted(folder.rglob("*")):
        place = path.relative_to(folder)
        if path.is_file() and "__pycache__" not in place.parts:
            yield prefix + place.as_posix(), path.read_bytes()


def make_bundle(job: Job) -> Bundle:
    version = metadata.version("gcs-ray")
    files = {
        COMMAND_FILE: f"exec {job.command}\n".encode(errors="surrogateescape"),
        # With this, the run's record shows the version of the gcs-ray in the bundle.
        f"gcs_ray-{version}.dist-info/METADATA": f"Name: gcs-ray\nVersion: {version}\n".encode(),
    }
    for package in _PACKAGES:
        files.update(_files(Path(str(resources.files(package))), f"{package}/"))
    for path in plugin_packages(job.plan.spec):
        files.update(_files(path, f"{path.name}/") if path.is_dir() else {path.name: path.read_bytes()})
    # The plugins are not installed on the cluster, so this made-up distribution declares their entry points.
    files["gcs_ray_job_kinds-0.dist-info/METADATA"] = b"Name: gcs-ray-job-kinds\nVersion: 0\n"
    files["gcs_ray_job_kinds-0.dist-info/entry_points.txt"] = entry_points_text(job.plan.spec).encode()
    with tempfile.TemporaryDirectory() as folder:
        snapshot(job.plan.spec, Path(folder))
        files.update(_files(Path(folder), ""))
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)
    return Bundle(buffer.getvalue(), sum(map(len, files.values())))
