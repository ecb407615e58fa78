"""The base of the text operators.

A subclass gives each part an `Edit`, which decides what is shown of it. This keeps the grammar true of the
result: it numbers the parts, and builds the step's message, and its copy in later transcripts, from them.
"""

from msgspec.structs import replace

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import (
    TEXT_DELTAS,
    ContentEnd,
    ContentStart,
    Event,
    LoopEnd,
    ReasoningDelta,
    RefusalDelta,
    StepEnd,
    StepStart,
    TextDelta,
    ToolCallDelta,
)
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Part, ToolCall
from rxllm.protocol.tokens import fingerprint
from rxllm.protocol.transcript import Transcript
from rxllm.runtime.stage import Stage
from rxllm.text.rewording import Splice, reworded

DELTAS = frozenset((TextDelta, ReasoningDelta, RefusalDelta, ToolCallDelta))


class Edit:
    """What becomes of one incoming part. This one drops it."""

    def feed(self, delta: str) -> None:
        pass

    def release(self) -> None:
        """No more is coming, so show what is held."""

    def end(self, part: Part) -> None:
        pass


class Shown(Edit):
    """An outgoing part, which starts when it is made. As an edit, it shows the incoming part unchanged."""

    def __init__(self, stage: "Rewriting", start: ContentStart) -> None:
        self.stage, self.index = stage, len(stage.parts)
        self._call_id, self._delta = start.call_id or "", TEXT_DELTAS.get(start.content_type)
        self._pieces: list[str] = []
        stage.parts.append(None)
        stage.emit(replace(start, index=self.index))

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def show(self, delta: str) -> None:
        if delta:
            self._pieces.append(delta)
            make = self._delta
            self.stage.emit(
                make(self.index, delta) if make else ToolCallDelta(self.index, self._call_id, delta)
            )

    def close(self, part: Part) -> None:
        self.stage.parts[self.index] = part
        self.stage.emit(ContentEnd(self.index, part))

    def as_shown(self, part: Part, *splices: Splice) -> Part:
        return reworded(part, self.text, splices)

    def feed(self, delta: str) -> None:
        self.show(delta)

    def end(self, part: Part) -> None:
        self.release()
        self.close(part)


class Rewriting(Stage[Event, Event]):
    def __init__(self) -> None:
        self.parts: list[Part | None] = []  # going out, by index; None while open
        self.edits: dict[int, Edit] = {}  # of the open parts coming in
        self._input: Transcript | None = None
        # By the identity of their content. The original is kept so that its id is not used again.
        self._rewritten: dict[int, tuple[Message, Message]] = {}

    def edit(self, start: ContentStart) -> Edit:
        return Shown(self, start)

    def rewrite(self, event: Event) -> Event | None:
        """Any event that is not of a part. A `step.end` already holds the parts as they were shown."""
        return event

    def rewrite_history(self, transcript: Transcript) -> Transcript:
        if not self._rewritten:
            return transcript
        return Transcript(tuple(self.recall(message) or message for message in transcript))

    def recall(self, message: Message) -> Message | None:
        """What was shown in place of a step's message, if that was anything else."""
        known = self._rewritten.get(id(message.content or message))
        return known[1] if known else None

    def on_next(self, event: Event) -> None:
        if type(event) in DELTAS:
            (self.edits.get(event.index) or _no_start(event)).feed(event.delta)  # type: ignore[union-attr]
        elif type(event) is ContentStart:
            self.edits[event.index] = self.edit(event)
        elif type(event) is ContentEnd:
            (self.edits.pop(event.index, None) or _no_start(event)).end(event.content)
        elif type(event) is StepEnd:
            self._end_step(event)
        else:
            self._pass_on(event)

    def on_completed(self) -> None:
        self.guarded(self.release_all)
        self.complete()

    def on_error(self, error: Exception) -> None:
        self.guarded(self.release_all)
        self.fail(error)

    def release_all(self) -> None:
        for edit in list(self.edits.values()):
            edit.release()

    def _pass_on(self, event: Event) -> None:
        if type(event) is StepStart:
            self.parts = []
            self._input = event.input and self.rewrite_history(event.input)
            event = replace(event, input=self._input)
        elif type(event) is LoopEnd and event.transcript:
            event = replace(event, transcript=self.rewrite_history(event.transcript))
        if rewritten := self.rewrite(event):
            self.emit(rewritten)

    def _end_step(self, end: StepEnd) -> None:
        content, self.parts = tuple(filter(None, self.parts)), []
        original = message = end.message
        if content != original.content:
            calls = sum(isinstance(part, ToolCall) for part in content)
            order = tuple(at for at in original.call_order if at < calls)
            message = replace(original, content=content, call_order=order)
            if original.fingerprint is not None and self._input:
                # The provider's count is still a far better measure of the context than an estimate.
                message = replace(message, fingerprint=fingerprint((*self._input, message)))
        rewritten = self.rewrite(replace(end, message=message))
        if isinstance(rewritten, StepEnd):
            if rewritten.message is not original:
                self._rewritten[id(original.content or original)] = original, rewritten.message
            self.emit(rewritten)


def _no_start(event: Event) -> Edit:
    raise MisuseError(
        f"A text operator got {event.type} with no content.start. Put it before operators that drop events."
    )
