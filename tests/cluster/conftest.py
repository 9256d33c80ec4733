import contextlib
import os
import secrets
import shutil
import sys
import tempfile
from pathlib import Path

import matplotlib
import pytest

from .harness import NeedySweep, Shell, Sweep, rows, wait_for
from .servers import Proxy, RayCluster, start_s3, start_slurm


@pytest.fixture(scope="session")
def env(tmp_path_factory):
    """Nothing of the user's own clusters or accounts, and nothing that calls out."""
    home = tmp_path_factory.mktemp("home")
    # Without this file, Ray's head asks cloud metadata addresses where it is.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    foreign = "RAY_", "AWS_", "SLURM_", "SBATCH_", "XDG_"
    kept = {k: v for k, v in os.environ.items() if not k.startswith(foreign) and not k.lower().endswith("_proxy")}
    return kept | {
        "HOME": str(home),
        "PATH": f"{os.environ['PATH']}:/usr/sbin",
        "MPLCONFIGDIR": matplotlib.get_cachedir(),
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": secrets.token_hex(8),
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
        "AWS_DEFAULT_REGION": "us-east-1",
    }


@pytest.fixture
def shell(env, tmp_path):
    with contextlib.closing(Shell(env, tmp_path)) as shell:
        yield shell
    assert not list(tmp_path.rglob("pwned"))


@pytest.fixture
def proxy():
    """The variables that name a proxy, which must get no request."""
    with contextlib.closing(Proxy()) as proxy:
        yield proxy.env
    assert proxy.requests == []


@pytest.fixture(scope="session")
def control(tmp_path_factory):
    return tmp_path_factory.mktemp("control")


@pytest.fixture
def sweep(tmp_path, control):
    return Sweep(tmp_path, control)


@pytest.fixture
def needy(tmp_path):
    return NeedySweep(tmp_path)


@pytest.fixture(scope="session")
def reference(env, control, tmp_path_factory):
    """The rows of `sweep`, from an uninterrupted run without Ray."""
    folder = tmp_path_factory.mktemp("reference")
    sweep = Sweep(folder, control)
    with contextlib.closing(Shell(env, folder)) as shell:
        shell.gcs_ray("run", sweep.spec, "--local", "--out", "out").ends_with(0)
    frame = rows(folder / "out")
    assert frame["rre"].nunique() == sweep.trials
    return frame


@contextlib.contextmanager
def _server(env, tmp_path_factory, *programs):
    """A shell, and a folder whose path is short enough for sockets."""
    for program in programs:
        if not shutil.which(program, path=env["PATH"]):
            pytest.skip(f"{program} is not installed")
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short,
        contextlib.closing(Shell(env, tmp_path_factory.mktemp("server"))) as shell,
    ):
        yield shell, Path(short)


@pytest.fixture(scope="module")
def ray_cluster(env, tmp_path_factory):
    with _server(env, tmp_path_factory) as (shell, short):
        yield RayCluster(shell, short)


@pytest.fixture(scope="module")
def slurm(env, tmp_path_factory):
    with _server(env, tmp_path_factory, "munged", "slurmctld", "slurmd", "sbatch") as (shell, short):
        if os.geteuid():
            pytest.skip("slurmd has to run as root")
        yield start_slurm(shell, short)


@pytest.fixture
def login(slurm, shell):
    """A shell on Slurm's login node."""
    shell.env = shell.env | slurm
    yield shell
    shell.run("scancel", "--me")
    wait_for(lambda: not shell.run("squeue", "--noheader"), "the queue to empty")


@pytest.fixture(scope="module")
def s3(env, tmp_path_factory):
    """The endpoint of a server that has the bucket `sweeps`."""
    with _server(env, tmp_path_factory, "weed") as (shell, _):
        endpoint = f"http://{start_s3(shell)}"
        filesystem = f"pyarrow.fs.S3FileSystem(endpoint_override={endpoint!r}, allow_bucket_creation=True)"
        shell.run(sys.executable, "-c", f"import pyarrow.fs; {filesystem}.create_dir('sweeps')")
        yield endpoint
