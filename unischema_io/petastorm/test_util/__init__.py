"""Aids for the tests of programs that read datasets."""
