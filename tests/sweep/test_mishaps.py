"""Damaged files, failing disks and closed pipes."""

import errno
import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from gcs_ray.storage.output import Output
from gcs_ray.sweep.execute.scratch import private_scratch
from gcs_ray.sweep.store.results import Store


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-9])])
@pytest.mark.parametrize("name", ["plan.parquet", "sweep.json", "runs/*.json", "figures/*.png", "figures/*.csv"])
def test_run_mends_what_lies_beside_the_results(sweep, name, damage):
    sweep.write().run()
    (path,) = sweep.out.glob(name)
    if name.endswith("csv"):
        path.write_text("a,b\n1,2222222222222\n")
    damage(path)
    assert "Computed 0;" in sweep.run()
    assert "Nothing to compute" in sweep.run() and list(sweep.out.glob(name))
    assert "finished" in sweep.command("status", sweep.out).output


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS, errno.EACCES])
@pytest.mark.parametrize(("command", "failing"), [("plot", "write"), ("report", "write"), ("status", "_fetch")])
def test_a_failing_disk_gets_a_message(sweep, command, failing, number, monkeypatch):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    sweep.write().run()
    monkeypatch.undo()  # `plot` draws real figures.
    monkeypatch.setattr(Output, failing, fail)
    result = sweep.command(command, sweep.out)
    assert result.exit_code == 1 and os.strerror(number) in result.output


def test_mending_a_killed_merge_reads_each_file_a_few_times_at_most(sweep, tmp_path, monkeypatch):
    sweep.write(trials=200, m=6).run()
    rows, store = pq.read_table(sweep.out / "results"), Store(output := Output(tmp_path / "killed"))
    for part in [*(rows.slice(row, 1) for row in range(200)), rows]:
        store.append(part)
    read, read_table = [], output.read_table
    monkeypatch.setattr(output, "read_table", lambda name, *rest: read.append(name) or read_table(name, *rest))
    Store(output).refresh()
    assert len(output.result_files()) == 1 and sum(name.startswith("results/") for name in read) == 201


@pytest.mark.parametrize(
    ("source", "status"),
    [("def f(decoder, problem, z):\n    raise SystemExit(0)", 1), ("raise SystemExit(0)", 2)],
    ids=["in a trial", "on import"],
)
def test_an_exit_in_a_users_code_is_no_success(sweep, source, status):
    (sweep.folder / "mine.py").write_text(source)
    assert "SystemExit" in sweep.write(solvers=[{"kind": "custom", "function": "mine.py:f"}]).run(status=status)


def test_a_sweep_finishes_with_nobody_listening_and_nowhere_to_cache(sweep):
    (sweep.folder / "mine.py").write_text("def f(decoder, problem, z):\n    return z")
    sweep.write(
        solvers=[{"kind": "custom", "function": "mine.py:f"}],
        networks=[{"kind": "module", "factory": "torch.nn:Tanh", "latent_shape": [4]}],
    )
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "MPLCONFIGDIR"], "/dev/null/folder")
    reading, writing = os.pipe()
    os.close(reading)
    line = [Path(sys.executable).with_name("gcs-ray"), "run", sweep.spec, "--out", sweep.out, "--local"]
    assert subprocess.run(line, stdout=writing, stderr=writing, env=os.environ | nowhere).returncode == 0
    os.close(writing)
    assert len(sweep.rows()) == 6


@pytest.fixture
def own_temporary_folder(monkeypatch):
    """Another test's Ray would clear what is left in the shared one. The path must be short enough for sockets."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield


def test_rays_folder_is_private_and_one_that_a_kill_left_is_cleared(own_temporary_folder):
    script = "import os; from gcs_ray.sweep.execute.scratch import *\nwith private_scratch() as path:\n"
    script += " print(path, flush=True); os.kill(os.getpid(), 9)"
    with private_scratch() as in_use:
        left = Path(subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.strip())
        assert stat.S_IMODE(left.parent.stat().st_mode) == 0o700
        with private_scratch():
            assert not left.parent.exists() and Path(in_use).exists()
