from collections.abc import Iterator
from functools import partial
from time import monotonic
from typing import assert_never

from msgspec.structs import replace

from rxllm.operators.backlog import Backlog
from rxllm.operators.request_options import reporting_options
from rxllm.operators.rewriting import Edit, NotOfAPart, Rewriting, Shown, histories_in
from rxllm.operators.stop_at import recent_stops
from rxllm.parsing.live_json import opens_object
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import (
    ContentStart,
    Event,
    LoopEnd,
    Raw,
    StepEnd,
    StepStart,
    TextDelta,
    ToolEnd,
    ToolProgress,
    ToolStart,
    ToolWaiting,
    UsageUpdate,
    UserInput,
    innermost,
)
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import TEXT_PARTS, Part, Reasoning, Refusal, Text, ToolCall
from rxllm.runtime.flow import RequestOptions
from rxllm.runtime.loops import running_loop
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stage import Staged
from rxllm.runtime.stream import Operator, operator
from rxllm.text.json_redaction import JsonRedaction
from rxllm.text.passage import Passage
from rxllm.text.patterns import Patterns, as_literal_and_regex, compile_patterns
from rxllm.text.redaction import Redactor
from rxllm.tools import spec_of

_SLICE_SECONDS = 0.005  # of work on a history, before the event loop gets a turn


@in_specs("operator", "patterns", "replacement")
def redact(*patterns: Patterns, replacement: str = "[redacted]") -> Operator[Event, Event]:
    """Replaces every match, in every event.

    A match may span the parts of a message, but one that is whole at the end of a part does not go on into a
    new sentence. If the output is cut short, what could be the beginning of a match is replaced too. `raw`
    events are dropped, since they hold the text in pieces.

    Args:
        *patterns: Strings, compiled expressions, or lists of them. A string is matched both as literal text
            and as a regular expression.
        replacement: The literal text that stands in for a match.

    Example:
        ```python
        from rxllm import operators as ops, sinks, sources

        answer = sources.chat(sources.fake("The key is sk-abc123."), "Which key?")
        message = await answer.pipe(ops.redact(r"sk-\\w+"), sinks.final_message())
        assert message.text == "The key is [redacted]."
        ```
    """
    if not isinstance(replacement, str):
        raise MisuseError(f"The replacement is a string, not {type(replacement).__name__}.")
    compiled = compile_patterns(patterns, as_literal_and_regex)
    return operator(lambda: _Redacting(Redactor(compiled, replacement)))


class _Redacting(Rewriting):
    def __init__(self, redactor: Redactor) -> None:
        super().__init__(redactor)
        self._redactor = redactor
        self._passages: dict[str, Passage] = {}  # of the open step, by content type

    def start(self) -> None:
        self._redactor.stops = recent_stops(self.flow)
        if self.source:
            self.source = Staged(partial(_ReadingAhead, self), self.source)
            self.connect(self.branch(reporting_options(self.flow.downstream, self._note_tools)))

    def _note_tools(self, options: RequestOptions) -> None:
        self._redactor.tool_names.update(spec_of(tool).name for tool in options.tools)

    def edit(self, start: ContentStart) -> Edit:
        kind, redactor = start.content_type, self._redactor
        if kind in TEXT_PARTS:
            passage = self._passages[kind] = self._passages.get(kind) or Passage(redactor)
            return _Text(Shown(self, start), passage)
        start = replace(start, name=start.name and redactor.tool_name(start.name))
        return (_Arguments if kind == "tool-call" else _Whole)(self, start, redactor)

    def finish_parts(self, end: StepEnd) -> StepEnd:
        self._finish_passages(replace(end.message, status=end.status))
        return end

    def release_all(self) -> None:
        self._finish_passages(None)
        super().release_all()

    def _finish_passages(self, message: Message | None) -> None:
        passages, self._passages = self._passages, {}
        for passage in passages.values():
            passage.finish(message)

    def rewrite(self, event: NotOfAPart) -> Event | None:
        redactor = self._redactor
        match event:  # every type is named, so that a new one cannot pass unseen
            case Raw():
                return None
            case ToolProgress():
                return replace(event, value=redactor.value(event.value))
            case StepEnd():
                message = redactor.envelope(event.message, event.message.content)
                return replace(event, message=message, error=redactor.error(event.error))
            case ToolEnd():
                error = event.error and redactor.tool_output(event.error)
                return replace(event, name=redactor.tool_name(event.name), error=error)
            case ToolWaiting():
                return replace(event, call=redactor.call(event.call))
            case UserInput():
                return replace(event, message=redactor.message(event.message))
            case LoopEnd():
                return replace(
                    event,
                    detail=redactor.optional(event.detail),
                    pending=tuple(map(redactor.call, event.pending)),
                    undelivered=tuple(map(redactor.message, event.undelivered)),
                )
            case StepStart() | UsageUpdate() | ToolStart():
                return event
        assert_never(event)

    def rewrite_message(self, message: Message) -> Message:
        return self._redactor.message(message)


