"""Every interval that a table prints covers the truth in at least 92% of simulated sweeps."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gcs_analysis import compare, summarise, transitions

REPEATS = 2000
LEAST = 0.92


def frame_of(logs, true_residual=0.0, **axis):
    """`logs` is (repeat, cell, trial). Repeats differ in m, and the cells of one repeat in the one `axis`."""
    repeat, cell, trial = (index.ravel() for index in np.indices(logs.shape))
    ((name, values),) = axis.items() or [("network_draw", [0])]
    columns = {"cell_id": repeat * logs.shape[1] + cell, "m": repeat + 1, name: np.asarray(values)[cell]}
    columns |= {"trial": trial, "rre": np.exp(logs.ravel()), "true_residual": true_residual}
    constant = {"planned": logs.shape[2], "adaptive": False, "coherence": np.nan, "draws_revision": 2}
    return pd.DataFrame(columns | constant | {"status": pd.Categorical(["converged"]).repeat(len(cell))})


def assert_covers(table, name, truth):
    """Among the intervals that were printed, unless there are too few of those to tell."""
    printed = table[table[f"{name}_low"].notna()]
    covered = (printed[f"{name}_low"] <= truth) & (truth <= printed[f"{name}_high"])
    assert len(printed) < 100 or covered.mean() >= LEAST, f"{name}: {covered.mean():.3f} of {len(printed)}"
    assert len(printed) == len(table) or any("no interval" in note for note in table.attrs["notes"])


@pytest.mark.parametrize("trials", [10, 20, 50, 200])
@pytest.mark.parametrize("failing", [0, 0.005, 0.02, 0.05, 0.15, 0.5])
def test_exact_recoveries_and_failures(failing, trials):
    rng = np.random.default_rng(0)
    fails = rng.random((REPEATS, 1, trials)) < failing
    table = summarise(frame_of(np.where(fails, rng.normal(-1, 0.5, fails.shape), rng.normal(-30, 2, fails.shape))))
    assert_covers(table, "success", 1 - failing)
    assert_covers(table, "gmean", np.exp(-30 + 29 * failing))
    variance = 4 * (1 - failing) + 0.25 * failing + 29**2 * failing * (1 - failing)
    assert_covers(table, "gsd", np.exp(np.sqrt(variance)))


@pytest.mark.parametrize("trials", [10, 30, 200])
@pytest.mark.parametrize("law", [stats.norm(-4, 0.4), stats.gumbel_r(-4, 0.3)], ids=["normal", "skewed"])
def test_errors_of_one_mode_get_about_students_interval(law, trials):
    logs = law.rvs((REPEATS, 1, trials), random_state=0)
    table = summarise(frame_of(logs, true_residual=0.01))
    assert table["gmean_low"].notna().all()
    assert_covers(table, "gmean", np.exp(law.mean()))
    assert_covers(table, "gsd", np.exp(law.std()))
    low, high = stats.ttest_1samp(logs[:, 0], 0, axis=1).confidence_interval()
    assert np.median(np.log(table["gmean_high"] / table["gmean_low"]) / (high - low)) < 1.2


@pytest.mark.parametrize("trials", [10, 20, 50, 200])
@pytest.mark.parametrize("failing", [0.005, 0.02, 0.05, 0.15, 0.5])
def test_under_noise_a_rare_failure_is_a_second_mode_too(failing, trials):
    rng = np.random.default_rng(0)
    fails = rng.random((REPEATS, 1, trials)) < failing
    logs = np.where(fails, rng.normal(-0.7, 0.3, fails.shape), rng.normal(-6, 0.3, fails.shape))
    table = summarise(frame_of(logs, true_residual=0.003))
    assert_covers(table, "gmean", np.exp(-6 + 5.3 * failing))
    assert_covers(table, "gsd", np.exp(np.sqrt(0.09 + 5.3**2 * failing * (1 - failing))))


@pytest.mark.parametrize("trials", [10, 50])
@pytest.mark.parametrize("shared", [0, 0.5, 0.95])
def test_pooled_cells_that_share_their_draws(shared, trials):
    rng, shape = np.random.default_rng(0), (REPEATS // 2, 6, trials)
    normals = shared**0.5 * rng.normal(size=(shape[0], 1, trials)) + (1 - shared) ** 0.5 * rng.normal(size=shape)
    frame = frame_of(normals - 4, true_residual=0.01, network_draw=range(6))
    table = summarise(frame, pool=["network_draw"], threshold=np.exp(-3.5))
    assert_covers(table, "gmean", np.exp(-4))
    assert_covers(table, "success", stats.norm.cdf(0.5))


@pytest.mark.parametrize("trials", [10, 50])
@pytest.mark.parametrize("true_residual", [0, 0.003])
@pytest.mark.parametrize("failing", [(0, 0), (0.02, 0), (0.1, 0.02), (0.5, 0.3)])
def test_a_paired_comparison(failing, true_residual, trials):
    rng, shape, exact = np.random.default_rng(0), (REPEATS // 2, 2, trials), -6 if true_residual else -30
    fails = rng.random(shape) < np.array(failing)[:, None]
    frame = frame_of(rng.normal(np.where(fails, -0.7, exact), 0.3), true_residual, solver_restarts=[0, 9])
    table = compare(frame, "solver_restarts", 0, 9, threshold=0.05)
    assert_covers(table, "difference", failing[1] - failing[0])
    assert_covers(table, "ratio", np.exp((failing[0] - failing[1]) * (-0.7 - exact)))


def frame_of_items(logs, items, groups=None, **axis):
    """`items` has the item of each trial, and `groups` the group of each item."""
    frame = frame_of(logs, 0.01, **axis).assign(in_range=False)
    item = np.asarray(items)[frame["trial"]]
    return frame.assign(item=item, group=None if groups is None else np.asarray(groups)[item])


DESIGNS = {
    "copies": (np.arange(110) % 11, np.arange(11)),
    "some twice": (np.arange(20) % 11, np.arange(11)),
    "five items": (np.arange(40) % 5, np.arange(5)),
    "equal groups": (np.arange(48), np.arange(48) // 6),
    "unequal groups": (np.arange(60), np.repeat(np.arange(8), [1, 2, 2, 4, 6, 10, 15, 20])),
    "repeats in groups": (np.arange(70) % 30, np.arange(30) // 5),
}


def normals_of(rng, design, of_group, of_trial, cells=1):
    """Standard normal values (repeat, cell, trial), with these shares of their variance. The rest is the item's."""
    items, groups = DESIGNS[design]
    parts = {"group": groups[items], "item": items, "trial": np.arange(len(items))}
    shares = of_group, 1 - of_group - of_trial, of_trial
    draws = (rng.normal(size=(REPEATS // 2, cells, part.max() + 1))[..., part] for part in parts.values())
    return sum(share**0.5 * draw for share, draw in zip(shares, draws, strict=True))


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("shares", [(0, 0), (0.5, 0.25), (1, 0), (0, 1)], ids=["item", "mixed", "group", "trial"])
def test_repeated_and_grouped_items(design, shares):
    rng = np.random.default_rng(0)
    frame = frame_of_items(normals_of(rng, design, *shares, cells=2) - 3, *DESIGNS[design], solver_restarts=[0, 9])
    table = summarise(frame[frame["solver_restarts"] == 0], threshold=np.exp(-2.5))
    assert_covers(table, "gmean", np.exp(-3))
    assert_covers(table, "gsd", np.e)
    assert_covers(table, "success", stats.norm.cdf(0.5))
    paired = compare(frame, "solver_restarts", 0, 9, threshold=np.exp(-2.5))
    assert_covers(paired, "ratio", 1)
    assert_covers(paired, "difference", 0)
    assert ((paired[["p_value", "score_p_value"]] < 0.05).mean() <= 1 - LEAST).all()


@pytest.mark.parametrize("items", [10, 40])
@pytest.mark.parametrize("rate", [0.5, 0.9])
def test_the_transition_of_items_that_recur_at_every_m(items, rate):
    """Each item is recovered from an m of its own on, so a finer grid adds no evidence."""
    ms, needed = np.arange(20, 180, 5), np.random.default_rng(0).normal(100, 20, (300, 1, items))
    frame = frame_of_items(np.where(ms[:, None] >= needed, -30, -1), np.arange(items), solver_restarts=ms)
    frame = frame.rename(columns={"m": "network_draw", "solver_restarts": "m"})
    assert_covers(transitions(frame, rates=[rate]), "m", stats.norm.ppf(rate, 100, 20))
