"""A provider's failure is data, `ErrorInfo`. Exceptions are for sinks that must raise, and for misuse."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

if TYPE_CHECKING:
    from rxllm.protocol.messages import Message

ErrorKind = Literal[
    "auth",
    "rate-limit",
    "overloaded",
    "context-overflow",
    "invalid-request",
    "not-found",
    "network",
    "timeout",
    "truncated-stream",
    "invalid-response",
    "provider-error",
]


class ErrorInfo(Struct, frozen=True, gc=False, omit_defaults=True, repr_omit_defaults=True):
    """Why a step failed.

    Args:
        kind: "auth", "rate-limit", "overloaded", "context-overflow", "invalid-request", "not-found",
            "network", "timeout", "truncated-stream", "invalid-response" or "provider-error".
        message: What went wrong, for a person to read.
        retryable: Whether the same request may succeed later.
        retry_after: The seconds that the provider asked us to wait.
        status: The HTTP status.
        request_id: The provider's id for the request.
        code: The provider's own name for the error.

    Example:
        ```python
        from rxllm import ErrorInfo, sinks, sources

        end = await sources.chat(sources.fake(ErrorInfo("auth", "Bad key.")), "Hi").pipe(sinks.result())
        assert end.error and end.error.kind == "auth"
        ```
    """

    kind: ErrorKind
    message: str
    retryable: bool = False
    retry_after: float | None = None
    status: int | None = None
    request_id: str | None = None
    code: str | None = None


TRUNCATED = ErrorInfo("truncated-stream", "The stream ended before the provider finished.", retryable=True)


class RxllmError(Exception):
    """The base of all of rxllm's exceptions.

    Example:
        ```python
        from rxllm import MisuseError, RxllmError, StreamError

        assert issubclass(StreamError, RxllmError) and issubclass(MisuseError, RxllmError)
        ```
    """


class StreamError(RxllmError):
    """A step failed, and the sink or operator has no `step.end` to report that in.

    Args:
        error: Why it failed. Its `kind` is also this exception's `kind`.
        partial: The message as far as it had arrived.

    Example:
        ```python
        from rxllm import ErrorInfo, StreamError, pipelines, sources

        try:
            await pipelines.complete(sources.fake(["At", ErrorInfo("network", "Cut.")]), "Tide?")
        except StreamError as error:
            assert error.kind == "network" and error.partial and error.partial.text == "At"
        ```
    """

    def __init__(self, error: ErrorInfo, partial: "Message | None" = None) -> None:
        super().__init__(error, partial)
        self.error = error
        self.kind = error.kind
        self.partial = partial

    def __str__(self) -> str:
        return f"{self.kind}: {self.error.message}"


class MisuseError(RxllmError, ValueError):
    """The program asked for something that cannot work. The message says what to change.

    Example:
        ```python
        from rxllm import MisuseError, Timeouts

        try:
            Timeouts(total=-1)
        except MisuseError as error:
            print(error)
        ```
    """


class ProtocolError(RxllmError):
    """A stream broke the event grammar. `ops.check_protocol` raises it.

    Example:
        ```python
        import reactivex

        from rxllm import ProtocolError, TextDelta, operators, sinks

        try:
            await reactivex.of(TextDelta(0, "Hi")).pipe(operators.check_protocol(), sinks.result())
        except ProtocolError as error:
            print(error)
        ```
    """


def unknown_name(what: str, name: object, known: Iterable[str]) -> MisuseError:
    """An error that suggests the nearest names, or lists them all when none is near."""
    from difflib import get_close_matches

    names = sorted(known)
    near = get_close_matches(str(name).lower(), names)
    hint = f"Did you mean {' or '.join(map(repr, near))}?" if near else f"Choose from: {', '.join(names)}."
    return MisuseError(f"Unknown {what} {name!r}. {hint}")


def missing_extra(feature: str, extra: str) -> ImportError:
    """The error for a feature whose optional dependencies are not installed."""
    return ImportError(
        f'{feature} needs the "{extra}" extra. Add [{extra}] to the wheel or URL that you installed, '
        f'or in a clone: pip install ".[{extra}]"'
    )


class ConnectTimeoutError(TimeoutError):
    """No connection was made in time, so the request was not sent."""


CANNOT_CONNECT = "Cannot connect to"  # begins the note on an `OSError` from making a connection

_CONNECT_ERRORS = ("ConnectTimeoutError", "ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError")
_NETWORK_LIBRARIES = {"aiohttp", "httpx", "httpx2", "httpcore", "httpcore2", "urllib3", "http", "h11"}
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/\s]*@")
_MOST_CAUSES = 8


def transport_failure(error: BaseException) -> ErrorInfo | None:
    """What an exception from reading bytes means for the step. `None` if it is a bug, not a failure."""
    if isinstance(error, StreamError):
        return error.error
    classes = type(error).__mro__
    libraries = {each.__module__.partition(".")[0] for each in classes}
    if not isinstance(error, OSError | EOFError) and not libraries & _NETWORK_LIBRARIES:
        return None
    # Classes are matched by name, so that no network library has to be imported.
    names = " ".join(each.__name__ for each in classes)
    origin = _origin(error)
    message = " ".join([*getattr(error, "__notes__", ()), _described(error)])
    if str(origin) not in message or type(origin).__name__ not in message:
        message += f" (caused by {_described(origin)})"
    message = _LOGIN_IN_URL.sub("", message)
    if "Timeout" in names:
        # Once a request has been sent, the model may be at work on it, and a repeat would be billed too.
        return ErrorInfo("timeout", message, retryable="Connect" in type(error).__name__ or "Pool" in names)
    if "DecodingError" in names or "content-encoding" in message:
        return ErrorInfo("invalid-response", message)
    if "InvalidURL" in names or "UnsupportedProtocol" in names or "NonHttpUrl" in names:
        return ErrorInfo("invalid-request", f"The base URL is not a valid http or https URL ({message}).")
    is_untrusted = "Certificate" in names or "CertVerification" in message
    return ErrorInfo("network", message, retryable=not is_untrusted)


def was_never_sent(error: Exception) -> bool:
    """Whether a transport failed while it connected, or itself refused the request, as for a proxy."""
    if isinstance(error, StreamError | ConnectionRefusedError) or type(error).__name__ in _CONNECT_ERRORS:
        return True
    return any(note.startswith(CANNOT_CONNECT) for note in getattr(error, "__notes__", ()))


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _origin(error: BaseException) -> BaseException:
    """The `OSError` that caused a library's error, whose own text is often empty. If none did, `error`."""
    cause: BaseException | None = error
    origin = error
    for _ in range(_MOST_CAUSES):
        if cause is None:
            break
        if isinstance(cause, OSError):
            origin = cause
            if cause.errno or isinstance(cause, TimeoutError):
                break
        if isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        else:
            # The context of an OSError may be anything that the caller happened to be handling.
            cause = cause.__cause__ or (None if isinstance(cause, OSError) else cause.__context__)
    return origin
