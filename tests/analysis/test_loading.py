import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from gcs_analysis import load, select, summarise
from gcs_ray.runtime.errors import InputError
from gcs_ray.storage.output import Output


def test_rows_equal_those_of_plain_pandas_and_config_becomes_columns(sweep):
    sweep.cell(20, [0.1, 0.2], config={"network_widths": [5, 20], "solver_restarts": 3}).write("a")
    sweep.cell(40, [1e-9], config={"network_widths": [5, 30], "network_bias": True}).write("b")
    frame, plain = load(sweep.path, latents=True), pd.read_parquet(sweep.path / "results")
    for name in ("trial_id", "m", "trial", "rre", "status", "solver"):
        assert list(frame[name]) == list(plain[name])
    assert list(frame["network_widths"]) == ["[5, 20]", "[5, 20]", "[5, 30]"]
    np.testing.assert_array_equal(frame["solver_restarts"], [3, 3, np.nan])
    assert list(frame["z"][0]) == [1, 2]
    assert "z" not in load(sweep.path)
    assert list(select(frame, {"network_widths": [5, 30], "network_bias": True})["m"]) == [40]
    assert len(select(frame, {"m": ["20", 40.0]})) == 3


def test_a_trial_counts_once_and_a_result_replaces_an_error(sweep, other):
    sweep.cell(20, [None, 0.2]).write("a")
    sweep.cell(20, [0.1, None]).write("b")
    other.cell(20, [0.1, 0.2, 0.3]).write()
    assert list(load(sweep.path)["rre"]) == [0.1, 0.2]
    assert list(load(sweep.path, other.path)["rre"]) == [0.1, 0.2, 0.3]
    assert list(load([sweep.path, sweep.path])["rre"]) == [0.1, 0.2]


def test_runs_whose_labels_hide_different_content_stay_apart(sweep, other):
    for m in (20, 40):
        sweep.cell(m, [0.1] * 2, config={"network_weights": "aa"})
        other.cell(m, [0.4] * 2, config={"network_weights": "bb"})
    table = summarise(load(sweep.write(), other.write()))
    assert list(table["network_weights"]) == ["aa", "aa", "bb", "bb"]
    np.testing.assert_allclose(table["gmean"], [0.1, 0.1, 0.4, 0.4])


def test_content_that_no_column_shows_becomes_a_variant(sweep, other):
    sweep.cell(20, [0.1], content="old data").cell(40, [0.1], content="old data")
    other.cell(40, [0.4], content="new data").cell(60, [0.4], content="new data")
    table = summarise(load(sweep.write(), other.write()))
    assert list(zip(table["variant"], table["m"], strict=True)) == [(1, 20), (1, 40), (2, 40), (2, 60)]


def test_a_renamed_entry_keeps_its_trials(sweep):
    sweep.cell(20, [0.1], solver="old", config={"solver_kind": "lm"}).write("a")
    sweep.cells.clear()
    sweep.cell(20, [0.1, 0.2], solver="new", config={"solver_kind": "lm"})
    del sweep.rows[0]
    assert list(load(sweep.write("b"))["solver"]) == ["new", "new"]


def test_files_merged_while_they_are_read_lose_nothing(sweep, monkeypatch):
    for m in (20, 40, 60):
        sweep.cell(m, [0.1, 0.2]).write(f"part-{m}")
    read = Output.read_table

    def merging(output, name, columns=None):
        if name.endswith("part-40.parquet") and output.exists(name):
            for m in (20, 40, 60):
                sweep.cell(m, [0.1, 0.2])
                output.delete(f"results/part-{m}.parquet")
            sweep.write("merged")
        return read(output, name, columns)

    monkeypatch.setattr(Output, "read_table", merging)
    assert list(load(sweep.path)["m"]) == [20, 20, 40, 40, 60, 60]


def test_a_damaged_file_is_named_and_its_trials_show_as_pending(sweep, capsys):
    sweep.cell(20, [0.1], coherence=0.9).write("good")
    sweep.cell(40, [0.1, 0.2]).write("bad")
    (sweep.path / "results/bad.parquet").write_bytes(b"PAR1 torn")
    table = summarise(load(sweep.path, pending=True))
    assert "bad.parquet" in capsys.readouterr().err
    assert list(table["pending"]) == [0, 2]
    assert list(table["coherence"]) == [0.9, 0.9]
    assert np.isnan(table["success"][1])


def test_wrong_input_is_named(sweep, tmp_path):
    with pytest.raises(InputError, match="holds no sweep"):
        load(tmp_path / "absent")
    frame = load(sweep.cell(20, [0.1]).write())
    with pytest.raises(InputError, match="Did you mean 'solver'"):
        select(frame, {"solvr": "lm"})
    with pytest.raises(InputError, match="no trial has m = 30"):
        select(frame, {"m": [20, 30]})
    with pytest.raises(InputError, match=r"gcs_analysis\.load"):
        summarise(pd.read_parquet(sweep.path / "results"))


def test_importing_is_cheap_and_nothing_loads_torch_or_ray():
    script = """
import sys, gcs_analysis
assert not {"numpy", "pandas", "matplotlib"} & set(sys.modules)
for name in gcs_analysis.__all__:
    getattr(gcs_analysis, name)
assert not {"torch", "ray", "matplotlib.pyplot"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr == ""
