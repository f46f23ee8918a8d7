"""The steps of a lazy pipeline. `Dataset` puts them together."""
