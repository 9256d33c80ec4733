"""The manual is whole: its reference matches the code, and its links lead somewhere."""

import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import gcs_analysis
import gcs_ray

ROOT = Path(__file__).parents[1]


@pytest.mark.slow  # Its text may change with a new click or pyarrow, which is no fault of an installation.
def test_the_generated_reference_is_up_to_date():
    done = subprocess.run([sys.executable, ROOT / "docs/site/generate.py", "--check"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda p: str(p.relative_to(ROOT))
)
def test_links(page):
    for file, anchor in re.findall(r'(?:\]\(|src=")(?!http)([^)#"]*)#?([^)"]*)', page.read_text("utf-8")):
        target = page.parent / file if file else page
        # The Python reference has its headings only in the site, whose build checks those links.
        has_anchor = not anchor or target.name.startswith("python") or anchor in anchors(target)
        assert target.exists() and has_anchor, f"{file}#{anchor}"


def test_every_image_is_shown():
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/**/*.md"))
    assert [image.name for image in ROOT.glob("docs/images/*") if f"images/{image.name}" not in pages] == []


@pytest.mark.slow
def test_each_kind_in_the_architecture_works_as_one_new_file_and_one_line(manual, tmp_path, monkeypatch):
    shutil.copytree(gcs_ray.__path__[0], "gcs_ray")
    shutil.copytree(ROOT / "docs", "docs")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    page, registry = manual("explanation/architecture.md"), Path("gcs_ray/options/registry.py")
    for section, line in (row.split(maxsplit=1) for row in page.blocks("text")[-1].splitlines()):
        registry.write_text(registry.read_text("utf-8").replace(f"{section}: {{", f"{section}: {{{line}"), "utf-8")
    page.follow()

    assert "How many latents to try." in Path("docs/reference/solvers.md").read_text("utf-8")
    frame = gcs_analysis.load("runs/new-kinds")
    # Four unknowns need four equations.
    errors = frame[frame.solver == "lm"].groupby("m").largest_error
    assert errors.min()[2] > 1e-3 and errors.max()[8] < 1e-9
    residuals = frame.pivot_table(index="trial", columns=["solver_guesses", "m"], values="residual")
    assert (residuals[100] <= residuals[10]).all(axis=None) and (residuals[100] < residuals[10]).any(axis=None)

    checks = """
        import sys, gcs_ray.sweep.spec.reading, gcs_ray.priors.subspace, gcs_ray.solvers.best_guess
        import gcs_ray.measurements.rademacher, gcs_ray.metrics.largest_error
        assert "torch" not in sys.modules
        from gcs_ray.testing import check_kind
        check_kind("measurement", {"kind": "rademacher", "noise": [0, 0.1]}, m=[9, 24])
        from gcs_ray.sweep.doctor import CHECKS, examine
        findings = list(examine(tuple(check for check in CHECKS if check.solver["kind"] == "best_guess")))
        assert {finding.verdict for finding in findings} == {"passed"}
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(checks)], check=True)

    def tested(*files):
        chosen = "--import-mode=importlib", "-k", "subspace or rademacher or best_guess or largest_error"
        return subprocess.run([sys.executable, "-m", "pytest", *chosen, *files], capture_output=True, text=True).stdout

    shutil.copytree(ROOT / "tests", "tests")
    assert "Commit that file" in tested("tests/kinds/test_revisions.py")
    assert "= 8 passed," in (said := tested("tests/kinds/test_revisions.py", "tests/kinds/test_contract.py")), said
    assert "= 4 passed," in (said := tested("tests/devices/on_a_gpu.py")), said
