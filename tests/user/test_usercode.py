import pickle
import shutil
import subprocess
import sys

import pytest

from gcs_ray.runtime.errors import InputError
from gcs_ray.usercode.bundle import bundle

# Each layout has a function that returns 7 only if every file was found.
LAYOUTS = {
    "alone": ("models.py:f", {"models.py": "import math\ndef f(): return math.isqrt(49)"}),
    "sibling": (
        "src/models.py:f",
        {"src/models.py": "from blocks import f", "src/blocks.py": "f = lambda: 7"},
    ),
    "import in a function": (
        "m.py:f",
        {"m.py": "def f():\n import late\n return late.N", "late.py": "N = 7"},
    ),
    "circular": ("m.py:f", {"m.py": "import b\nN = 7\nf = b.f", "b.py": "import m\nf = lambda: m.N"}),
    "package": (
        "m.py:f",
        {
            "m.py": "import lib.deep.leaf\nfrom lib import other\nf = lambda: lib.deep.leaf.N + other.N",
            "lib/__init__.py": "BASE = 3",
            "lib/other.py": "N = 4",
            "lib/deep/leaf.py": "from .. import BASE as N",
        },
    ),
    "dotted": (
        "lib.gen:Maker.f",
        {
            "lib/__init__.py": "from .gen import Maker",
            "lib/gen.py": "import types\nfrom .types import N\nclass Maker:\n"
            " f = staticmethod(lambda: types.SimpleNamespace(n=N).n)",
            "lib/types.py": "N = 7",
        },
    ),
    "package itself": ("lib:f", {"lib/__init__.py": "from .gen import f", "lib/gen.py": "f = lambda: 7"}),
    "relative, no __init__": ("a/m.py:f", {"a/m.py": "from .b import f", "a/b.py": "f = lambda: 7"}),
    "relative, upwards": ("a/b/m.py:f", {"a/b/m.py": "from ..util import f", "a/util.py": "f = lambda: 7"}),
    "from the spec's folder": (
        "nets/m.py:f",
        {
            "nets/m.py": "from nets.a import A\nimport top, near\nf = lambda: A + top.B + near.C",
            "nets/a.py": "A = 1",
            "top.py": "B = 2",
            "nets/near.py": "C = 4",
        },
    ),
    "folder named as a library": (
        "m.py:f",
        {"m.py": "import numpy\nf = lambda: numpy.int8(7)", "numpy/a": ""},
    ),
    "standard name": ("operator.py:f", {"operator.py": "import operator\nf = lambda: operator.add(3, 4)"}),
    "sibling with a standard name": ("m.py:f", {"m.py": "from code import f", "code.py": "f = lambda: 7"}),
    "odd file name": ("mes modèles/gen v1.2.py:f", {"mes modèles/gen v1.2.py": "f = lambda: 7"}),
    "optional import": (
        "m.py:f",
        {"m.py": "try:\n import absent_library\nexcept ImportError:\n f = lambda: 7"},
    ),
    "script": (
        "m.py:f",
        {
            "m.py": "import argparse\np = argparse.ArgumentParser()\np.add_argument('-k', default=7)\n"
            "k = p.parse_args().k\nf = lambda: k\n"
            "if __name__ == '__main__':\n import broken\n raise SystemExit",
            "broken.py": "(",
        },
    ),
    "dataclass": (
        "m.py:f",
        {
            "m.py": "from __future__ import annotations\nimport dataclasses\n"
            "@dataclasses.dataclass\nclass C:\n n: int = 7\nf = lambda: C().n"
        },
    ),
}


