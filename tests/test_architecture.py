"""Imports run one way, as the table in docs/explanation/architecture.md says."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = {"gcs_ray": "gcs_ray", "analysis": "gcs_analysis", "jobs": "gcs_jobs"}


def inside(*names):
    return tuple(f"gcs_ray.{name}" for name in names)


BASE = inside("core", "data", "shipped", "usercode")
NUMERICS = inside("priors", "operators", "measurements", "signals", "solvers", "metrics", "diagnostics", "training")
SERVICES = inside("sweep", "recovery", "testing")
TOP = ("gcs_analysis", "gcs_jobs", "gcs_ray.cli")

# For each layer, what it may not import. The first entry that holds a module is its layer.
RULES = {
    inside("core.lazy"): (),  # It only names modules for the layers above.
    BASE: ("torch", "ray", *NUMERICS, *SERVICES, *TOP),
    NUMERICS: ("ray", "pyarrow", "gcs_ray.core.output", *SERVICES, *TOP),
    ("gcs_analysis",): ("torch", "ray", *NUMERICS, *SERVICES, "gcs_jobs", "gcs_ray.cli"),
    inside("sweep.execute.ray_pool", "sweep.execute.ray_internals"): TOP,
    inside("sweep.run"): ("ray", "gcs_ray.cli"),
    SERVICES: ("ray", *TOP),
    ("gcs_jobs",): ("torch", *NUMERICS, "gcs_analysis", "gcs_ray.cli"),
    inside("cli", "__init__", "__main__"): ("ray",),
}
MODULES = {
    ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts]): path
    for folder, package in PACKAGES.items()
    for path in sorted((ROOT / folder).rglob("*.py"))
}


def within(name, prefixes):
    return any(f"{name}.".startswith(f"{prefix}.") for prefix in prefixes)


def imports_of(node):
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "imports are absolute"
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports_of(child)


def test_imports_run_one_way():
    wrong = []
    for module, path in MODULES.items():
        forbidden = next(rule for layer, rule in RULES.items() if within(module, layer))
        imported = imports_of(ast.parse(path.read_text("utf-8")))
        wrong += [(module, name) for name in imported if within(name, forbidden)]
    assert not wrong


def test_rays_private_modules_are_used_in_one_file():
    texts = {module: path.read_text("utf-8") for module, path in MODULES.items()}
    assert [module for module, text in texts.items() if "ray._private" in text or "unittest" in text] == [
        "gcs_ray.sweep.execute.ray_internals"
    ]


@pytest.mark.parametrize("statement", ["import gcs_ray, gcs_ray.cli, gcs_ray.sweep.run", "from gcs_analysis import *"])
def test_neither_torch_nor_ray_is_loaded(statement):
    script = f"{statement}\nimport sys\nprint({{'torch', 'ray'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
