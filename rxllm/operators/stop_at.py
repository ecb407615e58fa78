from msgspec.structs import replace

from rxllm.operators.rewriting import Edit, NotOfAPart, Rewriting, Shown
from rxllm.operators.stopping import Stopping
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import (
    ContentStart,
    Event,
    Nested,
    Raw,
    StepEnd,
    StepStart,
    ToolEnd,
    ToolEvent,
    ToolProgress,
    ToolStart,
    ToolWaiting,
)
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import CUT_OFF, Part, Reasoning, Refusal, Text, ToolCall
from rxllm.protocol.transcript import Transcript
from rxllm.runtime.flow import Stop
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stage import Staged
from rxllm.runtime.stream import Operator, operator
from rxllm.text.patterns import Pattern, Patterns, as_literal, compile_patterns
from rxllm.text.redaction import STOP_SEQUENCE
from rxllm.text.rewording import Splice
from rxllm.text.scanner import Scanner, Stretch


@in_specs("operator", "patterns")
def stop_at(*patterns: Patterns) -> Operator[Event, Event]:
    """Cuts the answer's text before the first match, and closes the request. A string is literal text.

    The step ends as `completed`, with the reason "stop". Reasoning and tool calls are not searched.
    """
    compiled = compile_patterns(patterns, as_literal)
    return operator(lambda: _StoppingAt(compiled))


class _StoppingAt(Rewriting):
    """What the source had already read still arrives after the match, and is dropped here."""

    def __init__(self, patterns: list[Pattern]) -> None:
        super().__init__()
        self.matched = False
        self.cut_calls: set[str | None] = set()  # shown, but still open at the match
        self._dropped_calls: set[str | None] = set()
        self._patterns = patterns
        self._answering = True
        self._ended = False
        self._stopper = Stopping()

    def start(self) -> None:
        self.source = Staged(lambda: self._stopper, self.source)
        self.connect()

    def stop(self) -> None:
        self.matched = True
        self._stopper.stop(Stop("stop"))

    def edit(self, start: ContentStart) -> Edit:
        if start.content_type == "tool-result":
            return Edit() if start.call_id in self._dropped_calls else Shown(self, start)
        if self.matched:
            self._dropped_calls.add(start.call_id)
            return Edit()
        searched = start.content_type == "text" and self._answering
        return _Searched(self, start, Scanner(self._patterns)) if searched else _UntilMatch(self, start)

    def rewrite(self, event: NotOfAPart) -> Event | None:
        match event:
            case StepStart() | StepEnd() if self._ended:  # the source had promised a retry
                return None
            case StepStart():
                self._answering = event.purpose == "answer"
            case StepEnd() if self.matched:
                self._ended = True
                message = replace(
                    event.message, status="completed", reason="stop", provider_reason=STOP_SEQUENCE
                )
                return replace(
                    event, status="completed", reason="stop", error=None, retrying=False, message=message
                )
            case Raw() if self.matched:
                return None
            case ToolStart() | ToolProgress() | ToolEnd() | ToolWaiting() if (
                event.call_id in self._dropped_calls | self.cut_calls
            ):
                return None
        return event

    def rewrite_nested(self, item: Nested) -> None:
        if not isinstance(item, ToolEvent):
            raise MisuseError(
                "stop_at cannot stop one of several streams. Pipe it into each of them instead."
            )
        if item.call_id not in self._dropped_calls | self.cut_calls:  # a sub-agent's text is not the answer
            self.emit(item)

    def rewrite_history(self, transcript: Transcript) -> Transcript:
        transcript = super().rewrite_history(transcript)
        if not (self._dropped_calls and transcript) or transcript[-1].role != "tool":
            return transcript
        kept = [each for each in transcript[-1].tool_results if each.call_id not in self._dropped_calls]
        return transcript[:-1] + ([Message.tool(*kept)] if kept else [])


class _UntilMatch(Shown):
    stage: _StoppingAt

    def feed(self, delta: str) -> None:
        if not self.stage.matched:
            self.show(delta)

    def end(self, part: Part) -> None:
        self.release()
        if self.stage.matched:
            text = self.text
            if isinstance(part, ToolCall):
                self.stage.cut_calls.add(part.id)
                part = ToolCall(part.id, part.name, None, text, CUT_OFF)
            elif isinstance(part, Text | Reasoning | Refusal):
                part = self.as_shown(part, Splice(len(text), len(part.text)))
        self.close(part)


class _Searched(_UntilMatch):
    def __init__(self, stage: _StoppingAt, start: ContentStart, scanner: Scanner) -> None:
        super().__init__(stage, start)
        self._scanner: Scanner | None = scanner

    def feed(self, delta: str) -> None:
        if self._scanner and not self.stage.matched:
            self._show_until_match(self._scanner.feed(delta))

    def release(self) -> None:
        if self._scanner:
            self._show_until_match(self._scanner.feed("", last=True))

    def _show_until_match(self, stretches: list[Stretch]) -> None:
        for kind, text in stretches:
            if kind != "plain":
                self._scanner = None
                self.stage.stop()
                return
            self.show(text)
