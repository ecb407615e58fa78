"""Some servers number their calls from zero in every response. An id from an earlier step gets replaced."""

from functools import partial

from msgspec.structs import replace
from reactivex import Observable

from rxllm.parsing.call_tracker import made_up_id
from rxllm.protocol.events import ContentEnd, ContentStart, Event, StepEnd, StepStart, ToolCallDelta
from rxllm.protocol.parts import Part, ToolCall
from rxllm.protocol.tokens import fingerprint
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Stream


def with_fresh_ids(source: Observable[Event], used: set[str]) -> Stream[Event]:
    return Stream(partial(_Renaming, used), source)


class _Renaming(Stage[Event, Event]):
    def __init__(self, used: set[str]) -> None:
        self._used = used
        self._renamed: dict[str, str] = {}
        self._start = StepStart()

    def on_next(self, event: Event) -> None:
        if type(event) is StepStart:
            self._start, self._renamed = event, {}
            if not self._used:
                self._used.update(call.id for message in event.input or () for call in message.tool_calls)
        elif type(event) is ContentStart and self._is_new_call(event):
            event = self._opened(event)
        elif self._renamed:
            event = self._relabelled(event)
        self.emit(event)

    def _is_new_call(self, start: ContentStart) -> bool:
        """A resume step repeats the calls of an earlier run, and those keep their ids."""
        return start.content_type == "tool-call" and self._start.purpose != "resume"

    def _opened(self, start: ContentStart) -> ContentStart:
        given = id = start.call_id or ""
        while id in self._used:
            id = self._renamed[given] = made_up_id(f"{id}/{len(self._used)}")
        self._used.add(id)
        return replace(start, call_id=id)

    def _relabelled(self, event: Event) -> Event:
        match event:
            case ToolCallDelta():
                return replace(event, call_id=self._renamed.get(event.call_id, event.call_id))
            case ContentEnd():
                return replace(event, content=self._part(event.content))
            case StepEnd():
                message = replace(event.message, content=tuple(map(self._part, event.message.content)))
                if message.fingerprint is not None:  # a new id does not make the usage stale
                    message = replace(message, fingerprint=fingerprint((*(self._start.input or ()), message)))
                return replace(event, message=message)
        return event

    def _part(self, part: Part) -> Part:
        return replace(part, id=self._renamed.get(part.id, part.id)) if isinstance(part, ToolCall) else part
