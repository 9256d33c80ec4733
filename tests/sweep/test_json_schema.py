"""The spec's JSON Schema takes what gcs-ray takes, and refuses the mistakes that an editor should mark."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
from jsonschema import Draft7Validator

from gcs_jobs.presets import presets
from gcs_ray import InputError, Metric
from gcs_ray.sweep.spec.json_schema import option_schema, spec_schema
from gcs_ray.sweep.spec.reading import parse_spec

SPEC = {"m": [10], "networks": [{"kind": "random", "widths": [3, 16, 40]}], "measurements": [{"kind": "gaussian"}]}
MANUAL = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def validator():
    Draft7Validator.check_schema(schema := spec_schema())
    return Draft7Validator(schema)


@pytest.mark.parametrize("preset", presets())
def test_every_preset_is_valid(validator, preset):
    validator.validate(tomllib.loads(presets()[preset].read_text("utf-8")))


def test_the_specs_in_the_manual_are_valid(validator, manual):
    pages = [manual(path) for path in MANUAL.rglob("*.md") if path.stem != "architecture"]
    tables = [tomllib.loads(text) for page in pages for text in page.blocks("toml")]
    specs = [table for table in tables if "project" not in table]
    assert specs
    for spec in specs:
        validator.validate(SPEC | spec)


@pytest.mark.parametrize(
    "change",
    [
        {"m": 10},
        {"m": {"start": 10, "stop": 30, "step": 10}},
        {"networks": [{"kind": "random", "widths": [[3, 16, 40], [3, 8, 40]], "draw": {"start": 0, "stop": 2}}]},
        {"measurements": [{"kind": "subsampled", "basis": ["dct", "dft"], "noise": [0, 0.1]}]},
        {"measurements": [{"kind": "mri", "coils": [1, 4], "acceleration": 4}]},
        {"solvers": [{"kind": "lm", "networks": "random"}, {"kind": "adam", "networks": ["random"]}]},
        {"solvers": [{"kind": "custom", "function": "mine.py:f", "args": {"steps": [1, 2]}}]},
        {"metrics": ["ssim", "mine.py:f", {"function": "mine.py:f", "name": "other"}]},
        {"style": {"size": [3, 2.5], "colours": {"random": "teal"}}},
    ],
    ids=str,
)
def test_both_take(validator, change, tmp_path):
    (tmp_path / "mine.py").write_text("def f(a, b, c=0, steps=1):\n    return c\n")
    parse_spec(SPEC | change, tmp_path)
    validator.validate(SPEC | change)


@pytest.mark.parametrize(
    ("change", "where"),
    [
        ({"trails": 3}, "$"),
        ({"trials": 0}, "$.trials"),
        ({"m": [10.5]}, "$.m"),
        ({"m": {"start": 1}}, "$.m"),
        ({"measurements": {"kind": "gaussian"}}, "$.measurements"),
        ({"measurements": [{"kind": "gausian"}]}, "$.measurements[0].kind"),
        ({"measurements": [{"noise": 0.1}]}, "$.measurements[0]"),
        ({"measurements": [{"kind": "gaussian", "basis": "dct"}]}, "$.measurements[0]"),
        ({"measurements": [{"kind": "gaussian", "noise": [0.1, -1]}]}, "$.measurements[0].noise"),
        ({"measurements": [{"kind": "subsampled", "sampling": "unifrom"}]}, "$.measurements[0].sampling"),
        ({"networks": [{"kind": "pretrained"}]}, "$.networks[0]"),
        ({"networks": [{"kind": "pretrained", "id": 3}]}, "$.networks[0].id"),
        ({"solvers": [{"kind": "lm", "name": ["a", "b"]}]}, "$.solvers[0].name"),
        ({"metrics": [{"kind": "ssim", "window": [3, 5]}]}, "$.metrics[0]"),
        ({"figures": [{"kind": "curve"}]}, "$.figures[0].kind"),
        ({"style": {"size": [3, 0]}}, "$.style.size[1]"),
        ({"adaptive": {"level": 0.5}}, "$.adaptive"),
    ],
    ids=str,
)
def test_both_refuse(validator, change, where, tmp_path):
    with pytest.raises(InputError):
        parse_spec(SPEC | change, tmp_path)
    assert {error.json_path for error in validator.iter_errors(SPEC | change)} == {where}


def test_a_plugins_kinds_are_included(validator, plugin, plugin_spec, monkeypatch):
    assert not validator.is_valid(plugin_spec)
    monkeypatch.syspath_prepend(plugin)
    Draft7Validator(spec_schema()).validate(plugin_spec)


def test_an_option_that_only_python_can_give_is_left_open():
    class Weighted(Metric):
        weights: np.ndarray | None = None

    assert option_schema(Weighted, "weights") == {}
