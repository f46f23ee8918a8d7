"""The read engine and its framework adapters."""
