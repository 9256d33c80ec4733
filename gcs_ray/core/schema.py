"""The columns of an output's Parquet files.

Format 1 lacks the columns of ROWS that follow `x_hat`, those of metrics and of a solver's own numbers, and revisions
in `config`. Such a file reads as one of format 2 in which they are null.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

FORMAT = 2
FORMAT_KEY = b"gcs_ray.format"
LABELS = ("network", "measurement", "signal", "solver")
CELL_ID_LENGTH = 16
# The `network` and `network_kind` of a baseline that was computed once for all networks with its n. Its k is 0.
NO_NETWORK = "none"
# The column of a trial's iterates, and the fields of each.
HISTORY, HISTORY_CLOCKS, HISTORY_SCORES = "history", ("iterations", "seconds"), ("rre", "mse", "psnr", "residual")
ITERATE = pa.struct([("iterations", pa.int64()), *((name, pa.float64()) for name in ("seconds", *HISTORY_SCORES))])

_CELL_FIELDS = [
    *((label, pa.string()) for label in LABELS),
    ("m", pa.int64()),
    ("k", pa.int64()),
    ("n", pa.int64()),
    ("noise", pa.float64()),
    ("config", pa.string()),
]
# A cell is one value of m for one network, measurement, signal and solver. A trial's id is "{cell_id}-{trial}".
CELLS = pa.schema([("cell_id", pa.string()), *_CELL_FIELDS, ("trials", pa.int64())])
# The plan of a tuned sweep goes on with these: how many first trials of each cell serve for tuning, and the columns
# that are tuned there, with spaces between them. The analysis shows the chosen values under TUNED_PREFIX.
TUNING, TUNED_PREFIX = pa.schema([("tuning", pa.int64()), ("tuned", pa.string())]), "tuned_"
ROWS = pa.schema(
    [
        ("trial_id", pa.string()),
        *_CELL_FIELDS,
        ("trial", pa.int64()),
        ("coherence", pa.float64()),
        ("status", pa.string()),
        ("rre", pa.float64()),
        ("latent_rre", pa.float64()),
        ("representation_rre", pa.float64()),
        ("mse", pa.float64()),
        ("psnr", pa.float64()),
        ("residual", pa.float64()),
        ("true_residual", pa.float64()),
        ("iterations", pa.int64()),
        ("starts", pa.int64()),
        ("seconds", pa.float64()),
        ("error", pa.string()),
        ("z", pa.list_(pa.float64())),
        ("shape", pa.list_(pa.int64())),
        ("x_true", pa.list_(pa.float32())),
        ("x_hat", pa.list_(pa.float32())),
        ("representation_residual", pa.float64()),
        ("item", pa.int64()),
        ("run", pa.string()),
        ("metrics", pa.string()),
        ("trace", pa.list_(pa.float64())),
        (HISTORY, pa.list_(ITERATE)),
        ("device", pa.string()),
    ]
)
# Text that repeats from row to row. In memory it is always held as a dictionary, which keeps a row small.
REPEATED_TEXT = (*LABELS, "config", "status", "error", "run", "metrics", "device")


def complete(table: pa.Table, columns: Sequence[str] = ()) -> pa.Table:
    """Rows with these `columns`, or else with those of ROWS and any others of their own. One that they lack is null."""
    columns = columns or [*ROWS.names, *sorted(set(table.column_names) - set(ROWS.names))]

    def column(name: str) -> pa.ChunkedArray | pa.Array:
        if name in table.schema.names:
            values = table[name]
        else:
            values = pa.nulls(len(table), ROWS.field(name).type if name in ROWS.names else pa.float64())
        return values.dictionary_encode() if name in REPEATED_TEXT else values

    return pa.table({name: column(name) for name in columns})


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    """The rows of all, with every column that any has."""
    return complete(pa.concat_tables(tables, promote_options="default"))


def repeated(text: str | None, count: int) -> pa.Array:
    """A column that has the same text in every row."""
    return pa.array([text], pa.string()).dictionary_encode().take(np.zeros(count, np.int32))


def error_rows(count: int, message: str) -> pa.RecordBatch:
    return pa.record_batch({"status": repeated("error", count), "error": repeated(message, count)})
