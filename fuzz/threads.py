"""Every threaded path into the native code, for ThreadSanitizer. A read must equal one without threads."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np

from fuzz.targets.base import fresh_folder, plain
from fuzz.targets.images import encoded, field_of
from unischema_io import Unischema, UnischemaField, augment, col, make_batch_reader, write_dataset
from unischema_io.formats import scanning

ROWS = 30_000


def cases() -> list[tuple[object, int, dict]]:
    """Each has a source, a batch size and options."""
    folder, ids = fresh_folder(), np.arange(ROWS)
    table = {
        "id": ids,
        "x": ids.astype(np.float32),
        "row": np.tile(ids[:, None], 40),
        "name": ids.astype(str),
    }
    table["sometimes"] = np.ma.masked_where(ids % 5 == 0, ids)
    for format in ("parquet", "recordio-protobuf", "tfrecord"):
        write_dataset(
            table, folder / format, format=format, row_group_size_mb=0.5, shuffle=True, progress=False
        )
    files = [encoded(150, 140 + n, kind) for n in range(4) for kind in ("jpeg", "png")] * 6
    schema = Unischema("photos", [UnischemaField("id", np.int64), field_of()])
    write_dataset({"id": ids[: len(files)], "image": files}, folder / "images", schema, progress=False)
    (folder / "rows.csv").write_text("id,x,name\n" + "".join(f"{n},{n / 4},n{n}\n" for n in ids))
    (folder / "rows.pbr").write_bytes(next(folder.glob("recordio-protobuf/*.pbr")).read_bytes())
    crops = {"image": [augment.RandomResizedCrop(32), augment.RandomContrast(0.3), augment.Normalize()]}
    return [
        *((folder / name, 500, {}) for name in ("parquet", "recordio-protobuf", "tfrecord", "rows.pbr")),
        (folder / "rows.csv", 500, {}),
        (folder / "rows.csv", 500, {"schema_fields": ["id", "x"]}),
        (folder / "parquet", 500, {"schema_fields": ["id", "x", "sometimes"], "memory_limit": 2**21}),
        (folder / "parquet", 500, {"predicate": col("x") > 100, "num_epochs": 2}),
        (folder / "parquet", 500, {"shuffle": "global", "cache_location": folder / "cache"}),
        (folder / "images", 8, {"augment": crops}),
        (folder / "images", 4, {"augment": crops, "predicate": col("id") < 12}),
        (folder / "images", 8, {"augment": crops, "cache_decoded": True, "cache_location": folder / "cache"}),
    ]


def outline(source: object, batch_size: int, options: dict) -> list:
    with make_batch_reader(source, batch_size, **options) as reader:
        return [[each.tobytes() if each.dtype != object else plain(each[:2]) for each in b] for b in reader]


def main(seconds: str) -> None:
    """One round at least. Two readers run at once, each with several workers."""
    scanning.SPAN_BYTES = 2**17  # So that small files are scanned in parallel too.
    deadline, prepared = time.monotonic() + float(seconds), cases()
    for seed in count():
        for source, batch_size, options in prepared:
            scanning.forget_scans()
            threaded = [options | {"seed": seed, "workers_count": workers} for workers in (3, 6)]
            with ThreadPoolExecutor(2) as pool:
                found = list(pool.map(outline, [source] * 2, [batch_size] * 2, threaded))
            alone = outline(source, batch_size, options | {"seed": seed, "reader_pool_type": "dummy"})
            assert found == [alone, alone], (source, options)
        if time.monotonic() > deadline:
            print(f"No race in {seed + 1} rounds of {len(prepared)} reads")
            return
