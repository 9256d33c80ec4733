"""Which class a new file in a section's folder stands for."""

import sys

import pytest

import gcs_ray.solvers
from gcs_ray import InputError
from gcs_ray.core.registry import find_kind


@pytest.fixture
def kind_in(tmp_path, monkeypatch):
    monkeypatch.setattr(gcs_ray.solvers, "__path__", [*gcs_ray.solvers.__path__, str(tmp_path)])
    monkeypatch.setattr("gcs_ray.core.registry.built_in", lambda section: ("new",))

    def find(source):
        (tmp_path / "new.py").write_text(f"from gcs_ray import Solver\n{source}")
        return find_kind("solver", "new", "kind")

    yield find
    del sys.modules["gcs_ray.solvers.new"], gcs_ray.solvers.new


def test_helpers_and_bases_may_share_the_file(kind_in):
    assert kind_in("class Helper: ...\nclass Base(Solver): ...\nclass Mine(Base): ...").__name__ == "Mine"


@pytest.mark.parametrize(("source", "count"), [("", 0), ("class One(Solver): ...\nclass Other(Solver): ...", 2)])
def test_a_file_without_exactly_one_kind_is_named(kind_in, source, count):
    with pytest.raises(InputError, match=rf"new\.py must define one kind, but defines {count}"):
        kind_in(source)
