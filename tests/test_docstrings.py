"""Every public function and class is documented in full, and its examples run."""

import doctest
import inspect
import re
import shutil
import tomllib

import jedi
import matplotlib.pyplot as plt
import pytest

import gcs_analysis
import gcs_jobs
import gcs_ray
from gcs_jobs.presets import presets

MODULES = gcs_ray, gcs_ray.operators, gcs_ray.diagnostics, gcs_ray.testing, gcs_analysis, gcs_jobs
# An object that two modules export is checked once.
NAMES = {
    getattr(module, name): f"{module.__name__}.{name}"
    for module in MODULES
    for name in module.__all__
    if inspect.isclass(getattr(module, name)) or inspect.isfunction(inspect.unwrap(getattr(module, name)))
}
each_public_object = pytest.mark.parametrize("public", NAMES, ids=NAMES.values())


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    """The preset's output, with a tenth of its trials."""
    spec = tomllib.loads(presets()["digits"].read_text("utf-8")) | {"trials": 20}
    return gcs_ray.run(spec, out=tmp_path_factory.mktemp("digits"), local=True).out


def section(text, title):
    found = re.search(rf"^{title}:\n((?:(?:    .*)?\n)*)", f"{text}\n", re.MULTILINE)
    return found[1] if found else ""


@each_public_object
def test_the_examples_run(public, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    runner, report = doctest.DocTestRunner(optionflags=flags, verbose=False), []
    for test in doctest.DocTestFinder().find(public, NAMES[public], globs={"__name__": "__main__"}):
        if "runs/digits" in test.docstring:
            shutil.copytree(request.getfixturevalue("digits"), "runs/digits", dirs_exist_ok=True)
        runner.run(test, out=report.append)
    plt.close("all")
    assert not runner.failures, "".join(report)
    assert runner.tries, "it has no example"


@each_public_object
def test_arguments_and_results_are_described(public):
    text = inspect.cleandoc(public.__doc__ or "")
    assert section(text, "Examples")
    if inspect.isclass(public):
        methods = {name: value for name, value in vars(public).items() if inspect.isfunction(value)}
        assert [name for name in methods if name[0] != "_" and not inspect.getdoc(getattr(public, name))] == []
        return
    signature = inspect.signature(public)
    described = re.findall(r"^    \*{0,2}(\w+):", section(text, "Args"), re.MULTILINE)
    assert sorted(described) == sorted(signature.parameters)
    assert signature.return_annotation in (None, "None") or section(text, "Returns") or section(text, "Yields")


@pytest.mark.slow
@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_an_editor_completes_every_public_name_without_running_the_code(module, tmp_path):
    # As an installation lays them out. An editor cannot follow the import hook of an editable one.
    for package in (gcs_ray, gcs_analysis, gcs_jobs):
        (tmp_path / package.__name__).symlink_to(package.__path__[0])
    code = f"import {module.__name__.partition('.')[0]}\n{module.__name__}."
    script = jedi.Script(code, project=jedi.Project(tmp_path), environment=jedi.InterpreterEnvironment())
    offered = {found.name: {meaning.type for meaning in found.infer()} for found in script.complete()}
    for name in module.__all__:
        public = getattr(module, name)
        kind = "module" if inspect.ismodule(public) else "class" if inspect.isclass(public) else "function"
        assert offered.get(name) == {kind}, name
