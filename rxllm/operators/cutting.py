"""The base of operators that end an answer at a point in its output.

What the source had already read still arrives after that point, and is dropped here. So the result does not
depend on how the deltas fall, or on how soon the source stops.
"""

from msgspec.structs import replace

from rxllm.operators.misuse import several_streams_error
from rxllm.operators.rewriting import Edit, NotOfAPart, Rewriting, Shown
from rxllm.operators.stopping import Stopping
from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.events import (
    ContentStart,
    Event,
    LoopEnd,
    Nested,
    OfTool,
    Raw,
    StepEnd,
    StepStart,
    ToolEvent,
)
from rxllm.protocol.messages import Message, Status
from rxllm.protocol.parts import CUT_OFF, Part, Reasoning, Refusal, Text, ToolCall
from rxllm.protocol.tokens import billed_usage
from rxllm.protocol.transcript import Transcript
from rxllm.runtime.flow import Stop
from rxllm.runtime.stage import Staged
from rxllm.text.rewording import Splice


class Cut:
    """Whether a stream has been cut, and how its step then ends. Nested streams may share it."""

    def __init__(self, operator_name: str) -> None:
        self.operator_name = operator_name
        self.stopper = Stopping()  # it goes first, next to the source
        self.is_made = False
        self._status: Status = "cancelled"
        self._stop, self._provider_reason = Stop(), ""

    @property
    def reason(self) -> str:
        return self._stop.reason

    def make(self, status: Status, reason: str, error: ErrorInfo | None = None, detail: str = "") -> None:
        """Cuts the stream here, and closes the request. `detail` becomes the message's `provider_reason`."""
        self.is_made, self._status, self._provider_reason = True, status, detail
        self._stop = Stop(reason, error)
        self.stopper.stop(self._stop)

    def ending(self, end: StepEnd) -> StepEnd:
        """The source's `step.end`, with the status and reason of the cut."""
        status, error = self._status, self._stop.error
        reason = None if error else self._stop.reason
        message = replace(
            end.message, status=status, reason=reason, provider_reason=self._provider_reason or None
        )
        end = replace(end, retry_in=None)
        return replace(
            end, status=status, reason=reason, error=error, retrying=False, message=message, compacted=None
        )


class Cutting(Rewriting):
    """Drops the parts that begin after the cut, and the results of calls among them."""

    def __init__(self, cut: Cut) -> None:
        super().__init__(cut)
        self.cut = cut
        self.step = StepStart()
        self.cut_calls: set[str | None] = set()  # shown, but still open at the cut
        self._dropped_calls: set[str | None] = set()
        self._ended = False

    def start(self) -> None:
        self.source = Staged(lambda: self.cut.stopper, self.source)
        self.connect()

    def watch(self, start: ContentStart) -> "UntilCut":
        """The edit for a part that begins before the cut."""
        return UntilCut(self, start)

    def pass_nested(self, item: ToolEvent) -> None:
        self.emit(item)  # a sub-agent's output is not the answer

    def edit(self, start: ContentStart) -> Edit:
        if start.content_type == "tool-result":
            return Edit() if start.call_id in self._dropped_calls else Shown(self, start)
        if self.cut.is_made:
            self._dropped_calls.add(start.call_id)
            return Edit()
        return self.watch(start)

    def finish_parts(self, end: StepEnd) -> StepEnd:
        # Output that was dropped is billed too, so the estimate is made from the message as it came.
        return replace(end, usage=billed_usage(self.step, end) or end.usage) if self.cut.is_made else end

    def rewrite(self, event: NotOfAPart) -> Event | None:
        if isinstance(event, OfTool):
            return None if self._hides(event.call_id) else event
        if type(event) is LoopEnd:
            return event
        if self._ended:  # the source went on to a retry or another step before it saw the stop
            return None
        if type(event) is StepStart:
            self.step = event
        elif type(event) is StepEnd and self.cut.is_made:
            self._ended = True
            return self.cut.ending(event)
        return None if type(event) is Raw and self.cut.is_made else event

    def rewrite_nested(self, item: Nested) -> None:
        if not isinstance(item, ToolEvent):
            raise several_streams_error(self.cut.operator_name)
        if not self._hides(item.call_id):
            self.pass_nested(item)

    def rewrite_history(self, transcript: Transcript) -> Transcript:
        transcript = super().rewrite_history(transcript)
        if not (self._dropped_calls and transcript) or transcript[-1].role != "tool":
            return transcript
        kept = [each for each in transcript[-1].tool_results if each.call_id not in self._dropped_calls]
        return transcript[:-1] + ([Message.tool(*kept)] if kept else [])

    def _hides(self, call_id: str) -> bool:
        return call_id in self._dropped_calls or call_id in self.cut_calls


class UntilCut(Shown):
    """Shows a part up to the cut. A tool call that is still open then is marked as cut off."""

    stage: Cutting

    def feed(self, delta: str) -> None:
        if not self.stage.cut.is_made:
            self.show(delta)

    def end(self, part: Part) -> None:
        self.release()
        if self.stage.cut.is_made:
            text = self.text
            if isinstance(part, ToolCall):
                self.stage.cut_calls.add(part.id)
                part = ToolCall(part.id, part.name, None, text, CUT_OFF, timing=part.timing)
            elif isinstance(part, Text | Reasoning | Refusal):
                part = self.as_shown(part, Splice(len(text), len(part.text)))
        self.close(part)
