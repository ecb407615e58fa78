from collections.abc import Callable
from functools import partial
from typing import Any, Literal, overload

from msgspec import Struct

from rxllm.operators.misuse import require_sync, several_streams_error
from rxllm.parsing.json_patches import Patch as Patch
from rxllm.parsing.json_patches import PatchedValue
from rxllm.parsing.live_json import LiveAnswer, LiveArguments
from rxllm.protocol.events import (
    ContentEnd,
    ContentStart,
    Event,
    Labelled,
    StepEnd,
    StepStart,
    TextDelta,
    ToolCallDelta,
)
from rxllm.protocol.json import dumps
from rxllm.protocol.limits import DEFAULT_LIMITS, Limits
from rxllm.protocol.parts import ToolCall
from rxllm.runtime.naming import in_specs
from rxllm.runtime.sink import message_of
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Operator, operator

JsonStatus = Literal["streaming", "complete", "invalid", "withdrawn"]


class JsonUpdate(Struct, frozen=True):
    """A change to a call's arguments or, with no `call_id`, to an answer in JSON.

    The last update of each is `complete` or `invalid`. If the step is then retried, one more is `withdrawn`.

    Attributes:
        index: The index of the part in its step.
        call_id: The call's id, or `None` for an answer.
        name: The tool's name, or `None` for an answer.
        status: `"streaming"`, `"complete"`, `"invalid"` or `"withdrawn"`.
        patches: What has changed since the last update.

    Example:
        ```python
        from rxllm import operators as ops, sources

        answer = sources.chat(sources.fake('{"port": "Orla"}'), "Which port?")
        last = await answer.pipe(ops.partial_json())
        assert (last.status, last.value) == ("complete", {"port": "Orla"})
        ```
    """

    index: int
    call_id: str | None
    name: str | None
    status: JsonStatus
    patches: list[Patch]
    _history: PatchedValue
    _count: int

    @property
    def value(self) -> Any:
        """The value as of this update. It is built only if it is read, and never changes."""
        return self._history.after(self._count)

    def __repr__(self) -> str:
        return f"JsonUpdate({self.index}, {self.call_id!r}, {self.name!r}, {self.status!r}, {self.patches})"


@overload
def partial_json(*, limits: Limits = ...) -> Operator[Event, JsonUpdate]: ...
@overload
def partial_json(
    on_update: Callable[[JsonUpdate], object], *, limits: Limits = ...
) -> Operator[Event, Event]: ...
@in_specs("operator", "limits")
def partial_json(
    on_update: Callable[[JsonUpdate], object] | None = None, *, limits: Limits = DEFAULT_LIMITS
) -> Operator[Event, Any]:
    """Shows tool calls' arguments, and an answer in JSON, while they stream. It is for display only.

    Args:
        on_update: Gets each `JsonUpdate`, and the events pass on. Without it, the updates are emitted in
            place of the events.
        limits: The deepest JSON to accept.

    Raises:
        StreamError: The stream failed. With `on_update`, nothing is raised.

    Example:
        ```python
        from rxllm import operators as ops, sources

        answer = sources.chat(sources.fake(sources.fake_call("tide", port="Orla")), "High tide?")
        async for update in answer.pipe(ops.partial_json()):
            print(update.name, update.status, update.value)
        ```
    """
    require_sync("Leave it out, and read the updates with `async for`.", on_update=on_update)
    return operator(lambda: _Reading(on_update, limits.json_depth))


class _Document(Struct):
    start: ContentStart
    live: LiveArguments | LiveAnswer


class _Reading(Stage[Event, Any]):
    def __init__(self, on_update: Callable[[JsonUpdate], object] | None, max_depth: int) -> None:
        self._on_update, self._max_depth = on_update, max_depth
        self._calls: dict[int, _Document] = {}
        self._answer: _Document | None = None  # it may run over several text parts
        self._finished: list[ContentStart] = []
        self._answering = True
        self._last: StepEnd | None = None

    def on_next(self, event: Event) -> None:
        if self._on_update:
            self.emit(event)
        if type(event) is ToolCallDelta:
            if (call := self._calls.get(event.index)) and (patches := call.live.feed(event.delta)):
                self._report(call, "streaming", patches)
        elif type(event) is TextDelta:
            if self._answer:
                self._read_answer(self._answer, event.delta)
        elif type(event) is ContentStart:
            self._start_part(event)
        elif type(event) is ContentEnd:
            if type(event.content) is ToolCall and (call := self._calls.pop(event.index, None)):
                self._settle(call, event.content)
        elif type(event) is StepStart:
            self._answering = event.purpose == "answer"
        elif type(event) is StepEnd:
            self._end_step(event)
        elif isinstance(event, Labelled):
            raise several_streams_error("partial_json")

    def on_completed(self) -> None:
        if self._last and not self._on_update:
            self.guarded(partial(message_of, self._last))
        self.complete()

    def _start_part(self, start: ContentStart) -> None:
        if start.content_type == "tool-call":
            self._calls[start.index] = _Document(start, LiveArguments(self._max_depth))
        elif start.content_type == "text" and self._answering and not self._answer:
            self._answer = _Document(start, LiveAnswer(self._max_depth))

    def _read_answer(self, answer: _Document, delta: str) -> None:
        patches, json = answer.live.feed(delta), answer.live.json
        if json.done or json.error:
            self._end_answer(answer, patches)
        elif patches:
            self._report(answer, "streaming", patches)

    def _end_answer(self, answer: _Document, patches: list[Patch]) -> None:
        self._answer = None
        if answer.live.json.patches:
            self._finished.append(answer.start)
            self._report(answer, "complete" if answer.live.json.done else "invalid", patches)

    def _settle(self, call: _Document, part: ToolCall) -> None:
        """Reports the finished call. Its name and arguments replace those that were read on the way."""
        call.start = ContentStart(call.start.index, "tool-call", part.id, part.name)
        self._finished.append(call.start)
        patches = []
        if part.arguments is not None and part.arguments != call.live.json.value:
            call.live = LiveArguments(self._max_depth)
            patches = call.live.feed(dumps(part.arguments).decode())
        self._report(call, "invalid" if part.arguments is None else "complete", patches)

    def _end_step(self, end: StepEnd) -> None:
        self._last = end
        if self._answer:
            self._end_answer(self._answer, [])
        finished, self._finished = self._finished, []
        if end.retrying:
            for start in finished:
                nothing = LiveArguments(self._max_depth)
                self._report(_Document(start, nothing), "withdrawn", [Patch("set", (), None)])

    def _report(self, document: _Document, status: JsonStatus, patches: list[Patch]) -> None:
        if not self.closed:
            start, json = document.start, document.live.json
            update = JsonUpdate(
                start.index, start.call_id, start.name, status, patches, json.history, len(json.patches)
            )
            (self._on_update or self.emit)(update)
