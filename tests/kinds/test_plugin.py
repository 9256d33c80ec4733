"""Another package's kinds, found through its entry points."""

import pytest

import gcs_analysis
import gcs_ray


@pytest.fixture(autouse=True)
def installed(plugin, monkeypatch):
    monkeypatch.syspath_prepend(plugin)


def test_its_kinds_pass_the_checks(plugin_spec):
    for section in ("network", "measurement", "signal", "solver"):
        gcs_ray.testing.check_kind(section, plugin_spec[f"{section}s"][0], **plugin_spec)
    gcs_ray.testing.check_kind("metric", {"kind": "largest_error"})


def test_its_kinds_are_swept_scored_and_shown(sweep, plugin_spec):
    sweep.write(**plugin_spec | {"networks": [{"kind": "waves", "k": [3, 4]}]}).run()
    frame = gcs_analysis.load(sweep.out)
    assert set(frame.network_k) == {3, 4}
    assert ((frame.largest_error < 1e-9) == (frame.m == 8)).all()
    assert frame.query("solver == 'least_squares'").stats_condition.is_unique, "each trial has its own operator"
    assert "gmean" in sweep.command("table", sweep.out, "--score", "largest_error").output


def test_its_options_are_checked_and_its_names_offered(sweep):
    assert "networks[0].k = 0" in sweep.write(networks=[{"kind": "waves", "k": 0}]).run(status=2)
    assert "Other packages offer: bounded" in sweep.write(networks=[{"kind": "wave"}]).run(status=2)
