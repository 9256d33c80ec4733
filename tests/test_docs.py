"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from gcs_ray.kinds import measurements
from gcs_ray.sweep.spec.plan import make_plan
from gcs_ray.sweep.spec.reading import SECTIONS, read_spec

ROOT = Path(__file__).parents[1]


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)[1]


def test_the_example_spec_plans(tmp_path):
    (tmp_path / "spec.toml").write_text(block("spec.md", "toml"))
    assert len(make_plan(read_spec(tmp_path / "spec.toml")).cell_ids) == 21 * 2


def test_the_example_solver_descends(trials, tmp_path):
    (tmp_path / "file.py").write_text(block("spec.md", "python"))
    solvers = [{"kind": "custom", "function": "file.py:descend", "name": str(n), "args": {"steps": n}} for n in (0, 50)]
    residuals = trials(solvers=solvers).pivot(index=["m", "trial"], columns="solver", values="residual")
    assert (residuals["50"] < residuals["0"]).all()


def test_the_example_measurement_needs_no_other_change(trials, monkeypatch):
    namespace = dict(vars(measurements))
    exec(block("architecture.md", "python"), namespace)
    monkeypatch.setitem(measurements.MEASUREMENTS, "differences", namespace["Differences"])
    rows = trials(measurements=[{"kind": "differences", "lag": [1, 3]}])
    assert set(rows.m) == {39, 37} and (rows.rre < 1e-9).all()


def test_every_kind_and_option_is_in_the_reference():
    text = (ROOT / "docs" / "spec.md").read_text("utf-8")
    names = {
        name for kinds in SECTIONS.values() for kind, model in kinds.items() for name in (kind, *model.model_fields)
    }
    assert not {name for name in names if not re.search(f"`{name}[` ]", text)}


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
