import numpy as np
import pytest

from gcs_jobs.presets import presets
from gcs_ray.sweep.spec.plan import make_plan
from gcs_ray.sweep.spec.reading import read_spec
from gcs_ray.sweep.spec.snapshot import snapshot

LOW = {"kind": "pretrained", "id": "mnist-low-coherence"}
MISTAKES = [
    ({"trails": 3}, "trails = 3 is not an option. Did you mean 'trials'?"),
    ({"trials": 0}, "trials = 0"),
    ({"trials": True}, "trials = True"),
    ({"trials": "3"}, "trials = '3': it should be a whole number, without quotes"),
    ({"networks": [LOW | {"name": ""}]}, "name = '': it should have at least 1 character"),
    ({"seed": -1}, "seed = -1"),
    ({"m": [10, 2.5]}, "m = 2.5"),
    ({"m": []}, "m has no values"),
    ({"m": {"start": 9, "stop": 3}}, "m has no values"),
    ({"m": {"start": 1, "stop": 9, "step": 0}}, "m.step = 0"),
    ({"m": {"start": 1, "stop": 10**12}}, "the limit is 10,000"),
    ({"m": {"start": 1, "stop": 9000}, "trials": 10**6}, "the limits are"),
    ({"m": None}, "m is missing"),
    ({"networks": None}, "networks is missing"),
    ({"networks": LOW}, "[[networks]]"),
    ({"networks": [{"kind": "randm"}]}, "networks[0].kind = 'randm' is not known. Did you mean 'random'?"),
    ({"networks": [LOW | {"id": "mnist-low-coherance"}]}, "Did you mean 'mnist-low-coherence'?"),
    ({"networks": [LOW, LOW | {"name": "again"}]}, "are the same network"),
    ({"networks": [{"kind": "random", "k": 3}]}, "all of k, expansion and depth"),
    ({"networks": [{"kind": "random", "widths": [10**5] * 3}]}, "the limit is 4"),
    ({"networks": [{"kind": "module", "factory": "absent.py:G"}]}, "absent.py"),
    ({"measurements": [{"kind": "subsampled", "basis": "dtc"}]}, "basis = 'dtc'"),
    ({"measurements": [{"kind": "subsampled", "sampling": "bernouli"}]}, "Did you mean 'bernoulli'?"),
    ({"measurements": [{"kind": "subsampled", "basis": "hadamard"}]}, "powers of two"),
    ({"measurements": [{"kind": "subsampled"}], "m": 41}, "m = 41 is more than the n = 40"),
    ({"measurements": [{"kind": "gaussian", "noise": [0, -1]}]}, "measurements[0].noise = -1"),
    ({"measurements": [{"kind": "gaussian", "noise": float("nan")}]}, "noise = nan"),
    ({"measurements": [{"kind": "gaussian", "noise": 1, "snr_db": 3}]}, "either noise or snr_db"),
    ({"measurements": [{"kind": "gaussian"}, {"kind": "gaussian", "noise": 1}]}, "both called 'gaussian'"),
    ({"measurements": [{"kind": "downsample"}]}, "height and width"),
    ({"measurements": [{"kind": "wishart"}], "m": 10**9}, "GiB"),
    ({"measurements": [{"kind": "phase"}], "solvers": [{"kind": "lasso"}]}, "needs linear measurements"),
    ({"solvers": [{"kind": "layerwise"}]}, "needs the whole signal"),
    ({"solvers": [{"kind": "lm", "restart": 1}]}, "solvers[0].restart = 1 is not an option. Did you mean 'restarts'?"),
    ({"signals": [{"kind": "encoded"}]}, "needs an encoder"),
    ({"signals": [{"kind": "dataset"}]}, "mnist-test"),
    ({"networks": [LOW], "signals": [{"kind": "dataset", "index": 10_000}]}, "past the last"),
    ({"networks": [LOW | {"id": "mnist-sigmoid"}], "signals": [{"kind": "latent", "norm": 1}]}, "out of the range"),
    ({"figures": [{"hue": "netwrok"}]}, "Did you mean 'network'?"),
]


