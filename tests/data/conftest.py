import pytest


@pytest.fixture
def large(monkeypatch, tmp_path):
    """Makes a few hundred numbers count as a large data set, which is read in blocks and item by item."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.setattr("gcs_ray.data.sets.MOST_HELD", 50)
    monkeypatch.setattr("gcs_ray.data.sets._BLOCK", 300)
    monkeypatch.setattr("gcs_ray.data.places._SETTLED_SECONDS", 0.02)
