"""The `rxllm` logger."""

import logging

from rxllm.protocol.events import StepEnd

logger = logging.getLogger("rxllm")


def log_handled(level: int, message: str, error: BaseException | None = None, **ids: str | None) -> None:
    """For what the stream also reports. With no handler set up, Python would print it a second time."""
    if logger.isEnabledFor(level) and logger.hasHandlers():
        known = ", ".join(f"{name}={value!r}" for name, value in ids.items() if value)
        logger.log(level, "%s (%s)", message, known, exc_info=error, extra=ids)


def log_step(level: int, what: str, end: StepEnd) -> None:
    if error := end.error:
        ids = {
            "model": end.message.model,
            "request_id": error.request_id,
            "response_id": end.message.response_id,
        }
        log_handled(level, f"{what}: {error.kind}: {error.message!r}", None, **ids)
