"""Spark's daemon with the slow imports done, so that a worker which replaces a failed one starts at once."""

import importlib
import runpy

for module in ("pandas", "pyarrow.parquet", "pyspark.worker", "unischema_io.spark_jobs.spark"):
    importlib.import_module(module)
runpy.run_module("pyspark.daemon", run_name="__main__")
