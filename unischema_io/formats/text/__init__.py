"""Formats with a row a line: CSV, JSON Lines and plain text."""
