"""Compiled kernels are found by their content, and compiled by one process for all."""

import os
import subprocess
import sys

import pytest

KERNEL = """
import time
from pathlib import Path
import numba, rule
from numba.core import event
from gcs_ray.runtime.jit import cached_njit

inner = numba.njit(rule.value)

@cached_njit([Path(__file__), Path(rule.__file__)])
def outer():
    return inner()

def report(together=1):
    Path(f"ready-{time.monotonic_ns()}").touch()
    while len(list(Path().glob("ready-*"))) < together:
        time.sleep(0.01)
    print(outer(), "compiled" if outer.stats.cache_misses else "loaded")
"""


@pytest.fixture
def start(tmp_path):
    def start(copy, value, together=1, cache=tmp_path / "cache"):
        if not (folder := tmp_path / copy).exists():
            folder.mkdir()
            (folder / "kernel.py").write_text(KERNEL)
        if together == 1 or not (folder / "rule.py").exists():
            (folder / "rule.py").write_text(f"def value():\n    return {value}\n")
        variables = os.environ | {"XDG_CACHE_HOME": str(cache), "NUMBA_CACHE_DIR": ""}
        line = [sys.executable, "-B", "-c", f"import kernel; kernel.report({together})"]
        return subprocess.Popen(line, cwd=folder, env=variables, stdout=subprocess.PIPE, text=True)

    return start


def said(process):
    return process.communicate()[0].strip()


def test_a_kernel_is_compiled_once_for_all_processes_and_copies_and_again_after_an_edit(start):
    workers = [start("installed", 1, together=2) for _ in range(2)]
    assert sorted(map(said, workers)) == ["1 compiled", "1 loaded"]
    assert said(start("job", 1)) == "1 loaded"
    assert said(start("installed", 1, cache="/dev/null/nowhere")) == "1 loaded"
    assert said(start("installed", 2)) == "2 compiled"


@pytest.mark.slow
def test_a_file_that_was_cut_short_is_compiled_again(start, tmp_path):
    assert said(start("installed", 1)) == "1 compiled"
    for path in tmp_path.rglob("*.nbc"):
        path.write_bytes(path.read_bytes()[:200])
    assert [said(start("installed", 1)) for _ in range(2)] == ["1 compiled", "1 loaded"]
