"""What Petastorm stores beside its Parquet files, read without Petastorm and without running any of it."""
