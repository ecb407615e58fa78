"""The base of the text operators.

A subclass gives each part an `Edit`, which decides what is shown of it. This keeps the grammar true of the
result: it numbers the parts, and builds the step's message, and its copy in later transcripts, from them.
"""

from collections.abc import Iterator
from time import time
from typing import Any

from msgspec.structs import replace
from reactivex import Observer

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import (
    TEXT_DELTAS,
    ContentEnd,
    ContentStart,
    Delta,
    Event,
    LoopEnd,
    Nested,
    Raw,
    StepEnd,
    StepStart,
    TextDelta,
    ToolCallDelta,
    ToolEnd,
    ToolProgress,
    ToolStart,
    ToolWaiting,
    UsageUpdate,
    UserInput,
)
from rxllm.protocol.messages import Message
from rxllm.protocol.part_facts import PartTiming
from rxllm.protocol.parts import Part, Text, ToolCall
from rxllm.protocol.tokens import fingerprint
from rxllm.protocol.transcript import Transcript
from rxllm.runtime.flow import Flow
from rxllm.runtime.stage import Stage
from rxllm.text.rewording import Splice, reworded

NotOfAPart = (
    StepStart
    | UsageUpdate
    | StepEnd
    | ToolStart
    | ToolProgress
    | ToolEnd
    | ToolWaiting
    | UserInput
    | LoopEnd
    | Raw
)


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
        self._began = time()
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

    def close_new(self, part: Part) -> None:
        """Closes a part that the operator made out of a stretch of another. It is timed as it went out."""
        self.close(replace(part, timing=PartTiming(self._began, time())))

    def close_rest(self, whole: Text) -> None:
        """Closes the last stretch of a text that may have been split. It gets what the provider attached."""
        rest = self.as_shown(whole, Splice(0, len(whole.text) - len(self.text)))
        (self.close if rest is whole else self.close_new)(rest)

    def as_shown(self, part: Part, *splices: Splice) -> Part:
        return reworded(part, self.text, splices)

    def feed(self, delta: str) -> None:
        self.show(delta)

    def end(self, part: Part) -> None:
        self.release()
        self.close(part)


