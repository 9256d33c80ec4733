"""The commands work on a part of the rows at a time. They give what the functions give for a whole frame."""

import numpy as np
import pandas as pd
import pytest

from gcs_analysis import compare, diagnose, load, methods_table, select, slopes, summarise, transitions, write_report
from gcs_analysis.stats.tables import table_of

TABLES = {"summary": summarise, "transitions": transitions, "methods": methods_table, "failures": diagnose}
TABLES |= {"slopes": slopes, "compare": compare}


@pytest.fixture
def out(sweep):
    """Two networks and a baseline, on repeated and grouped items, with errors and unfinished cells."""
    rng = np.random.default_rng(0)
    for network, solver in (("a", "lm"), ("b", "lm"), ("a", "adam"), ("none", "tv")):
        for m in (20, 40, 80):
            rre = [*10 ** rng.normal(np.where(rng.random(rng.integers(6, 12)) < m / 90, -9, -1), 0.3), None]
            items = [trial % 5 for trial in range(len(rre))]
            groups = [f"patient {item // 2}" for item in items] if network == "b" else None
            sweep.cell(m, rre, planned=12, network=network, solver=solver, item=items, group=groups)
    return sweep.cell(160, [], planned=12, network="a").write()


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize(("where", "pool"), [({}, []), ({"trial": [0, 1, 5, 6]}, ["network"])])
def test_a_table_does_not_depend_on_the_parts_or_the_order_of_rows(out, kind, where, pool, monkeypatch):
    arguments = ["solver", "lm", "tv"] if kind == "compare" else []
    shuffled = select(load(out, pending=True), where).sample(frac=1, random_state=0)
    whole = TABLES[kind](shuffled, *arguments, pool=pool)
    monkeypatch.setattr("gcs_analysis.data.trials.ROWS_IN_A_PART", 15)
    in_parts = table_of([out], kind, arguments, {"where": where, "pool": pool})
    pd.testing.assert_frame_equal(in_parts, whole)
    assert len(whole) and in_parts.attrs["notes"] == whole.attrs["notes"]


@pytest.mark.slow
def test_nor_does_the_report(out, monkeypatch):
    write_report(out)
    whole = (out / "report.html").read_text()
    monkeypatch.setattr("gcs_analysis.data.trials.ROWS_IN_A_PART", 15)
    write_report(out)
    assert (out / "report.html").read_text() == whole
