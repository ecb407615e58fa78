from typing import assert_never

from msgspec.structs import replace

from rxllm.operators.rewriting import Edit, NotOfAPart, Rewriting, Shown
from rxllm.parsing.live_json import opens_object
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import (
    ContentStart,
    Event,
    LoopEnd,
    Raw,
    StepEnd,
    StepStart,
    ToolEnd,
    ToolProgress,
    ToolStart,
    ToolWaiting,
    UsageUpdate,
    UserInput,
)
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import TEXT_PARTS, Part, ToolCall
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stream import Operator, operator
from rxllm.text.patterns import Patterns, as_literal_and_regex, compile_patterns
from rxllm.text.redaction import Redactor
from rxllm.text.rewording import Splice
from rxllm.text.scanner import Scanner, Stretch


@in_specs("operator", "patterns", "replacement")
def redact(*patterns: Patterns, replacement: str = "[redacted]") -> Operator[Event, Event]:
    """Replaces every match, in every event. `raw` events are dropped, since they hold text in pieces.

    A string is matched both as literal text and as a regular expression. `replacement` is literal.
    """
    if not isinstance(replacement, str):
        raise MisuseError(f"The replacement is a string, not {type(replacement).__name__}.")
    redactor = Redactor(compile_patterns(patterns, as_literal_and_regex), replacement)
    return operator(lambda: _Redacting(redactor))


class _Redacting(Rewriting):
    def __init__(self, redactor: Redactor) -> None:
        super().__init__(redactor)
        self._redactor = redactor

    def edit(self, start: ContentStart) -> Edit:
        if start.content_type in TEXT_PARTS:
            return _Text(self, start, self._redactor)
        return (_Arguments if start.content_type == "tool-call" else _Whole)(self, start, self._redactor)

    def rewrite(self, event: NotOfAPart) -> Event | None:
        redactor = self._redactor
        match event:  # every type is named, so that a new one cannot pass unseen
            case Raw():
                return None
            case ToolProgress():
                return replace(event, value=redactor.value(event.value))
            case StepEnd():
                return replace(event, error=redactor.error(event.error))
            case ToolEnd():
                return replace(event, error=redactor.optional(event.error))
            case ToolWaiting():
                return replace(event, call=redactor.whole_call(event.call))
            case UserInput():
                return replace(event, message=redactor.message(event.message))
            case LoopEnd():
                return replace(
                    event,
                    detail=redactor.optional(event.detail),
                    pending=tuple(map(redactor.whole_call, event.pending)),
                    undelivered=tuple(map(redactor.message, event.undelivered)),
                )
            case StepStart() | UsageUpdate() | ToolStart():
                return event
        assert_never(event)

    def rewrite_message(self, message: Message) -> Message:
        return self._redactor.message(message)


class _Whole(Shown):
    def __init__(self, stage: Rewriting, start: ContentStart, redactor: Redactor) -> None:
        super().__init__(stage, start)
        self.redactor = redactor

    def end(self, part: Part) -> None:
        self.close(self.redactor.part(part))


class _Text(_Whole):
    def __init__(self, stage: Rewriting, start: ContentStart, redactor: Redactor) -> None:
        super().__init__(stage, start, redactor)
        self._scanner = Scanner(redactor.patterns)
        self._splices: list[Splice] = []
        self._read = 0

    def feed(self, delta: str) -> None:
        self._show_all(self._scanner.feed(delta))

    def release(self) -> None:
        self._show_all(self._scanner.feed("", last=True))

    def end(self, part: Part) -> None:
        self.release()
        self.close(self.redactor.annotations(self.as_shown(part, *self._splices)))

    def _show_all(self, stretches: list[Stretch]) -> None:
        for kind, text in stretches:
            start = self._read
            self._read += len(text)
            if kind != "plain":
                text = self.redactor.replacement if kind == "match" else ""
                self._splices.append(Splice(start, self._read, len(text)))
            self.show(text)


class _Arguments(_Whole):
    def __init__(self, stage: Rewriting, start: ContentStart, redactor: Redactor) -> None:
        super().__init__(stage, start, redactor)
        self._json = redactor.json()
        self._previous = ""
        self._resent = self._paused = False

    def feed(self, delta: str) -> None:
        # Arguments that are sent cumulatively hold each beginning of a secret, which no pattern matches.
        # So from the first sign of that, nothing more is shown until the call is settled.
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
        self.close(self.redactor.annotations(call))
