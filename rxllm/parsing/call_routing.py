"""Decides which tool call a fragment belongs to, from its id, index and name together.

No one label can be trusted. Servers leave out, reuse and renumber indexes; leave out, share, delay and
change ids; and delay, repeat and split names. Where the labels fit two calls, the arguments so far may rule
one out. If they do not, both are returned, and nothing is guessed.
"""

from dataclasses import dataclass, field
from typing import Any

from rxllm.parsing.call_arguments import CallArguments, is_whole
from rxllm.protocol.fragments import CallFragment
from rxllm.protocol.parts import ToolCall


@dataclass(eq=False, slots=True)
class TrackedCall:
    index: int | None
    wire_id: str = ""
    name: str = ""
    arguments: CallArguments = field(default_factory=CallArguments)
    provider_data: dict[str, Any] | None = None
    echo_of: "TrackedCall | None" = None  # a finished call that this one may turn out to repeat
    fragments: int = 0
    id: str = ""  # set once the call has been announced
    closed_by_wire: bool = False
    changes_id: bool = False
    ambiguous: bool = False
    settled: ToolCall | None = None

    @property
    def finished(self) -> bool:
        return self.closed_by_wire or self.settled is not None or self.arguments.whole


class CallRouter:
    def __init__(self) -> None:
        self.calls: list[TrackedCall] = []
        self.by_index: dict[int | None, list[TrackedCall]] = {}
        self._by_id: dict[str, list[TrackedCall]] = {}

    def route(self, fragment: CallFragment) -> list[TrackedCall]:
        """The calls that the fragment could belong to: one, unless it is ambiguous."""
        if fragment.opens:
            twins = self._by_id.get(fragment.id or "", [])
            found = [self._new(fragment, twins[-1] if twins else None)]
        elif fragment.id and fragment.id in self._by_id:
            found = self._with_known_id(fragment, self._by_id[fragment.id])
        elif fragment.name:
            found = [self._with_name(fragment)]
        else:
            found = self._nameless(fragment, self._at(fragment.index))
        if len(found) == 1:
            self._label(found[0], fragment)
        return found

    def _with_known_id(self, fragment: CallFragment, same_id: list[TrackedCall]) -> list[TrackedCall]:
        fitting = [call for call in same_id if fragment.index in (call.index, None) or call.index is None]
        if not fitting:
            # A new index makes a second call that shares the id, unless this is the rest of the first.
            last = same_id[-1]
            if fragment.name in (None, "", last.name) and _continues(last, fragment):
                return [last]
            if fragment.name == last.name and fragment.index in self.by_index:  # sent again, renumbered
                return [self._same_name(last, fragment)]
            if fragment.name:
                return [self._with_name(fragment)]
            return self._nameless(fragment, self.by_index.get(fragment.index) or same_id)
        if not fragment.name:
            return self._nameless(fragment, fitting)
        if named := [call for call in fitting if call.name == fragment.name]:
            return [self._same_name(named[-1], fragment)]
        return [fitting[-1] if _takes_name(fitting[-1]) else self._new(fragment)]

    def _with_name(self, fragment: CallFragment) -> TrackedCall:
        """For a fragment with a name, and either no id or a new one."""
        nearby = self._at(fragment.index)
        if not nearby:
            return self._new(fragment)
        last = nearby[-1]
        new_id = bool(fragment.id and last.wire_id)
        if not last.name and not last.settled and (fragment.index is not None or not new_id):
            return last
        if new_id:
            # An id and a name start a call, except on servers that mint an id for every fragment.
            only_began = (
                fragment.index is not None and last.arguments.blank and not is_whole(fragment.arguments)
            )
            goes_on = _continues(last, fragment) or (only_began and fragment.arguments)
            if last.name == fragment.name and goes_on:
                last.changes_id = True
                return last
            return self._new(fragment, echo_of=last if last.changes_id and not fragment.arguments else None)
        unlabelled = fragment.index is None and not last.wire_id
        if named := [call for call in nearby if call.name == fragment.name]:
            call = next((call for call in reversed(named) if not call.finished), named[-1])
            another = unlabelled and call.finished and _opens_object(fragment)
            return self._new(fragment) if another else self._same_name(call, fragment)
        return last if _takes_name(last) and not unlabelled and not fragment.id else self._new(fragment)

    def _same_name(self, call: TrackedCall, fragment: CallFragment) -> TrackedCall:
        starts_over = not fragment.arguments or _opens_object(fragment)
        if call.settled or (starts_over and call.finished and not call.arguments.placeholder):
            return self._new(fragment, echo_of=call)
        return call

    def _nameless(self, fragment: CallFragment, nearby: list[TrackedCall]) -> list[TrackedCall]:
        if not nearby:
            # A new index opens a call whose name is late, unless another call is waiting for this text.
            unfinished = [call for call in self.calls if call.name and not call.finished]
            if len(unfinished) == 1 and fragment.arguments and not fragment.id:  # Nebius, Cerebras
                return unfinished
            return [call for call in self.calls if _continues(call, fragment)] or [self._new(fragment)]
        last = nearby[-1]
        new_id = bool(fragment.id and last.wire_id) and fragment.id not in self._by_id
        if new_id and fragment.index is None and not fragment.arguments:
            return [self._new(fragment, echo_of=last)]
        waiting = (
            nearby if len(nearby) == 1 and not new_id else [call for call in nearby if not call.finished]
        )
        if len(waiting) > 1:
            if not fragment.arguments:
                return [waiting[-1]]
            waiting = [
                call for call in waiting if _opens_object(fragment) or not call.arguments.blank
            ] or waiting
        if waiting and not waiting[0].settled:
            return waiting
        if last.settled or (new_id and not last.arguments.placeholder and _opens_object(fragment)):
            return [self._new(fragment, echo_of=last)]
        return [last]

    def _at(self, index: int | None) -> list[TrackedCall]:
        if index is None:
            return self.calls
        return self.by_index.get(index) or [call for call in self.by_index.get(None, ()) if not call.finished]

    def _new(self, fragment: CallFragment, echo_of: TrackedCall | None = None) -> TrackedCall:
        call = TrackedCall(fragment.index, echo_of=echo_of)
        self.calls.append(call)
        self.by_index.setdefault(fragment.index, []).append(call)
        return call

    def _label(self, call: TrackedCall, fragment: CallFragment) -> None:
        if fragment.id:
            call.wire_id = call.wire_id or fragment.id
            if call not in (same_id := self._by_id.setdefault(fragment.id, [])):
                same_id.append(call)
        if name := fragment.name:
            call.name = name if name.startswith(call.name) else call.name + name


def _opens_object(fragment: CallFragment) -> bool:
    return fragment.arguments.lstrip().startswith("{")


def _continues(call: TrackedCall, fragment: CallFragment) -> bool:
    """Whether the call is in mid-arguments, and the fragment cannot be the start of any."""
    if not fragment.arguments or _opens_object(fragment):
        return False
    return not call.finished and not call.arguments.blank


def _takes_name(call: TrackedCall) -> bool:
    return not call.settled and (not call.name or call.arguments.blank)
