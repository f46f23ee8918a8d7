# For the client, the scheduler and the workers: export DASK_CONFIG=conf/dask.yaml

dataframe:
  # Otherwise Dask turns the arrays and bytes in object columns into text.
  convert-string: false

distributed:
  scheduler:
    # How many workers may die under one task. Only one attempt at a partition is committed.
    allowed-failures: 5
  comm:
    retry:
      count: 3
