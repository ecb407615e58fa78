"""The four stages from bytes to events, and `decode`, which is all four."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from rxllm.parsing.builder import StepBuilder
from rxllm.parsing.call_tracker import CallTracker
from rxllm.parsing.machine import Framer, Machine, ignore, too_large
from rxllm.parsing.sse import SseFramer
from rxllm.protocol.errors import MisuseError, transport_failure
from rxllm.protocol.events import Event, StepEnd, StepStart
from rxllm.protocol.fragments import End, Fragment, Frame
from rxllm.protocol.limits import DEFAULT_LIMITS, Limits
from rxllm.runtime.flow import Stop
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Operator, operator
from rxllm.wires import get_wire

In = TypeVar("In")
Out = TypeVar("Out")


@in_specs("operator", "limits")
def sse_decode(*, limits: Limits = DEFAULT_LIMITS) -> Operator[bytes, Frame | End]:
    """Bytes to server-sent events. A failure or a cancellation travels on as a last item, `End`.

    Args:
        limits: The largest event and the largest response to accept.

    Example:
        ```python
        from rxllm import operators as ops, sources
        from rxllm.wires import Frame

        frames = sources.from_bytes(b"data: Hi\\n\\n").pipe(ops.sse_decode())
        assert [frame async for frame in frames][0] == Frame("Hi")
        ```
    """
    return _frames(SseFramer, limits)


@in_specs("operator", "wire", "include_raw", "limits")
def parse_wire(
    wire: str, *, include_raw: bool = False, limits: Limits = DEFAULT_LIMITS
) -> Operator[Frame | End, Fragment]:
    """Frames to provider-neutral fragments.

    Args:
        wire: The name of the provider's format, such as "openai-chat".
        include_raw: Whether to emit each of the provider's payloads as a `raw` event too.
        limits: The deepest JSON to accept.

    Example:
        ```python
        from rxllm import operators as ops, sources

        body = b'data: {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}\\n\\n'
        fragments = sources.from_bytes(body).pipe(ops.sse_decode(), ops.parse_wire("openai-chat"))
        print([fragment async for fragment in fragments])
        ```
    """
    translator = get_wire(wire).translator
    return _driving(lambda: translator(include_raw, limits.json_depth))


@in_specs("operator", "limits")
def track_tool_calls(
    *, limits: Limits = DEFAULT_LIMITS, tools: Mapping[str, str] | None = None
) -> Operator[Fragment, Fragment]:
    """Works out which call each tool-call fragment belongs to, and gives every call its own id.

    Args:
        limits: The deepest JSON to accept in arguments.
        tools: The names of the request's tools as they were sent, each with the name to report.

    Example:
        ```python
        from rxllm import operators as ops, sources

        body = b'data: {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}\\n\\n'
        fragments = sources.from_bytes(body).pipe(ops.sse_decode(), ops.parse_wire("openai-chat"))
        print([fragment async for fragment in fragments.pipe(ops.track_tool_calls())])
        ```
    """
    return _driving(lambda: CallTracker(limits.json_depth, tools or {}))


@in_specs("operator")
def assemble(
    start: StepStart | None = None, amend: Callable[[StepEnd], StepEnd] | None = None
) -> Operator[Fragment, Event]:
    """Fragments to the events of one step.

    Args:
        start: Opens the step at once. Without it, the step opens at the first fragment.
        amend: Edits the `step.end` before it is emitted.

    Example:
        ```python
        from rxllm import operators as ops, sinks, sources

        body = b'data: {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}\\n\\n'
        fragments = sources.from_bytes(body).pipe(ops.sse_decode(), ops.parse_wire("openai-chat"))
        message = await fragments.pipe(ops.track_tool_calls(), ops.assemble(), sinks.final_message())
        assert message.text == "Hi"
        ```
    """
    return _driving(lambda: StepBuilder(start, amend))


@in_specs("operator", "wire", "include_raw", "limits")
def decode(
    wire: str,
    *,
    include_raw: bool = False,
    limits: Limits = DEFAULT_LIMITS,
    start: StepStart | None = None,
    amend: Callable[[StepEnd], StepEnd] | None = None,
    tools: Mapping[str, str] | None = None,
) -> Operator[bytes, Event]:
    """The bytes of one response to events, with the framing that the wire uses.

    Args:
        wire: The name of the provider's format, such as "openai-chat".
        include_raw: Whether to emit each of the provider's payloads as a `raw` event too.
        limits: How much of a response to accept.
        start: Opens the step at once. Without it, the step opens at the first fragment.
        amend: Edits the `step.end` before it is emitted.
        tools: The names of the request's tools as they were sent, each with the name to report.

    Example:
        ```python
        from rxllm import pipelines, sinks, sources

        body = b'data: {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}\\n\\n'
        message = await sources.from_bytes(body).pipe(pipelines.decode("openai-chat"), sinks.final_message())
        assert message.text == "Hi"
        ```
    """
    frame = _frames(get_wire(wire).framer, limits)
    parse = parse_wire(wire, include_raw=include_raw, limits=limits)
    track, build = track_tool_calls(limits=limits, tools=tools), assemble(start, amend)
    return lambda source: build(track(parse(frame(source))))


def _frames(framer: Callable[[int], Framer], limits: Limits) -> Operator[bytes, Frame | End]:
    return operator(lambda: _Framing(framer(limits.event_bytes), limits.response_bytes))


def _driving(machine: Callable[[], Machine[In, Out]]) -> Operator[In, Out]:
    return operator(lambda: _Driving(machine()))


class _Driving(Stage[In, Out]):
    """Runs one of the machines in `parsing/` as a stage."""

    def __init__(self, machine: Machine[In, Out]) -> None:
        self._machine = machine

    def start(self) -> None:
        machine = self._machine
        machine.emit, machine.emit_delta = self.emit, self._shortcut_downstream()
        machine.done = self.complete
        if isinstance(machine, StepBuilder):
            machine.on_identity = self.flow.downstream.notify
        self.on_next = machine.feed  # type: ignore[method-assign]
        self.on_close(self._silence)
        machine.start()
        self.connect()
        self.source = None  # with many streams open, each object that is kept slows the garbage collector

    def on_completed(self) -> None:
        if stop := self.flow.interrupt:
            self.guarded(partial(self.on_next, _ending(stop)))
        self.guarded(self._machine.flush)

    def _silence(self) -> None:
        self._machine.emit = self._machine.emit_delta = self._machine.done = ignore


class _Framing(Stage[bytes, Frame | End]):
    """Cuts bytes into frames, and turns a stop or a network failure into a last item, `End`.

    `End` passes through the later stages, so each of them gives up what it was holding back.
    """

    __slots__ = ("_feeding", "_framer", "_room")

    def __init__(self, framer: Framer, max_bytes: int) -> None:
        self._framer, self._max_bytes = framer, max_bytes
        self._room = max_bytes
        self._feeding = False

    def start(self) -> None:
        self.on_stop(self._stop)
        self.connect()  # even if stopped already, so that a source with something open gets to close it
        self.source = None
        self._stop()

    def on_next(self, chunk: bytes) -> None:
        if self.closed:
            return None
        self._feeding = True
        flow = self.flow
        try:
            if type(chunk) is not bytes:
                chunk = _as_bytes(chunk)
            room = self._room = self._room - len(chunk)
            for frame in self._framer.feed(chunk if room >= 0 else chunk[:room]):
                if flow.interrupt is not None:
                    break
                emit = self.emit
                emit(frame)
                if type(frame) is End:
                    return self.complete()
            self._feeding = False
            if flow.interrupt is not None:
                self._stop()
            elif room < 0:
                self._end(too_large("The response", self._max_bytes, "response_bytes"))
        except Exception as error:  # from downstream, so `on_error` must not take it for the network's
            if self.closed:
                raise
            self.fail(error)

    def on_completed(self) -> None:
        self.guarded(self._stop)
        self.guarded(lambda: self._end(*self._framer.flush()))

    def on_error(self, error: Exception) -> None:
        if failure := transport_failure(error):
            self.guarded(lambda: self._end(*filter(_is_array, self._framer.flush()), End(failure)))
        else:
            self.fail(error)

    def _stop(self) -> None:
        if (stop := self.flow.interrupt) and not self._feeding:
            self._end(_ending(stop))

    def _end(self, *last: Frame | End) -> None:
        self._feeding = True
        for frame in last:
            self.emit(frame)
        self.complete()


def _is_array(item: Frame | End) -> bool:
    """A body that is one JSON array is read only at its end, and its whole chunks must not be lost."""
    return type(item) is Frame and item.data.lstrip().startswith("[")


def _ending(stop: Stop) -> Any:
    return End(stop.error, None if stop.error else stop.reason)


def _as_bytes(chunk: object) -> bytes:
    if isinstance(chunk, bytes | bytearray | memoryview):
        return bytes(chunk)
    raise MisuseError(f"A response is decoded from bytes, not from {type(chunk).__name__}.")