def lay_out(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


@pytest.mark.parametrize("layout", LAYOUTS)
def test_code_runs_without_its_files_and_can_be_written_again(layout, tmp_path):
    reference, files = LAYOUTS[layout]
    code = bundle(reference, lay_out(tmp_path / "here", files))
    assert bundle(reference, lay_out(tmp_path / "else where", files)).digest == code.digest
    shutil.rmtree(tmp_path / "here")
    assert code.load()() == 7
    written = code.write(tmp_path / "job" / "code")
    assert bundle(written, tmp_path / "job" / "code").digest == code.digest
    assert bundle(f"code/{written}", tmp_path / "job").digest == code.digest


def test_pickled_code_runs_in_a_fresh_process_without_torch(tmp_path):
    codes = [bundle(ref, lay_out(tmp_path / "src" / name, files)) for name, (ref, files) in LAYOUTS.items()]
    shutil.rmtree(tmp_path / "src")
    script = "import pickle, sys; codes = pickle.load(sys.stdin.buffer)\n"
    script += "print({int(code.load()()) for code in codes}, 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(codes), capture_output=True, cwd=tmp_path)
    assert done.stdout.decode().strip() == "{7} False", done.stderr


def test_namesakes_stay_apart(tmp_path):
    path_before = list(sys.path)
    loaded = [
        bundle(
            "models.py:f",
            lay_out(tmp_path / str(n), {"models.py": "from json import f", "json.py": f"f = lambda: {n}"}),
        ).load()
        for n in (1, 2)
    ]
    assert [f() for f in loaded] == [1, 2]
    assert "models" not in sys.modules and hasattr(sys.modules["json"], "dumps") and sys.path == path_before


def test_digest_follows_what_is_imported_and_nothing_else(tmp_path):
    def digest(**changes):
        files = {"m": "import b\nf = lambda: 'é' * b.N\n", "b": "N = 1\n", "unused": ""} | changes
        return bundle("m.py:f", lay_out(tmp_path, {f"{name}.py": text for name, text in files.items()})).digest

    assert digest() == digest(m="\ufeffimport b\r\nf = lambda: 'é' * b.N\r\n") == digest(unused="x = 1")
    assert digest() != digest(b="N = 2\n")


PROJECT = {
    "m.py": """
import math, lib.deep
from os import sep
from tools import solve, register
from starred import *
import settings
LIMIT, UNUSED = 1, 2

class Base:
    SIZE = LIMIT

@register
def registered(): return 3

def f(other):
    from late import N
    return Base(), math.sin(other), solve(settings), lib.deep.used(), STARRED, N

def plain(function): return function

@plain
def other(): return 4
f.step = 5
if __name__ == "__main__":
    print(f(6))
""",
    "tools.py": "def solve(s): return s.A + 7\ndef register(f): return f\ndef spare(): return 8",
    "settings.py": "A = 9",
    "starred.py": "STARRED = 10\nSPARE = 11",
    "late.py": "N = 12\nM = 13",
    "lib/__init__.py": "import sys\nsys.setswitchinterval(0.005)",
    "lib/deep.py": "def used(): return 14\ndef unused(): return 15",
}


@pytest.mark.parametrize(
    ("old", "new", "is_change"),
    [
        *((f" {number}", " 99", True) for number in (3, 5, 7, 9, 10, 12, 14)),
        *((f" {number}", " 99", False) for number in (4, 8, 11, 13, 15)),
        ("0.005", "0.006", True),
        ("= 1, 2", "= 0, 2", True),
        ("import math", "import cmath as math", True),
        ("import math", "import json, math", False),
        ("import sep", "import name", False),
        ("f(6)", "f(0)", False),
    ],
)
def test_digest_follows_what_a_function_can_reach(tmp_path, old, new, is_change):
    edited = {name: text.replace(old, new) for name, text in PROJECT.items()}
    before, after = (bundle("m.py:f", lay_out(tmp_path, files)).digest for files in (PROJECT, edited))
    assert edited != PROJECT and (before != after) == is_change


def test_code_finds_the_data_beside_its_file_and_reads_it_afresh(tmp_path):
    source = "from pathlib import Path\nN = int(Path(__file__).with_name('n.txt').read_text())\nf = lambda: N"
    code = bundle("m.py:f", lay_out(tmp_path / "here", {"m.py": source, "n.txt": "7"}))
    assert code.load()() == 7
    (tmp_path / "here/n.txt").write_text("8")
    assert bundle(code.write(tmp_path / "job"), tmp_path / "job").load()() == 8


def test_declared_encoding_survives_writing(tmp_path):
    code = bundle("m.py:f", lay_out(tmp_path, {"m.py": "# coding: latin-1\nf = 'é'.upper".encode("latin-1")}))
    assert bundle(code.write(tmp_path / "job"), tmp_path / "job").load()() == "É"


def test_a_package_on_the_python_path_travels_but_a_library_does_not(tmp_path, monkeypatch):
    lay_out(tmp_path / "lab", {"labcode/__init__.py": "", "labcode/nets.py": "import numpy, gcs_ray\nf = int"})
    monkeypatch.syspath_prepend(tmp_path / "lab")
    assert [name for name, _ in bundle("labcode.nets:f", tmp_path).sources] == [
        "labcode/__init__.py",
        "labcode/nets.py",
    ]
    library = bundle("numpy.linalg:norm", tmp_path)
    assert not library.sources and library.load()([3, 4]) == 5
    assert bundle(library.write(tmp_path), tmp_path) == library


@pytest.mark.parametrize(
    ("reference", "source", "message"),
    [
        ("model.py:f", "", "model.py does not exist. Did you mean 'models.py'"),
        ("models.py", "", "must look like"),
        ("__main__:f", "", "name its file"),
        ("nowhere.nets:f", "", "no module 'nowhere.nets'"),
        ("models.py:Generatr", "class Generator: pass", "no 'Generatr'. Did you mean 'Generator'"),
        ("models.py:f", "f = 3", "must be a class or function"),
        ("models.py:f", "x = 1\ndef f(:", "models.py, line 2 has a syntax error"),
        ("models.py:f", "\nimport absent_library", "models.py, line 2: ModuleNotFoundError.*absent_library"),
        ("models.py:f", "1 / 0", "line 1: ZeroDivisionError"),
        ("models.py:f", "raise SystemExit(1)", "SystemExit.*__main__"),
        ("models.py:f", "from . import absent", "ImportError.*absent"),
        ("models.py:f", "f = 1".encode("utf-16"), "models.py"),
    ],
)
def test_faults_are_named(reference, source, message, tmp_path):
    with pytest.raises(InputError, match=message):
        bundle(reference, lay_out(tmp_path, {"models.py": source})).load()
