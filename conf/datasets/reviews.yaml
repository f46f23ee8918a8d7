# unischema-io build conf/datasets/reviews.yaml
name: reviews
classifier: en
version: 1.0.0
description: Made-up product reviews.
dataset_format: csv
dataset_urls:
  train: sources/reviews.csv
datamap:
  review: text
  verdict: label
features:
  text: text
  label: {type: label, names: [bad, good]}
  stars: {dtype: int8, nullable: true}
