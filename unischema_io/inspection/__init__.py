"""Looks at a dataset: what it holds, whether it is whole, and how fast it reads. Reports are JSON values."""
