"""Runnable jobs. Each is written once, and runs under `spark-submit` or on a Dask scheduler."""
