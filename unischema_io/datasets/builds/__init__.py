"""Datasets that are built once from a config, and then found by name and version."""
