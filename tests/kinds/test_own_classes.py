"""A kind needs no package, and its code is part of its identity wherever it comes from."""

import pickle
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gcs_analysis
import gcs_ray
from gcs_ray.sweep.spec.plan import make_plan
from gcs_ray.sweep.spec.reading import parse_spec
from gcs_ray.testing import check_kind

SOURCE = Path(__file__).parents[1] / "plugin/lab_kinds/__init__.py"
CLASSES = {"networks": "Waves", "measurements": "Modulated", "signals": "Bounded", "solvers": "LeastSquares"}


def in_a_file(name):
    return f"kinds.py:{name}"


def live(name):
    return runpy.run_path("kinds.py", run_name="__main__")[name]


def spec_of(find):
    tables = {section: [{"kind": find(name)}] for section, name in CLASSES.items()}
    tables["networks"][0]["k"] = [2, 3]
    return {"trials": 2, "m": [1, 8], "metrics": [find("LargestError")], **tables}


def edit(old, new, file="kinds.py"):
    assert old in Path(file).read_text()
    Path(file).write_text(Path(file).read_text().replace(old, new))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SOURCE, "kinds.py")


@pytest.mark.parametrize("find", [in_a_file, live])
def test_every_sort_of_kind_runs_resumes_and_notices_an_edit_of_its_own_class_alone(find):
    def run(**options):
        return gcs_ray.run(spec_of(find), "out", local=True, **options).computed

    assert run() == 8
    rows = gcs_analysis.load("out")
    assert set(rows.solver) == {"LeastSquares"} and ((rows.LargestError < 1e-9) == (rows.m == 8)).all()
    edit("class Bounded", "def spare():\n    return 1\n\n\nclass Bounded")
    assert run() == 0
    edit("2 * keys.uniform", "3 * keys.uniform")
    with pytest.raises(gcs_ray.InputError, match="another signal called 'Bounded': the code of its kind"):
        run()
    assert run(update=True) == 8


def test_a_class_and_its_file_resume_each_other():
    runs = [gcs_ray.run(spec_of(find), "out", local=True).computed for find in (live, in_a_file, live, in_a_file)]
    assert runs == [8, 0, 0, 0]


def test_they_reach_a_worker_that_does_not_have_the_file():
    curves = [make_plan(parse_spec(spec_of(find), Path.cwd())).curves[0] for find in (in_a_file, live)]
    Path("kinds.py").unlink()
    script = (
        "import pickle, sys; print([(c.network.describe().k, c.solver.key) for c in pickle.load(sys.stdin.buffer)])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(curves))
    assert printed.decode().strip() == str([(2, curve.solver.key) for curve in curves])


@pytest.mark.parametrize("find", [in_a_file, live])
def test_check_kind_takes_them_and_a_class_of_another_sort_is_refused(find):
    check_kind("signal", {"kind": find("Bounded")})
    with pytest.raises(gcs_ray.InputError, match=r"must be a subclass of gcs_ray\.Solver"):
        check_kind("solver", {"kind": find("Bounded")})


def test_a_plugins_edit_is_noticed_unless_its_revision_announces_it(monkeypatch, request):
    Path("edited-1.dist-info").mkdir()
    Path("edited-1.dist-info/METADATA").write_text("Name: edited\nVersion: 1\n")
    Path("edited-1.dist-info/entry_points.txt").write_text("[gcs_ray.kinds]\nedited = kinds:Bounded\n")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    request.addfinalizer(lambda: sys.modules.pop("kinds"))

    def run(trials=2, restart=True):
        if restart:
            sys.modules.pop("kinds", None)
        spec = spec_of(in_a_file) | {"trials": trials, "signals": [{"kind": "edited"}]}
        return gcs_ray.run(spec, "out", local=True).computed

    assert run() == 8
    edit("2 * keys.uniform", "3 * keys.uniform")
    with pytest.raises(gcs_ray.InputError, match="restart Python"):
        run(restart=False)
    with pytest.raises(gcs_ray.InputError, match="the code of its kind"):
        run()
    edit("    def draw(self", "    revision = 2\n\n    def draw(self")
    assert [run(), run(trials=3), run(trials=3)] == [0, 12, 0]
    edit("3 * keys.uniform", "4 * keys.uniform")
    with pytest.raises(gcs_ray.InputError, match="the code of its kind"):
        run(trials=3)