@pytest.mark.parametrize(("changes", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_wrong_spec_is_refused_before_anything_is_written(sweep, changes, message):
    assert message in sweep.write(**changes).run(status=2)
    assert not sweep.out.exists()


def test_files_as_people_save_them(sweep):
    clean = sweep.write(networks=[{"name": "réseau", "kind": "random", "widths": [3, 40]}]).spec.read_text("utf-8")
    expected = make_plan(read_spec(sweep.spec)).cell_ids
    sweep.spec.write_bytes(clean.replace("\n", "\r\n").encode("utf-8-sig"))
    assert make_plan(read_spec(sweep.spec)).cell_ids == expected
    for encoding in ("utf-16", "cp1252"):
        sweep.spec.write_bytes(clean.encode(encoding))
        assert "save it as UTF-8" in sweep.run(status=2)
    sweep.spec.write_text(clean.replace("trials =", "trials\xa0="), "utf-8")
    assert r"'trials\xa0= 3'" in sweep.run(status=2)
    sweep.spec.write_text("")
    assert "sweep.toml is empty" in sweep.run(status=2)


def test_the_example_in_the_reference_plans(sweep, manual):
    sweep.spec.write_text(manual("reference/spec.md").blocks("toml")[0])
    assert len(make_plan(read_spec(sweep.spec)).cell_ids) == 21 * 2


def test_lists_and_ranges_are_axes(sweep):
    networks = [{"kind": "random", "widths": [[2, 9], [3, 9]], "final": ["relu", "linear"]}]
    measurements = [{"kind": "gaussian", "noise": {"start": 0, "stop": 0.3, "step": 0.1}}]
    spec = read_spec(
        sweep.write(networks=networks, measurements=measurements, m={"start": 4, "stop": 8, "step": 2}).spec
    )
    assert [entry.noise for entry in spec.entries("measurement")] == [0, 0.1, 0.2, 0.3]
    assert (spec.ms, len(make_plan(spec).cell_ids)) == ((4, 6, 8), 4 * 4 * 3)


def test_spelling_out_a_default_changes_no_id(sweep):
    short = make_plan(read_spec(sweep.write().spec)).cell_ids
    sweep.write(measurements=[{"kind": "gaussian", "noise": 0, "name": "g"}], solvers=[{"kind": "lm", "penalty": 0}])
    assert make_plan(read_spec(sweep.spec)).cell_ids == short


def test_a_snapshot_runs_the_same_trials_without_the_originals(sweep, tmp_path):
    np.savez(sweep.folder / "my data é.npz", A=np.ones((5, 40)), images=np.random.default_rng(0).random((2, 40)))
    (sweep.folder / "mine.py").write_text("def solve(decoder, problem, z):\n    return z\n")
    sweep.write(
        measurements=[{"kind": "custom", "matrix": "my data é.npz:A", "noise": [0, 0.5]}],
        signals=[{"kind": "dataset", "data": "my data é.npz:images"}],
        solvers=[{"kind": "custom", "function": "mine.py:solve"}],
    )
    spec = read_spec(sweep.spec)
    expected, copy = make_plan(spec).cell_ids, snapshot(spec, tmp_path / "staged")
    sweep.folder.rename(tmp_path / "gone")
    assert make_plan(read_spec(copy)).cell_ids == expected


@pytest.mark.parametrize("name", presets())
def test_every_preset_is_printed_and_plans(sweep, name):
    sweep.spec.write_text(sweep.command("init", name).stdout, "utf-8")
    plan = make_plan(read_spec(sweep.spec))
    assert plan.cell_ids == make_plan(read_spec(presets()[name])).cell_ids
    assert name != "berk-fig1" or len(plan.cell_ids) * plan.trials == 8820