class _ReadingAhead(Backlog[Event]):
    """Redacts a long history in slices, so that the event loop is not blocked. Later events wait."""

    def __init__(self, redacting: Rewriting) -> None:
        super().__init__()
        self._redacting = redacting
        self._reading: Iterator[None] | None = None  # for the first event in the queue
        self._is_resting = False

    def on_next(self, event: Event) -> None:
        if self.queue or (type(event) is not TextDelta and self._may_take_long(event)):
            self.queue.append(event)
            self.drain()
        else:
            self.emit(event)

    def _may_take_long(self, event: Event) -> bool:
        loop = self.flow.subscription.loop
        return bool(histories_in(innermost(event)[1])) and loop is not None and loop is running_loop()

    def advance(self) -> None:
        deadline = monotonic() + _SLICE_SECONDS
        while self.queue and not self._is_resting:
            self._reading = self._reading or self._redacting.read_ahead(self.queue[0])
            if any(monotonic() > deadline for _ in self._reading):
                self._is_resting = True
                self.flow.hold(self)  # a budget downstream must see step.start before the request is sent
                self.flow.soon(partial(self.guarded, self._resume))
            else:
                self._reading = None
                self.emit(self.queue.popleft())

    def _resume(self) -> None:
        self._is_resting = False
        self.drain()


class _Whole(Shown):
    """A part with no deltas, such as a tool result. It is redacted at its end."""

    def __init__(self, stage: Rewriting, start: ContentStart, redactor: Redactor) -> None:
        super().__init__(stage, start)
        self.redactor = redactor

    def end(self, part: Part) -> None:
        self.close(self.redactor.part(part))


class _Text(Edit):
    def __init__(self, shown: Shown, passage: Passage) -> None:
        self._passage, self._segment = passage, passage.add(shown.show, shown.close)

    def feed(self, delta: str) -> None:
        self._passage.feed(self._segment, delta)

    def end(self, part: Part) -> None:
        assert isinstance(part, Text | Reasoning | Refusal)
        self._passage.end(self._segment, part)


class _Arguments(_Whole):
    """A tool call, whose JSON is redacted as it streams."""

    def __init__(self, stage: Rewriting, start: ContentStart, redactor: Redactor) -> None:
        super().__init__(stage, start, redactor)
        self._json = JsonRedaction(redactor)
        self._previous = ""
        self._resent = self._paused = False

    def feed(self, delta: str) -> None:
        # Some servers resend all the arguments so far in each delta. One such delta may end halfway through
        # a secret, where no pattern matches. So from the first sign of that, we wait for the finished call.
        previous, self._previous = self._previous, delta
        self._resent = delta.startswith(previous) and opens_object(previous)
        self._paused = self._paused or self._resent
        if not self._paused:
            self.show(self._json.feed(delta))

    def release(self) -> None:
        if not self._paused:
            self.show(self._json.flush())

    def end(self, part: Part) -> None:
        assert isinstance(part, ToolCall)
        if self._resent and part.arguments is None:
            part = replace(part, arguments_text=self._previous)
        call = self.redactor.call(part)
        if call.arguments_text not in (shown := self.text):
            self.show(call.arguments_text.removeprefix(shown))
        self.close(call)
