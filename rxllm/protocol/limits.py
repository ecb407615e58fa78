"""How much a server may send, and how long it may take."""

from msgspec import Struct
from msgspec.structs import asdict

from rxllm.protocol.errors import MisuseError

MIB = 1024 * 1024


class Limits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How much a server may send. A response past a limit fails the step as `invalid-response`.

    Args:
        event_bytes: The size of one event.
        response_bytes: The size of the whole response.
        json_depth: How deeply JSON may nest.
        error_body_bytes: How much of an error's body is read. The rest is dropped.

    Example:
        ```python
        from rxllm import Limits, pipelines, sources

        await pipelines.complete(sources.fake("Noon."), "Tide?", limits=Limits(response_bytes=1_000_000))
        ```
    """

    event_bytes: int = 64 * MIB  # real image events reach 3 MB
    response_bytes: int = 256 * MIB
    json_depth: int = 200
    error_body_bytes: int = MIB


DEFAULT_LIMITS = Limits()


def check_seconds(*, may_be_zero: bool = False, **durations: float | None) -> None:
    """Refuses a duration that is negative, NaN or no number. `None` passes: it means no limit."""
    for name, seconds in durations.items():
        is_duration = isinstance(seconds, int | float) and (seconds >= 0 if may_be_zero else seconds > 0)
        if seconds is not None and not is_duration:
            least = "from 0 up" if may_be_zero else "above 0"
            raise MisuseError(f"{name} is a number of seconds {least}, not {seconds!r}.")


class Timeouts(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Seconds that one request of `sources.chat` may take. `None` is no limit.

    The defaults leave room for a model that thinks in silence for minutes.

    Args:
        connect: To make the connection.
        first_output: Until the first text, reasoning or tool call.
        silence: With no sign of life, once output has begun.
        total: For the whole request.

    Example:
        ```python
        from rxllm import Timeouts, pipelines, sources

        await pipelines.complete(sources.fake("Noon."), "Tide?", timeouts=Timeouts(first_output=20))
        ```
    """

    connect: float = 30
    first_output: float | None = 900
    silence: float | None = 600
    total: float | None = None

    def __post_init__(self) -> None:
        check_seconds(**asdict(self))
