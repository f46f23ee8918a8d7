"""The Spark and Dask engines."""
