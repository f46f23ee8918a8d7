"""From Spark and Dask to a training loop: plain Parquet, read fast and exactly."""
