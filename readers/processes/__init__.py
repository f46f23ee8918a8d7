"""Worker processes, for the Python code that would hold the GIL on threads."""

from unischema_io.readers.processes.team import Offload, Processes

__all__ = ["Offload", "Processes"]
