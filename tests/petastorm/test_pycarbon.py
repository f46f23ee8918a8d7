"""PyCarbon's entry points."""

import shutil
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import unischema_io as uio
from unischema_io import pycarbon

ALL = list(range(40))


def test_rows_and_batches(shelves):
    with pycarbon.make_carbon_reader(
        shelves, shuffle_blocklets=False, schema_fields=["id", "image"]
    ) as reader:
        assert [row.image[0, 0] for row in reader] == [*range(20, 40), *range(20)]
    cache = {"cache_type": "memory-cache", "cache_location": "unused", "cache_size_limit": 10**7}
    with pycarbon.make_reader(
        shelves, num_epochs=2, cache_properties=cache, predicate=uio.col("id") < 5
    ) as reader:
        assert sorted(np.concatenate([batch.id for batch in reader])) == sorted(ALL[:5] * 2)
    reader = pycarbon.make_reader(shelves, schema_fields=["id"], is_batch=False)
    assert (
        sorted(n for batch in pycarbon.make_data_loader(reader, batch_size=7) for n in batch["id"].tolist())
        == ALL
    )
    assert sorted(int(row.id) for row in pycarbon.make_pycarbon_dataset(reader)) == ALL


def test_bad_arguments(shelves):
    for keywords in ({"is_batch": 1}, {"obs_client": "client"}, {"reader_engine": "other"}):
        with pytest.raises(ValueError):
            pycarbon.make_reader(shelves, **keywords)
    for keywords in ({"data_format": "orc"}, {"reader_engine": "experimental_reader_v2"}):
        with pytest.raises(NotImplementedError):
            pycarbon.make_reader(shelves, **keywords)
    for url in (None, 123, []):
        with pytest.raises(ValueError):
            pycarbon.make_carbon_reader(url)


def test_the_schema_is_recorded_around_a_write(tmp_path):
    field = uio.UnischemaField("pair", np.int8, (2,), uio.NdarrayCodec())
    with pycarbon.materialize_dataset_carbon(None, tmp_path, uio.Unischema("Pairs", [field])):
        pq.write_table(
            pa.table({"pair": [field.codec.encode(field, np.int8([1, 2]))]}), tmp_path / "a.parquet"
        )
        with pytest.raises(RuntimeError, match="use make_batch_carbon_reader"):
            pycarbon.make_carbon_reader(tmp_path)
    assert next(pycarbon.make_carbon_reader(tmp_path)).pair.tolist() == [1, 2]


def test_carbondata_files(corpus, tmp_path):
    source = corpus / "carbondata" / "name_age"
    [batch] = pycarbon.make_reader(source.as_uri())
    assert batch.name.dtype.kind == "U" and batch.name[0] in source.with_suffix(".json").read_text()
    schema = uio.Unischema(
        "People", [uio.UnischemaField("name", np.str_), uio.UnischemaField("age", np.int64)]
    )
    with pycarbon.materialize_dataset_carbon(None, tmp_path, schema):
        for file in source.iterdir():
            shutil.copyfile(file, tmp_path / file.name)
    rows = list(pycarbon.make_carbon_reader(tmp_path))
    assert rows == list(zip(batch.name, batch.age, strict=True)) and rows[0].age.dtype == np.int64


def test_keys_for_an_object_store(shelves, s3, monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    s3.fs.put(str(shelves), s3.url.removeprefix("s3://"), recursive=True)
    url, key, secret = s3.url.replace("s3:", "s3a:"), s3.options["key"], s3.options["secret"]
    endpoint = s3.options["endpoint_url"]
    assert len(list(pycarbon.make_carbon_reader(url, key=key, secret=secret, endpoint=endpoint))) == 40
    host, port = endpoint.removeprefix("http://").split(":")
    keys = SimpleNamespace(access_key_id=key, secret_access_key=secret)
    client = SimpleNamespace(securityProvider=keys, is_secure=False, server=host, port=port, proxy_host=None)
    assert len(list(pycarbon.make_reader(url, obs_client=client, is_batch=False))) == 40
    proxied = pycarbon._translated(url, proxy="proxy.invalid", proxy_port=8080)["storage_options"]
    assert proxied["config_kwargs"]["proxies"]["https"] == "http://proxy.invalid:8080"
