"""A user's Python function on rows or batches."""

from unischema_io.readers.transforms.spec import TransformSpec, edit_field, transform_schema
from unischema_io.readers.transforms.stage import Transform

__all__ = ["Transform", "TransformSpec", "edit_field", "transform_schema"]
