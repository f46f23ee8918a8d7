"""Reads for a long time from an S3 server that fails, through kills and changing layouts."""
