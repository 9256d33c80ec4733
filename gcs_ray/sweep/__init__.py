"""From a spec to rows of Parquet. `run.py` ties together `spec/` (what to compute), `store/` and `execute/`."""
