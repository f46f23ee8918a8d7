"""Reads a config's build through a `seqio.Task`, and prints the labels. It runs in seqio's environment."""

import json
import sys

import seqio

from unischema_io.datasets.seqio import BuildDataSource

source = BuildDataSource(
    json.loads(sys.argv[1]), splits={"train": "train[:90%]", "validation": "train[90%:]"}
)
features = {"text": seqio.Feature(seqio.ByteVocabulary())}
task = seqio.Task("reviews", source, features, [seqio.preprocessors.tokenize, seqio.preprocessors.append_eos])


def labels(split, **options):
    rows = list(task.get_dataset({"text": 8}, split, **options).as_numpy_iterator())
    assert all(features["text"].vocabulary.decode(row["text"]) == f"t{row['label']}" for row in rows)
    return [int(row["label"]) for row in rows]


found = {
    "in order": labels("validation", shuffle=False),
    "shards": [labels("train", seed=3, shard_info=seqio.ShardInfo(index, 2)) for index in range(2)],
    "again": labels("train", seed=3, shard_info=seqio.ShardInfo(0, 2)),
    "twice": labels("validation", num_epochs=2),
}
print(json.dumps(found))
