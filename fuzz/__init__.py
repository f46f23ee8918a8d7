"""Fuzzing of the parsers, and the sanitizers. CONTRIBUTING.md says how to run it."""
