"""Processes, and a user's sweep whose pace the test controls."""

import contextlib
import json
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import tomli_w
import torch
from safetensors.torch import save_file

AWKWARD = "a b 'c' \"d\" $(touch pwned) `touch pwned` $HOME 100%j é\nnext"
DEADLINE = 300
LAUNCHER = Path(sys.executable).with_name("gcs-ray")
# The one port that Ray does not pick by itself.
AGENT_PORT = 52365

MODELS = """
import json, os, time
from pathlib import Path

import torch

from layers import body


def Generator():
    return body()


def descend(decoder, problem, z, control):
    # Notes who computes the batch, and holds it back while the test's limit is used up.
    import gcs_ray

    control = Path(control)
    call = {"pid": os.getpid(), "parent": os.getppid(), "package": gcs_ray.__file__}
    with open(control / "calls", "ab", buffering=0) as calls:
        calls.write(json.dumps(call).encode() + b"\\n")
        number = (control / "calls").read_bytes()[: calls.tell()].count(b"\\n")
    while number > (pace := json.loads((control / "pace").read_text()))["limit"]:
        time.sleep(0.05)
    time.sleep(pace["seconds"])
    z = z.clone().requires_grad_()
    for _ in range(5):
        (gradient,) = torch.autograd.grad(problem.loss(decoder(z)).sum(), z)
        z = z - 0.1 * gradient
    return z
"""
LAYERS = """
from torch import nn


def body():
    return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 16))
"""
SPEC = """
trials = {trials}
m = [4, 8]
batch_size = 2
pictures = 0

[[networks]]
name = {name}
kind = "module"
factory = "models.py:Generator"
weights = "weights.safetensors"
latent_shape = [3]

[[measurements]]
kind = "gaussian"

[[solvers]]
kind = "custom"
function = "models.py:descend"
args = {{ control = {control} }}

[[figures]]
name = "error"
kind = "curves"
"""


def wait_for(condition, what, alive=None, every=0.1):
    """Returns the condition's first true value. Gives up early if the command `alive` ends."""
    deadline = time.monotonic() + DEADLINE
    while True:
        ended = alive is not None and alive.process.poll() is not None
        if value := condition():
            return value
        assert not ended, f"the command ended before {what}:\n{alive.log}"
        assert time.monotonic() < deadline, f"timed out waiting for {what}\n{alive.log if alive else ''}"
        time.sleep(every)


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Command:
    """A process that a test started. Its standard error and output go to files."""

    def __init__(self, words, env, cwd, log):
        self._out, self._errors = Path(f"{log}.out"), Path(f"{log}.err")
        with self._out.open("wb") as out, self._errors.open("wb") as errors:
            self.process = subprocess.Popen(
                [str(word) for word in words],
                env=env,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=errors,
                start_new_session=True,
            )

    @property
    def out(self):
        return self._out.read_text(errors="replace")

    @property
    def log(self):
        return self.out + self._errors.read_text(errors="replace")

    def ends_with(self, status):
        try:
            self.process.wait(DEADLINE)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"the command did not end:\n{self.log}") from None
        assert self.process.returncode == status, self.log
        return self

    def family(self):
        if self.process.poll() is not None:
            return []
        process = psutil.Process(self.process.pid)
        return [process, *process.children(recursive=True)]

    def kill(self):
        """With all that it started, as when its machine is lost."""
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


class Shell:
    """Starts commands in one environment and folder, and kills those that are left at the end."""

    def __init__(self, env, folder):
        self.env, self.folder, self._commands = env, folder, []

    def start(self, *words, cwd=None, **env):
        env = {name: str(value) for name, value in (self.env | env).items() if value is not None}
        self._commands.append(Command(words, env, cwd or self.folder, self.folder / f"log{len(self._commands)}"))
        return self._commands[-1]

    def run(self, *words, **env):
        return self.start(*words, **env).ends_with(0).out

    def gcs_ray(self, *words, **env):
        return self.start(LAUNCHER, *words, **env)

    def close(self):
        for command in reversed(self._commands):
            command.kill()


