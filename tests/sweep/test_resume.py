import signal
import time

import numpy as np
import pytest

import gcs_analysis
from gcs_ray.runtime.progress import Progress
from gcs_ray.sweep.store.results import Store

NET = {"name": "net", "kind": "random", "widths": [3, 16, 40]}
OTHER = {"name": "other", "kind": "random", "widths": [2, 40], "redraw": True}
# Slow enough to be caught in the act: Adam never meets a tolerance of zero.
LONG = {
    "trials": 150,
    "networks": [NET],
    "measurements": [{"kind": "subsampled", "sampling": "bernoulli", "noise": 0.1}],
    "solvers": [{"kind": "adam", "tolerance": 0, "max_iterations": 12_000}],
}


def test_extending_computes_only_what_is_new_and_gives_the_rows_of_one_run(new_sweep):
    grown, solvers = new_sweep("grown"), [{"kind": "lm"}, {"kind": "adam"}]
    assert "Computed 12;" in grown.write(solvers=solvers).run()
    assert "Computed 6;" in grown.write(solvers=solvers, m=[6, 12, 20]).run()
    assert "Computed 12;" in grown.write(solvers=solvers, m=[6, 12, 20], trials=5).run()
    assert "Computed 30;" in grown.write(solvers=solvers, m=[6, 12, 20], trials=5, networks=[NET, OTHER]).run()
    reordered = {"solvers": solvers[::-1], "m": [20, 6, 12], "trials": 5, "networks": [OTHER, NET]}
    assert "Nothing to compute" in grown.write(**reordered).run()
    assert "Computed 0;" in grown.write(trials=2).run()
    whole = new_sweep("whole").write(**reordered, batch_size=1)
    whole.run()
    grown.assert_same_rows(whole)


def test_solvers_share_instances_and_trials_do_not(sweep):
    sweep.write(
        m=20, measurements=[{"kind": "gaussian", "noise": 0.1}], solvers=[{"kind": "lm"}, {"kind": "adam"}]
    ).run()
    floors = sweep.rows().pivot(index="trial", columns="solver", values="true_residual")
    assert (floors.lm == floors.adam).all() and floors.lm.is_unique


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"solvers": [{"kind": "lm", "restarts": 2}]}, "solver called 'lm': restarts was 9 and is now 2"),
        ({"measurements": [{"kind": "gaussian", "noise": 0.5}]}, "noise was 0.0 and is now 0.5"),
        ({"networks": [NET | {"widths": [3, 17, 40]}]}, "widths was [3, 16, 40] and is now [3, 17, 40]"),
        ({"seed": 1}, "seed = 0"),
    ],
)
def test_changed_options_never_mix_with_old_rows(sweep, changes, message):
    sweep.write().run()
    assert message in sweep.write(**changes).run(status=2)
    assert len(sweep.rows()) == 6


def test_an_axis_may_grow_and_a_renamed_entry_is_not_computed_again(sweep):
    sweep.write().run()
    assert "Computed 6;" in sweep.write(measurements=[{"kind": "gaussian", "noise": [0, 0.5]}]).run()
    renamed = sweep.write(measurements=[{"kind": "gaussian", "noise": [0, 0.5, 1], "name": "new"}]).run()
    assert "Computed 6;" in renamed and "'new' is stored as 'gaussian'" in renamed
    assert set(sweep.rows().measurement) == {"gaussian"}


def test_a_file_is_known_by_its_content(sweep):
    matrix = np.random.default_rng(0).standard_normal((9, 40))
    np.save(sweep.folder / "a.npy", matrix)
    np.savez_compressed(sweep.folder / "b.npz", np.asfortranarray(matrix))
    sweep.write(measurements=[{"kind": "custom", "matrix": "a.npy"}]).run()
    assert "Nothing to compute" in sweep.write(measurements=[{"kind": "custom", "matrix": "b.npz"}]).run()
    np.savez(sweep.folder / "b.npz", 2 * matrix)
    assert "b.npz) changed" in sweep.run(status=2)


@pytest.mark.slow
def test_kills_lose_nothing_and_two_runs_count_once(new_sweep):
    whole, killed = new_sweep("whole").write(**LONG), new_sweep("killed").write(**LONG | {"trials": 2000})
    stored = 0
    for stop, code in ((signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGINT, 130)):
        process, deadline = killed.start(), time.monotonic() + 200
        try:
            while len(list(killed.out.glob("results/*.parquet"))) <= stored:
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.02)
        finally:
            process.send_signal(stop)
        assert process.wait(60) == code, process.stderr.read()
        process.stderr.close()
        stored = len(list(killed.out.glob("results/*.parquet")))
    assert killed.rows().trial_id.is_unique
    assert "stopped" in killed.command("status", killed.out).output

    killed.write(**LONG)
    other = killed.start()
    killed.run()
    assert other.wait(200) == 0, other.stderr.read()
    other.stderr.close()
    whole.run()
    killed.assert_same_rows(whole, up_to=LONG["trials"])


def test_the_batched_path_resumes_to_the_same_bits(new_sweep):
    spec = {"networks": [NET | {"precision": "float32"}], "trials": 50, "solvers": [{"kind": "lm", "restarts": 1}]}
    whole, resumed = new_sweep("whole").write(**spec), new_sweep("resumed").write(**spec)
    whole.run()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gcs_ray.runtime.progress.Progress.advance", lambda *_: signal.raise_signal(signal.SIGINT))
        resumed.run(status=130)
    assert 0 < len(resumed.rows()) < 100
    resumed.run()
    resumed.assert_same_rows(whole)


def test_an_adaptive_sweep_resumes_to_the_same_trials(new_sweep):
    spec = {
        "trials": 200,
        "m": list(range(2, 14)),
        "adaptive": {"precision": 0.5},
        "solvers": [{"kind": "lm", "restarts": 0}],
    }
    whole, resumed = new_sweep("whole").write(**spec), new_sweep("resumed").write(**spec, batch_size=7)
    whole.run()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gcs_ray.runtime.progress.Progress.advance", lambda *_: signal.raise_signal(signal.SIGINT))
        for _ in range(9):
            resumed.run(status=130)
    resumed.run()
    resumed.assert_same_rows(whole)
    counts = gcs_analysis.load(whole.out).groupby("m").size()
    assert counts.min() < counts.max() / 4
    assert "Nothing to compute" in resumed.run()


def test_a_second_sigterm_does_not_keep_finished_rows_from_being_stored(sweep, monkeypatch):
    def terminate(*_):
        signal.raise_signal(signal.SIGTERM)

    append = Store.append
    monkeypatch.setattr(Progress, "advance", terminate)
    monkeypatch.setattr(Store, "append", lambda *arguments: (terminate(), append(*arguments))[1])
    sweep.write().run(status=143)
    assert len(sweep.rows()) > 0
