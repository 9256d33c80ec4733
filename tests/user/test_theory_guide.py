"""Laws in real sweeps."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gcs_analysis
import gcs_ray
from gcs_analysis.theory.laws import donoho_tanner
from gcs_analysis.theory.state_evolution import ReluNetwork, predict
from gcs_jobs.presets import presets
from gcs_ray.runtime.errors import InputError
from gcs_ray.sweep.run import load_spec
from gcs_ray.sweep.spec.snapshot import snapshot

SPARSE = {
    "trials": 2,
    "m": [4, 8],
    "measurements": [{"kind": "gaussian"}],
    "signals": [{"kind": "sparse", "n": 12, "nonzeros": [1, 3]}],
    "solvers": [{"kind": "adjoint"}],
}


def drawn_law(name="mine"):
    return pd.read_csv(f"out/figures/{name}.csv").filter(like="law").iloc[:, 0].tolist()


def test_a_specs_law_follows_its_file_and_is_drawn_again_without_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = SPARSE | {"figures": [{"name": "mine", "kind": "phase", "law": "theory.py:needed"}]}
    for factor in (2, 3):
        Path("theory.py").write_text(f"def needed(signal_nonzeros):\n    return {factor} * signal_nonzeros\n")
        summary = gcs_ray.run(spec, "out", local=True)
        assert drawn_law() == [factor, factor, 3 * factor, 3 * factor]
    assert summary.computed == 0
    job = snapshot(load_spec(spec), tmp_path / "job")
    Path("theory.py").write_text("raise SystemExit")
    Path("out/figures/mine.csv").unlink()
    gcs_analysis.draw_all("out")
    assert drawn_law() == [3, 3, 9, 9] and load_spec(job).laws["mine"].value.load()(2) == 6


def test_a_live_function_is_a_law_in_a_spec(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = SPARSE | {"figures": [{"name": "mine", "law": lambda m, n: m / n}]}
    gcs_ray.run(spec, "out", local=True)
    assert drawn_law() == pytest.approx([1 / 3, 2 / 3] * 2)
    assert load_spec(snapshot(load_spec(spec), tmp_path / "job")).laws["mine"].value.load()(1, 4) == 0.25


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"figures": [{"law": "state_evolution"}]}, "needs a network of the kind random"),
        ({"figures": [{"law": "donoho_tanner"}], "measurements": [{"kind": "gaussian", "noise": [0, 1]}]}, "where"),
        ({"figures": [{"law": lambda nonzeros: 1}]}, "Did you mean 'signal_nonzeros'"),
        ({"figures": [{"law": "absent.py:f"}]}, "does not exist"),
        ({"signals": [{"kind": "sparse", "n": 4, "nonzeros": 5}]}, "more than the 4 entries"),
        ({"signals": [{"kind": "sparse", "nonzeros": 5}]}, "needs a length"),
    ],
)
def test_mistakes_are_refused_before_any_work(tmp_path, changes, complaint):
    with pytest.raises(InputError, match=complaint):
        gcs_ray.run(SPARSE | changes, tmp_path / "out", local=True)
    assert not (tmp_path / "out/results").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("nonzeros", "is_complex"), [(5, False), (20, False), (50, False), (20, True)])
def test_half_of_the_lassos_trials_succeed_on_the_line_of_donoho_and_tanner(trials, nonzeros, is_complex):
    spec = tomllib.loads(presets()["donoho-tanner"].read_text("utf-8"))
    line = round(100 * donoho_tanner(nonzeros / 100) / (1 + is_complex))
    # The transition is about sqrt(n) wide. This is a third of that to either side.
    step = 2 if is_complex else 3
    spec |= {"trials": 100, "m": [line - step, line + step], "networks": None}
    spec["signals"][0]["nonzeros"], spec["measurements"][0]["complex"] = nonzeros, is_complex
    rows = trials(**spec)
    below, above = (rows.rre < 1e-3).groupby(rows.m).mean()
    assert below < 0.5 < above


@pytest.mark.slow
def test_the_guide(manual, monkeypatch):
    page = manual("how-to/theory.md")
    monkeypatch.setattr(page, "text", page.text.replace("gcs-ray run donoho-tanner", "true"))
    page.follow()
    theory, mine = (pd.read_csv(f"runs/limit/figures/{name}.csv").query("m == 100") for name in ("error", "mine"))
    np.testing.assert_allclose(theory.gmean, theory.law, rtol=0.3)
    np.testing.assert_allclose(mine.law, theory.law, rtol=0.1)
    assert pd.read_csv("runs/limit/figures/boundary.csv").law_m.between(10, 300).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("m_over_k", "kind", "snr_db"), [(0.5, "gaussian", None), (2, "gaussian", 20), (2, "phase", 20)]
)
def test_ep_nears_state_evolution_as_k_grows(trials, m_over_k, kind, snr_db):
    ratios = {}
    for k in (10, 80):
        widths, m = (k, 4 * k, 8 * k), round(m_over_k * k)
        rows = trials(
            trials=2400 // k,
            m=[m],
            networks=[{"kind": "random", "widths": list(widths), "redraw": True}],
            measurements=[{"kind": kind} | ({"snr_db": snr_db} if snr_db else {})],
            solvers=[{"kind": "ep"}],
        )
        ratios[k] = rows.rre**2 / predict(ReluNetwork(widths), 0.1 if snr_db else 0, kind == "phase").error(m)
    small, large = ratios.values()
    # The goal for ep is a tenth above theory.
    assert large.mean() < small.mean() and 1 - 3 * large.sem() < large.mean() < 1.1 + 3 * large.sem()
