"""PyCarbon's entry points, over CarbonData or Parquet. They take the keywords of the Petastorm mirror too."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from unischema_io import petastorm
from unischema_io.petastorm.etl.dataset_metadata import PetastormMetadataError, get_schema
from unischema_io.petastorm.reader import Reader
from unischema_io.schema import Unischema
from unischema_io.storage.store import scheme_of
from unischema_io.writing.indexing import index_dataset


def make_carbon_reader(dataset_url: Any, **keywords: Any) -> Reader:
    """Read the decoded rows of a dataset that has a Unischema."""
    reader = petastorm.make_reader(dataset_url, **_translated(dataset_url, **keywords))
    try:
        get_schema(reader.dataset)
    except PetastormMetadataError:
        reader.close()
        raise RuntimeError(
            "The dataset has no Unischema. To read it, use make_batch_carbon_reader."
        ) from None
    return reader


def make_batch_carbon_reader(dataset_url: Any, **keywords: Any) -> Reader:
    """Read batches of about a blocklet, as they are stored."""
    return petastorm.make_batch_reader(dataset_url, **_translated(dataset_url, **keywords))


def make_reader(
    dataset_url: Any = None,
    workers_count: int | None = None,
    results_queue_size: int = 100,
    num_epochs: int | None = 1,
    obs_client: Any = None,
    shuffle: bool = True,
    schema_fields: Any = None,
    is_batch: bool = True,
    reader_pool_type: str = "thread",
    data_format: str = "carbon",
    cache_properties: Mapping[str, Any] | None = None,
    **properties: Any,
) -> Reader:
    """Read batches, or rows with `is_batch=False`. The files' extension says what their format is."""
    if not isinstance(is_batch, bool):
        raise ValueError(f"is_batch must be True or False, but is {is_batch!r}.")
    if data_format not in ("carbon", "parquet"):
        raise NotImplementedError(f"data_format must be 'carbon' or 'parquet', but is {data_format!r}.")
    return (make_batch_carbon_reader if is_batch else make_carbon_reader)(
        dataset_url,
        workers_count=workers_count,
        num_epochs=num_epochs,
        schema_fields=schema_fields,
        reader_pool_type=reader_pool_type,
        **{
            "shuffle_blocklets": shuffle,
            **_credentials(obs_client),
            **(cache_properties or {}),
            **properties,
        },
    )


def make_data_loader(reader: Reader, *arguments: Any, **keywords: Any) -> Any:
    """A `unischema_io.petastorm.pytorch.DataLoader`."""
    from unischema_io.petastorm.pytorch import DataLoader

    return DataLoader(reader, *arguments, **keywords)


def make_dataset(reader: Reader) -> Any:
    """A `tf.data.Dataset` of the reader's rows or batches."""
    from unischema_io.petastorm.tf_utils import make_petastorm_dataset

    return make_petastorm_dataset(reader)


def make_tensor(reader: Reader, shuffling_queue_capacity: int = 0, min_after_dequeue: int = 0) -> Any:
    """For `tf.compat.v1` graphs: tensors that hold the next row or batch in each run of a session."""
    from unischema_io.petastorm import tf_utils

    return tf_utils.tf_tensors(reader, shuffling_queue_capacity, min_after_dequeue)


make_pycarbon_dataset, tf_tensors = make_dataset, make_tensor


@contextmanager
def materialize_dataset_carbon(
    spark: Any, dataset_url: str, schema: Unischema, blocklet_size_mb: int | None = None, **keywords: Any
) -> Iterator[None]:
    """Record `schema` for the files that the block writes. `keywords` are the readers' for object stores."""
    options = _translated(dataset_url, **keywords).get("storage_options")
    if blocklet_size_mb is None:
        yield
    else:
        from unischema_io.spark_jobs.spark_session import session_settings

        sizes = {
            "carbon.blockletgroup.size.in.mb": blocklet_size_mb,
            "parquet.block.size": blocklet_size_mb << 20,
        }
        with session_settings(spark, sizes):
            yield
    index_dataset(dataset_url, schema, storage_options=options)


def _translated(
    url: Any,
    shuffle_blocklets: bool = True,
    blocklet_selector: Any = None,
    reader_engine: str | None = None,
    key: str | None = None,
    secret: str | None = None,
    endpoint: str | None = None,
    proxy: str | None = None,
    proxy_port: int | str | None = None,
    **keywords: Any,
) -> dict[str, Any]:
    if reader_engine == "experimental_reader_v2":
        raise NotImplementedError("There is no experimental_reader_v2. Leave reader_engine out.")
    if reader_engine not in (None, "reader_v1"):
        raise ValueError(f"Supported reader_engine values are 'reader_v1' and None, not {reader_engine!r}.")
    if keywords.get("cache_type") == "memory-cache":
        keywords |= {"cache_type": "memory", "cache_location": None}
    first = url[0] if isinstance(url, list) and url else url
    if scheme_of(str(first)) == "s3":
        store: dict[str, Any] = {
            "key": key,
            "secret": secret,
            "endpoint_url": endpoint and _url(endpoint, "https"),
        }
        if proxy:
            address = _url(f"{proxy}:{proxy_port}" if proxy_port else proxy, "http")
            store["config_kwargs"] = {"proxies": {"http": address, "https": address}}
        given = {name: value for name, value in store.items() if value}
        keywords["storage_options"] = {**given, **(keywords.get("storage_options") or {})}
    return {"shuffle_row_groups": shuffle_blocklets, "rowgroup_selector": blocklet_selector, **keywords}


def _credentials(client: Any) -> dict[str, Any]:
    """The settings of an `obs.ObsClient`, whose store speaks S3."""
    if client is None:
        return {}
    try:
        keys = client.securityProvider
        endpoint = f"{'https' if client.is_secure else 'http'}://{client.server}:{client.port}"
        found = {"key": keys.access_key_id, "secret": keys.secret_access_key, "endpoint": endpoint}
    except AttributeError:
        raise ValueError(f"obs_client must be an obs.ObsClient, not a {type(client).__name__}.") from None
    if token := getattr(keys, "security_token", None):
        found["storage_options"] = {"token": token}
    return found | {
        "proxy": getattr(client, "proxy_host", None),
        "proxy_port": getattr(client, "proxy_port", None),
    }


def _url(address: str, scheme: str) -> str:
    return address if "://" in address else f"{scheme}://{address}"
