"""Several readers as one."""

from unischema_io.readers.mixing.weighted import WeightedSamplingReader

__all__ = ["WeightedSamplingReader"]
