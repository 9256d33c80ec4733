import errno
import itertools
import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from gcs_ray.storage.output import Output
from gcs_ray.sweep.execute.worker import Worker
from gcs_ray.sweep.store.results import FAN_IN, Store


@pytest.fixture
def table(sweep):
    sweep.write(trials=150, m=6).run()
    return pq.read_table(sweep.out / "results")


def stored_ids(folder):
    return pd.read_parquet(folder / "results").trial_id.tolist()


def test_many_writes_leave_few_files(table, tmp_path):
    store, most = Store(output := Output(tmp_path / "many")), 0
    for row in range(len(table)):
        store.append(table.slice(row, 1))
        store.compact()
        most = max(most, len(output.result_files()))
    assert most <= 2 * FAN_IN
    assert sorted(stored_ids(tmp_path / "many")) == sorted(table["trial_id"].to_pylist())


@pytest.mark.parametrize("operations", [0, 1, 2, FAN_IN])
def test_a_kill_at_any_point_of_a_merge_loses_nothing(table, tmp_path, operations):
    store, count = Store(output := Output(tmp_path / "killed")), itertools.count()
    for part in range(FAN_IN):
        store.append(table.slice(5 * part, 5))

    def dying(operation):
        def attempt(*arguments):
            if next(count) == operations:
                raise KeyboardInterrupt
            return operation(*arguments)

        return attempt

    output.write, output.delete = dying(output.write), dying(output.delete)
    with pytest.raises(KeyboardInterrupt):
        store.compact()
    Store(Output(tmp_path / "killed")).refresh()
    assert sorted(stored_ids(tmp_path / "killed")) == sorted(table["trial_id"].to_pylist()[: 5 * FAN_IN])


def test_two_writers_that_cannot_see_each_other_end_with_each_trial_once(table, tmp_path):
    rng, stores = np.random.default_rng(0), [Store(Output(tmp_path / "shared")) for _ in range(2)]
    written = set()
    for _ in range(60):
        store, rows = stores[rng.integers(2)], table.slice(int(rng.integers(140)), 6)
        store.append(rows)
        written |= set(rows["trial_id"].to_pylist())
        store.refresh() if rng.random() < 0.1 else store.compact()
    stores[0].refresh()
    assert sorted(stored_ids(tmp_path / "shared")) == sorted(written)


@pytest.mark.parametrize("damage", ["truncated", "empty", "one bit"])
def test_a_damaged_file_is_named_set_aside_and_computed_again(new_sweep, damage):
    sweep, whole = new_sweep().write(), new_sweep("whole").write(trials=6)
    sweep.run()
    (victim,) = sweep.out.glob("results/*.parquet")
    sweep.write(trials=6).run()
    content = bytearray(victim.read_bytes())
    if damage == "one bit":
        column = next(
            c for c in pq.read_metadata(victim).to_dict()["row_groups"][0]["columns"] if "z" in c["path_in_schema"]
        )
        content[column["data_page_offset"] + column["total_compressed_size"] - 9] ^= 1
    else:
        del content[len(content) // 2 * (damage == "truncated") :]
    victim.write_bytes(content)
    assert victim.name in sweep.command("status", sweep.out).output
    said = sweep.run()
    assert victim.name in said and "Computed 6;" in said
    assert [path.read_bytes() for path in sweep.out.glob("damaged/*")] == [content]
    whole.run()
    sweep.assert_same_rows(whole)


def test_the_rows_alone_are_enough_to_resume(sweep):
    sweep.write().run()
    shutil.rmtree(sweep.out / "runs")
    (sweep.out / "plan.parquet").unlink()
    (sweep.out / "sweep.json").write_text('{"format": 1, "sp')
    assert "restarts was 9" in sweep.write(solvers=[{"kind": "lm", "restarts": 1}]).run(status=2)
    assert "Computed 2;" in sweep.write(trials=4).run()


def test_files_that_are_not_ours_to_read_are_left_alone(sweep, table):
    foreign = sweep.out / "results" / "mine.parquet"
    pd.DataFrame({"a": [1]}).to_parquet(foreign)
    assert "not written by gcs-ray" in sweep.run(status=2)
    pq.write_table(table.replace_schema_metadata({"gcs_ray.format": "99"}), foreign)
    assert "upgrade gcs-ray" in sweep.run(status=2)
    assert foreign.exists()


def test_a_full_disk_stops_with_its_reason_and_the_sweep_goes_on(sweep):
    sweep.write().run()

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Worker, "run", lambda *given, run=Worker.run: patch.setattr("os.fsync", full) or run(*given))
        assert "No space left on device" in sweep.write(trials=5).run(status=1)
    assert len(sweep.rows()) == 6 and not list(sweep.out.glob(".*"))
    assert "Computed 4;" in sweep.run()