class Sweep:
    """A user's folder, with a model that is installed nowhere. Each batch of two trials makes one call."""

    def __init__(self, folder, control, trials=12):
        self.folder, self._control, self.trials = folder / AWKWARD, control, 2 * trials
        self.spec = self.folder / f"{AWKWARD}.toml"
        self.folder.mkdir()
        self.spec.write_text(SPEC.format(trials=trials, name=json.dumps(AWKWARD), control=json.dumps(str(control))))
        (self.folder / "models.py").write_text(MODELS)
        (self.folder / "layers.py").write_text(LAYERS)
        (self.folder / ".gitignore").write_text("*.safetensors\n")
        shapes = {"0.weight": (8, 3), "0.bias": (8,), "2.weight": (16, 8), "2.bias": (16,)}
        generator = torch.Generator().manual_seed(0)
        weights = {name: torch.randn(shape, generator=generator) / 3 for name, shape in shapes.items()}
        save_file(weights, self.folder / "weights.safetensors")
        (control / "calls").write_text("")
        self.allow()

    def allow(self, limit=10**9, seconds=0):
        """Calls beyond the `limit` wait. Each takes `seconds`."""
        (self._control / "next").write_text(json.dumps({"limit": limit, "seconds": seconds}))
        (self._control / "next").replace(self._control / "pace")

    @property
    def calls(self):
        return [json.loads(line) for line in (self._control / "calls").read_text().split("\n")[:-1]]


class NeedySweep:
    """A sweep whose metric needs a package and a variable, and whose data set has an absolute path."""

    METRIC = """
import os
import lab_extra, torch

def sum_of_needs(x, x_hat):
    return torch.full((len(x),), float(lab_extra.VALUE + len(os.environ["LAB_SECRET"]) + 0))
"""
    SECRET = "hunter2 $(touch pwned)"

    def __init__(self, folder):
        self.spec, self.data, wheel = folder / "needy.toml", folder / "disk/set.npy", "lab_extra-1-py3-none-any.whl"
        self.options = "--pip", folder / wheel, "--env", f"LAB_SECRET={self.SECRET}"
        with zipfile.ZipFile(folder / wheel, "w") as archive:
            archive.writestr("lab_extra.py", "VALUE = 1000")
            archive.writestr("lab_extra-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: lab-extra\nVersion: 1\n")
            archive.writestr("lab_extra-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            archive.writestr("lab_extra-1.dist-info/RECORD", "")
        self.data.parent.mkdir()
        np.save(self.data, np.random.default_rng(0).random((3, 16)))
        (folder / "metric.py").write_text(self.METRIC)
        spec = {"m": 8, "trials": 3, "metrics": ["metric.py:sum_of_needs"], "figures": [{"y": "rre"}]}
        spec |= {
            "signals": [{"kind": "dataset", "data": str(self.data), "shape": [16]}],
            "solvers": [{"kind": "adjoint"}],
        }
        self.spec.write_text(tomli_w.dumps(spec | {"measurements": [{"kind": "gaussian"}]}))

    def assert_computed(self, out, offset=0):
        assert rows(out)["sum_of_needs"].tolist() == [1000 + len(self.SECRET) + offset] * 3
        files = [path for path in out.rglob("*") if path.is_file() and not path.is_symlink()]
        assert not [path for path in files if path.name == self.data.name or b"hunter2" in path.read_bytes()]


def stored(out):
    """How many trials a sweep that may be running has stored."""
    try:
        files = list(Path(out, "results").glob("part-*.parquet"))
        return len({id_ for file in files for id_ in pd.read_parquet(file, columns=["trial_id"])["trial_id"]})
    except FileNotFoundError:
        return stored(out)


def rows(out):
    """Straight from the files, so that a trial stored twice shows."""
    frame = pd.read_parquet(Path(out, "results")).drop(columns=["seconds", "run"])
    return frame.sort_values("trial_id", ignore_index=True)


def assert_same_rows(out, reference):
    pd.testing.assert_frame_equal(rows(out), reference, check_exact=True)
