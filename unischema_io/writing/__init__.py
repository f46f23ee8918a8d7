"""Checking, encoding and writing: the part that every engine runs."""
