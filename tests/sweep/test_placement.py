"""results/ holds the trials that the latest request reports, and no others; and none is lost on the way."""

import itertools
import time

import pandas as pd
import polars
import pytest

import gcs_analysis
from gcs_ray.storage.output import Output

WEAK, STRONG = ([{"kind": "lm", "max_iterations": count, "restarts": 0}] for count in (1, 100))


def assert_plain_readers_see_what_is_reported(out):
    reported = sorted(gcs_analysis.load(out).trial_id)
    for read in (pd.read_parquet, polars.read_parquet):
        assert sorted(read(out / "results")["trial_id"]) == reported


def test_replaced_versions_and_trials_that_left_the_spec_move_out_and_back(sweep):
    sweep.write(solvers=WEAK, trials=5).run()
    sweep.write(solvers=STRONG).run("--update")
    assert_plain_readers_see_what_is_reported(sweep.out)
    assert (len(sweep.rows()), len(sweep.rows(everything=True))) == (6, 16)
    assert "Computed 0;" in sweep.write(solvers=WEAK, trials=4).run()
    assert_plain_readers_see_what_is_reported(sweep.out)
    assert (len(sweep.rows()), len(gcs_analysis.load(sweep.out, all=True))) == (8, 16)


def test_tuning_trials_are_kept_apart(sweep):
    tune = {"options": ["max_iterations"], "trials": 2, "on": "rre"}
    sweep.write(solvers=[{"kind": "lm", "max_iterations": [1, 100]}], trials=5, tune=tune).run()
    assert_plain_readers_see_what_is_reported(sweep.out)
    assert (len(sweep.rows()), len(pd.read_parquet(sweep.out / "tuning"))) == (6, 8)


@pytest.mark.parametrize("operations", range(6))
def test_a_kill_while_trials_move_loses_none_and_never_mixes_versions(sweep, operations):
    sweep.write(solvers=WEAK, trials=5).run()
    sweep.write(solvers=STRONG).run("--update")
    before, count = sweep.rows(everything=True), itertools.count()

    def dying(operation):
        def attempt(output, name, *content):
            if name.endswith(".parquet") and next(count) == operations:
                raise KeyboardInterrupt
            return operation(output, name, *content)

        return attempt

    with pytest.MonkeyPatch.context() as patch:
        for name in ("write", "delete"):
            patch.setattr(Output, name, dying(getattr(Output, name)))
        sweep.write(solvers=WEAK).run(status=130)
    assert sorted(gcs_analysis.load(sweep.out, all=True).trial_id) == before.trial_id.tolist()
    assert len({config for file in sweep.out.glob("results/*") for config in pd.read_parquet(file).config}) <= 1
    assert "Computed 0;" in sweep.run()
    pd.testing.assert_frame_equal(sweep.rows(everything=True), before)
    assert_plain_readers_see_what_is_reported(sweep.out)


def test_a_job_that_starts_late_adds_its_trials_and_withdraws_nothing(sweep):
    submitted = time.time()
    sweep.write(solvers=STRONG, trials=6).run()
    shown = {name: (sweep.out / name).read_bytes() for name in ("sweep.json", "plan.parquet")}
    for changes, computed in (({"solvers": STRONG}, 0), ({"solvers": WEAK}, 6), ({"solvers": STRONG, "m": [9]}, 3)):
        assert f"Computed {computed};" in sweep.write(**changes).run("--asked-at", submitted)
        assert shown == {name: (sweep.out / name).read_bytes() for name in shown} and len(sweep.rows()) == 12
    assert "Computed 0;" in sweep.run("--asked-at", time.time())
    assert sweep.rows().m.tolist() == [9] * 3


def test_a_run_with_nothing_to_compute_still_comes_after_a_queued_job(sweep):
    sweep.write(trials=6).run()
    submitted = time.time()
    Output(sweep.out).write_json(f"jobs/{submitted:.6f}.json", {"asked_at": submitted, "to": "ray"})
    assert "Nothing to compute" in sweep.run()
    sweep.write().run("--asked-at", submitted)
    assert len(sweep.rows()) == 12
