"""CarbonData V3 files, read without Java."""
