"""Imports run one way, as the table in docs/explanation/architecture.md says."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = {"gcs_ray": "gcs_ray", "analysis": "gcs_analysis", "jobs": "gcs_jobs"}


def inside(package, names):
    return [f"{package}.{name}" for name in names.split()]


BASE = inside("gcs_ray", "runtime randomness storage shipped usercode data options")
ANALYSIS = [*inside("gcs_analysis", "data theory stats formats plots report"), "gcs_analysis"]
NUMERICS = inside(
    "gcs_ray", "contracts operators models diagnostics training priors metrics solvers measurements signals"
)
SERVICES = ["gcs_jobs.presets", *inside("gcs_ray", "recovery sweep testing")]
# A module imports only from its own layer and from earlier ones.
LAYERS = [*BASE, *ANALYSIS, *NUMERICS, *SERVICES, "gcs_jobs", *inside("gcs_ray", "cli __main__"), "gcs_ray"]

# A package's stub has the names that it loads on first use.
FILES = {
    path: ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts]).removesuffix(".__init__")
    for folder, package in PACKAGES.items()
    for pattern in ("*.py", "*.pyi")
    for path in sorted((ROOT / folder).rglob(pattern))
}


def longest_prefix(name, prefixes):
    return max((prefix for prefix in prefixes if f"{name}.".startswith(f"{prefix}.")), key=len, default=None)


def imported_names(path):
    """Every import in a file, also those inside functions and those that only the type checker follows."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level or path.suffix == ".pyi", "imports are absolute"
            parts = [FILES[path] if node.level else None, node.module]
            yield from (".".join(filter(None, [*parts, alias.name])) for alias in node.names)


@pytest.fixture(scope="module")
def imports():
    """For each of our modules, the others that it imports."""
    found = {module: set() for module in FILES.values()}
    for path, module in FILES.items():
        found[module] |= {longest_prefix(name, found) for name in imported_names(path)} - {None, module}
    return found


def test_each_layer_imports_only_earlier_ones(imports):
    def rank(module):
        return LAYERS.index(longest_prefix(module, LAYERS))

    assert [(module, other) for module in imports for other in imports[module] if rank(other) > rank(module)] == []
    assert [module for module in imports if rank(module) == len(LAYERS) - 1] == ["gcs_ray"]


def test_no_modules_import_each_other_in_a_cycle(imports):
    assert set(graphlib.TopologicalSorter(imports).static_order()) == set(imports)


def test_numerics_know_nothing_of_ray_result_files_or_the_analysis():
    unknown = ["ray", "pyarrow", "gcs_ray.storage.output", "gcs_analysis"]
    files = [path for path, module in FILES.items() if longest_prefix(module, NUMERICS)]
    assert [(path, name) for path in files for name in imported_names(path) if longest_prefix(name, unknown)] == []


def test_rays_private_modules_are_used_in_one_file():
    texts = {module: path.read_text("utf-8") for path, module in FILES.items()}
    assert [module for module, text in texts.items() if "ray._private" in text or "unittest" in text] == [
        "gcs_ray.sweep.execute.ray_internals"
    ]


@pytest.mark.parametrize(
    "statement",
    ["import gcs_ray, gcs_ray.cli, gcs_ray.sweep.run", "from gcs_analysis import *", "from gcs_jobs import *"],
)
def test_neither_torch_nor_ray_is_loaded(statement):
    script = f"{statement}\nimport sys\nprint({{'torch', 'ray'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
