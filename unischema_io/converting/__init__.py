"""Copies any source into a dataset, and packs or resizes its images on the way."""
