from msgspec.structs import replace

from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.events import StepEnd


def as_failed(end: StepEnd, error: ErrorInfo) -> StepEnd:
    """The same step, marked as failed. It keeps its content, usage and cost."""
    message = replace(end.message, status="failed", reason=None)
    return replace(end, status="failed", reason=None, error=error, message=message)
