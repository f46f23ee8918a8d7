"""SageMaker's Pipe mode: a source that is read once an epoch, from front to back."""

from unischema_io.readers.pipes.fifo import SageMakerPipe
from unischema_io.readers.pipes.reader import PipeReader

__all__ = ["PipeReader", "SageMakerPipe"]
