import numpy as np
import pytest

from gcs_ray.sweep.execute.pool import WorkerLoss
from gcs_ray.sweep.execute.schedule import Schedule
from gcs_ray.sweep.spec.plan import make_plan
from gcs_ray.sweep.spec.reading import read_spec

SOLVER = """
import os

def solve(decoder, problem, z):
    if len(z) > 2:
        raise MemoryError
    if problem.target.shape[1] in eval(os.environ["BROKEN"]):
        raise ZeroDivisionError("the real cause")
    return z
"""


@pytest.fixture
def broken(sweep, monkeypatch):
    (sweep.folder / "mine.py").write_text(SOLVER)

    def write(ms, **changes):
        monkeypatch.setenv("BROKEN", repr(ms))
        return sweep.write(solvers=[{"kind": "custom", "function": "mine.py:solve"}], **changes)

    return write


def test_a_batch_that_runs_out_of_memory_is_split(broken):
    sweep = broken([], trials=9)
    sweep.run()
    assert sweep.rows().status.isin(["finished", "poor_fit"]).tolist() == [True] * 18


def test_errors_are_rows_and_are_tried_again(broken):
    sweep = broken([6], trials=20, m=[6, 20, 30], batch_size=2)
    assert "ZeroDivisionError: the real cause" in sweep.run(status=1)
    rows = sweep.rows()
    assert len(rows) == 60 and ((rows.status == "error") == (rows.m == 6)).all()
    assert "failed  20" in sweep.command("status", sweep.out).output
    with pytest.raises(ZeroDivisionError):
        sweep.command("replay", sweep.out, rows[rows.m == 6].trial_id.iloc[0])
    assert "Computed 20;" in broken([], trials=20, m=[6, 20, 30]).run()
    assert sweep.rows().status.isin(["finished", "poor_fit"]).tolist() == [True] * 60


def test_when_everything_fails_it_stops_early_and_the_code_may_be_mended(broken):
    sweep = broken([6, 20], trials=5000)
    said = sweep.run(status=1)
    assert "the real cause" in said and "mine.py" in said
    assert len(sweep.rows()) < 200
    (sweep.folder / "mine.py").write_text("def solve(decoder, problem, z):\n    return z\n")
    broken([]).run()
    assert sweep.rows().status.isin(["finished", "poor_fit"]).tolist() == [True] * 6


def test_a_trial_that_kills_its_workers_is_singled_out_in_bounded_tries(sweep):
    plan = make_plan(read_spec(sweep.write(trials=16, m=6, batch_size=16).spec))
    schedule, finished, abandoned, deaths = Schedule(plan, np.ones((1, 16), bool)), [], [], 0
    while batch := schedule.next_for(0, False, 1):
        if 11 not in batch.trials:
            finished += batch.trials.tolist()
            continue
        deaths += 1
        abandoned += [] if schedule.retry(batch, WorkerLoss.DIED) else batch.trials.tolist()
    assert (abandoned, sorted([*finished, 11]), deaths) == ([11], list(range(16)), 3 + 4)


def test_a_nan_is_one_rows_status(sweep):
    said = sweep.write(
        solvers=[{"kind": "negation", "step": [0.3, 1e6]}],
        networks=[{"kind": "random", "widths": [3, 40], "final": "linear"}],
        m=20,
    ).run()
    rows = sweep.rows()
    assert "3 of those computed have the status nan" in said
    assert ((rows.status == "nan") == rows.config.str.contains("1000000")).all() and (rows.status == "nan").sum() == 3


@pytest.mark.parametrize("solver", ["lm", "adam", "lasso"])
def test_bernoulli_sampling_may_keep_no_row(trials, solver):
    measurements = [{"kind": "subsampled", "sampling": "bernoulli"}]
    rows = trials(measurements=measurements, solvers=[{"kind": solver}], m=1, trials=12)
    assert rows.residual.isna().any() and np.isfinite(rows.rre).all()
