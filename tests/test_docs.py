"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import cloudpickle
import pytest

import gcs_analysis
from gcs_ray.core.registry import FOLDERS, built_in, find_kind
from gcs_ray.sweep.spec.plan import make_plan
from gcs_ray.sweep.spec.reading import Settings, read_spec

ROOT = Path(__file__).parents[1]


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)[1]


def test_the_example_spec_plans(tmp_path):
    (tmp_path / "spec.toml").write_text(block("spec.md", "toml"))
    assert len(make_plan(read_spec(tmp_path / "spec.toml")).cell_ids) == 21 * 2


def test_the_examples_of_own_methods_run(tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(tmp_path)
    # As if the page's package were installed.
    names = {"__name__": "__main__"}
    monkeypatch.setattr(
        "gcs_ray.sweep.spec.axes.find_kind",
        lambda *asked: names["Differences"] if asked[1] == "differences" else find_kind(*asked),
    )
    monkeypatch.setattr("pickle.dumps", cloudpickle.dumps)
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/own-methods.md").read_text("utf-8"), re.DOTALL):
        exec(code.replace('out="runs/first"', 'out="runs/first", local=True'), names)
    frame = gcs_analysis.load("runs/first")
    residuals = frame[frame.solver == "descend"].pivot(index=["m", "trial"], columns="solver_steps", values="residual")
    assert residuals[100].mean() < residuals[10].mean() and frame[["ssim", "sharpness"]].notna().all(axis=None)


def test_every_kind_and_option_is_in_the_reference():
    text = (ROOT / "docs" / "spec.md").read_text("utf-8")
    kinds = [(section, kind) for section in FOLDERS for kind in built_in(section)]
    names = {name for section, kind in kinds for name in (kind, *find_kind(section, kind, "kind").model_fields)}
    names |= Settings.model_fields.keys() - {"networks", "measurements"}
    assert not {name for name in names if not re.search(rf"`\[*{name}[]` ]", text)}


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