class Rewriting(Stage[Event, Event]):
    """Rewrites the parts of a stream. Subclasses override the methods from `edit` to `rewrite_message`.

    Pass the subclass's own constructor arguments as `arguments`. Each nested stream gets a stage of its own,
    which is made from them.
    """

    def __init__(self, *arguments: object) -> None:
        self.parts: list[Part | None] = []  # going out, by index; None while open
        self.edits: dict[int, Edit] = {}  # of the open parts coming in
        self._arguments = arguments
        self._lanes: dict[str, Rewriting] = {}
        self._input: Transcript | None = None
        self._rewritten: dict[tuple[str, ...], list[tuple[Message, Message]]] = {}  # as it came, and as shown
        # The latest two, as they came and as shown: a loop has a whole history and a compacted one.
        self._histories: list[tuple[tuple[Message, ...], tuple[Message, ...]]] = []

    def open(self, receiver: Any, flow: Flow) -> None:
        super().open(receiver, flow)
        self.on_close(self._close_lanes)

    def _close_lanes(self) -> None:
        for lane in self._lanes.values():
            lane.dispose()

    def edit(self, start: ContentStart) -> Edit:
        """Called as a part starts. Returns what is to become of it."""
        return Shown(self, start)

    def rewrite(self, event: NotOfAPart) -> Event | None:
        """Changes any other event, or drops it by returning `None`. A `step.end` has the edited parts."""
        return event

    def finish_parts(self, end: StepEnd) -> StepEnd:
        """The last moment to close parts that were kept open. `end` still has the message as it came."""
        return end

    def rewrite_message(self, message: Message) -> Message:
        """Changes a message of the history whose parts did not stream through this stage."""
        return message

    def rewrite_history(self, transcript: Transcript) -> Transcript:
        for _ in self._read_history(transcript.messages):
            pass
        seen, shown = self._histories[-1]
        return transcript if shown == seen else Transcript(shown)

    def read_ahead(self, item: Event | Nested) -> Iterator[None]:
        """Rewrites the histories in an event, a message for each `next`, so that `on_next` finds it done."""
        if isinstance(item, Nested):
            yield from self.lane(item).read_ahead(item.event)
        else:
            for transcript in histories_in(item):
                yield from self._read_history(transcript.messages)

    def _read_history(self, messages: tuple[Message, ...]) -> Iterator[None]:
        # Each step's input mostly begins with the last one's, so only the new messages are looked at.
        known = [shown for seen, shown in self._histories if messages[: len(seen)] == seen]
        shown = list(sorted(known, key=len)[-1]) if known else []
        for message in messages[len(shown) :]:
            shown.append(self._recall(message) or self.rewrite_message(message))
            yield
        self._histories = [*self._histories[-1:], (messages, tuple(shown))]

    def rewrite_nested(self, item: Nested) -> None:
        self.lane(item).on_next(item.event)

    def lane(self, item: Nested) -> "Rewriting":
        if item.lane not in self._lanes:
            wrapper: Any = item
            receiver = Observer[Event](lambda event: self.emit(replace(wrapper, event=event)), self.fail)
            lane = self._lanes[item.lane] = type(self)(*self._arguments)
            lane.open(receiver, self.flow)
        return self._lanes[item.lane]

    def _recall(self, message: Message) -> Message | None:
        """What was shown in place of a step's message. It goes by value, since a store makes copies."""
        if not self._rewritten:
            return None
        for original, shown in reversed(self._rewritten.get(_key(message), ())):
            if (original.content, original.response_id) == (message.content, message.response_id):
                if message.waiting:
                    shown = replace(shown, waiting=self.rewrite_message(message).waiting)
                return shown if message.usage else replace(shown, usage=None, fingerprint=None)
        return None

    def on_next(self, event: Event) -> None:
        if type(event) is TextDelta or isinstance(event, Delta):
            (self.edits.get(event.index) or _no_start(event)).feed(event.delta)
        elif isinstance(event, ContentStart):
            self.edits[event.index] = self.edit(event)
        elif isinstance(event, ContentEnd):
            (self.edits.pop(event.index, None) or _no_start(event)).end(event.content)
        elif isinstance(event, StepEnd):
            self._end_step(event)
        elif isinstance(event, Nested):
            self.rewrite_nested(event)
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
        for lane in self._lanes.values():
            lane.release_all()

    def _pass_on(self, event: NotOfAPart) -> None:
        if type(event) is StepStart:
            self.parts = []
            self._input = event.input and self.rewrite_history(event.input)
            event = replace(event, input=self._input)
        elif type(event) is LoopEnd:
            whole = self.rewrite_history(event.transcript)
            event = replace(event, transcript=whole, compacted=self.rewrite_history(event.compacted))
        elif type(event) is ToolEnd and (lane := self._lanes.pop(event.call_id, None)):
            lane.release_all()
            lane.dispose()
        if rewritten := self.rewrite(event):
            self.emit(rewritten)

    def _end_step(self, end: StepEnd) -> None:
        end = self.finish_parts(end)
        content, self.parts = tuple(filter(None, self.parts)), []
        original = message = end.message
        if content != original.content:
            calls = sum(isinstance(part, ToolCall) for part in content)
            order = tuple(at for at in original.call_order if at < calls)
            message = replace(original, content=content, call_order=order)
            if original.fingerprint is not None and self._input:
                # The provider's count is still a far better measure of the context than an estimate.
                message = replace(message, fingerprint=fingerprint((*self._input, message)))
        compacted = end.compacted and self.rewrite_history(end.compacted)
        rewritten = self.rewrite(replace(end, message=message, compacted=compacted))
        if isinstance(rewritten, StepEnd):
            if rewritten.message is not original:
                self._rewritten.setdefault(_key(original), []).append((original, rewritten.message))
            self.emit(rewritten)


def histories_in(event: Event) -> list[Transcript]:
    """The transcripts that an event carries."""
    if type(event) is LoopEnd:
        return [event.transcript, event.compacted]
    if type(event) is StepStart and event.input:
        return [event.input]
    if type(event) is StepEnd and event.compacted:
        return [event.compacted]
    return []


def _key(message: Message) -> tuple[str, ...]:
    return message.role, message.text, *(call.id for call in message.tool_calls)


def _no_start(event: Event) -> Edit:
    raise MisuseError(
        f"A text operator got {event.type} with no content.start. Put it before operators that drop events."
    )
