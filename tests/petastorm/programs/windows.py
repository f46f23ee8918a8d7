"""Reads windows of a time series that has gaps and spans two row groups."""

import numpy as np
from petastorm import make_reader
from petastorm.codecs import NdarrayCodec, ScalarCodec
from petastorm.etl.dataset_metadata import materialize_dataset
from petastorm.ngram import NGram
from petastorm.unischema import Unischema, UnischemaField, dict_to_spark_row
from pyspark.sql.types import LongType

Drive = Unischema(
    "Drive",
    [
        UnischemaField("time", np.int64, (), ScalarCodec(LongType()), False),
        UnischemaField("scan", np.float32, (4,), NdarrayCodec(), False),
    ],
)


def main(spark, url):
    times = np.cumsum(np.random.RandomState(1).choice([1, 2, 2, 9], 40)).tolist()
    with materialize_dataset(spark, url, Drive):
        rows = [dict_to_spark_row(Drive, {"time": t, "scan": np.full(4, t, np.float32)}) for t in times]
        spark.createDataFrame(rows, Drive.as_spark_schema()).write.parquet(url)

    found = []
    for overlap in (True, False):
        ngram = NGram({-1: [Drive.time], 1: [Drive.time, "sc.*"]}, 2, Drive.time, overlap)
        with make_reader(url, schema_fields=ngram, reader_pool_type="dummy") as reader:
            windows = sorted(reader, key=lambda window: window[-1].time)
        found.append([{offset: row._asdict() for offset, row in window.items()} for window in windows])
    return found
