"""Decides which tool call a fragment belongs to, from its id, index and name together.

No one label can be trusted. Servers leave out, reuse and renumber indexes; leave out, share, delay and
change ids; and delay, repeat and split names. Where the labels fit two calls, the arguments so far may rule
one out. If they do not, both are returned, and nothing is guessed.
"""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rxllm.parsing.call_arguments import CallArguments, is_whole
from rxllm.protocol.fragments import CallFragment
from rxllm.protocol.parts import ToolCall

# A fragment is compared with this many of the latest calls that share a label with it. That keeps the time
# linear when a server gives thousands of calls the same index or id.
_LOOK_BACK = 32


@dataclass(eq=False, slots=True)
class TrackedCall:
    """One call, as far as its fragments have arrived. The `wire_` fields are as the server sent them."""

    index: int | None
    wire_id: str = ""
    wire_name: str = ""
    name: str = ""  # as the tool was declared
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
    """`tools` maps the name of each tool, as it was sent to the provider, to its declared name."""

    def __init__(self, tools: Mapping[str, str]) -> None:
        self._tools = tools
        self.calls = _latest()
        self.by_index: dict[int | None, deque[TrackedCall]] = defaultdict(_latest)
        self._by_id: dict[str, deque[TrackedCall]] = defaultdict(_latest)

    def route(self, fragment: CallFragment) -> list[TrackedCall]:
        """The calls that the fragment could belong to: one, unless it is ambiguous."""
        if fragment.opens:
            twins = self._by_id.get(fragment.id or "")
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

    def _with_known_id(self, fragment: CallFragment, same_id: Sequence[TrackedCall]) -> list[TrackedCall]:
        fitting = [call for call in same_id if fragment.index in (call.index, None) or call.index is None]
        if not fitting:  # it may be further back than `same_id` reaches
            fitting = [call for call in self.by_index.get(fragment.index, ()) if call.wire_id == fragment.id]
        if not fitting:
            # A new index makes a second call that shares the id, unless this is the rest of the first.
            last = same_id[-1]
            if fragment.name in (None, "", last.wire_name) and _continues(last, fragment):
                return [last]
            if fragment.name == last.wire_name and fragment.index in self.by_index:  # sent again, renumbered
                return [self._same_name(last, fragment)]
            if fragment.name:
                return [self._with_name(fragment)]
            return self._nameless(fragment, self.by_index.get(fragment.index) or same_id)
        if not fragment.name:
            return self._nameless(fragment, fitting)
        if named := [call for call in fitting if call.wire_name == fragment.name]:
            return [self._same_name(named[-1], fragment)]
        last = fitting[-1]
        return [last if self._extends_name(last, fragment.name, by_default=True) else self._new(fragment)]

    def _with_name(self, fragment: CallFragment) -> TrackedCall:
        """For a fragment with a name, and either no id or a new one."""
        nearby = self._at(fragment.index)
        if not nearby:
            return self._new(fragment)
        last = nearby[-1]
        new_id = bool(fragment.id and last.wire_id)
        if not last.wire_name and not last.settled and (fragment.index is not None or not new_id):
            return last
        if new_id:
            # An id and a name start a call, except on servers that mint an id for every fragment.
            only_began = (
                fragment.index is not None and last.arguments.blank and not is_whole(fragment.arguments)
            )
            goes_on = _continues(last, fragment) or (only_began and fragment.arguments)
            if last.wire_name == fragment.name and goes_on:
                last.changes_id = True
                return last
            return self._new(fragment, echo_of=last if last.changes_id and not fragment.arguments else None)
        unlabelled = fragment.index is None and not last.wire_id
        if named := [call for call in nearby if call.wire_name == fragment.name]:
            call = next((call for call in reversed(named) if not call.finished), named[-1])
            another = unlabelled and call.finished and _opens_object(fragment)
            return self._new(fragment) if another else self._same_name(call, fragment)
        extends = self._extends_name(last, fragment.name or "", by_default=not unlabelled and not fragment.id)
        return last if extends else self._new(fragment)

    def _extends_name(self, call: TrackedCall, name: str, by_default: bool) -> bool:
        """Whether `name` is more of the call's name, and not the name of the next call.

        After a call with no arguments so far, only the declared names can tell.
        """
        if call.settled or (call.wire_name and not call.arguments.blank):
            return False
        if not call.wire_name:
            return by_default
        joined = _without_markup(_joined(call.wire_name, name))
        if call.wire_name in self._tools and name in self._tools:
            return call.wire_name + name in self._tools and by_default
        if any(sent.startswith(joined) for sent in self._tools):
            return True
        return by_default and call.wire_name not in self._tools and name not in self._tools

    def _same_name(self, call: TrackedCall, fragment: CallFragment) -> TrackedCall:
        """A fragment that repeats a call's name continues it, unless the call is finished already."""
        starts_over = not fragment.arguments or _opens_object(fragment)
        if call.settled or (starts_over and call.finished and not call.arguments.placeholder):
            return self._new(fragment, echo_of=call)
        return call

    def _nameless(self, fragment: CallFragment, nearby: Sequence[TrackedCall]) -> list[TrackedCall]:
        """For a fragment with no name. `nearby` are the calls that share its index or its id."""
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
            [last] if len(nearby) == 1 and not new_id else [call for call in nearby if not call.finished]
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

    def _at(self, index: int | None) -> Sequence[TrackedCall]:
        if index is None:
            return self.calls
        return self.by_index.get(index) or [call for call in self.by_index.get(None, ()) if not call.finished]

    def _new(self, fragment: CallFragment, echo_of: TrackedCall | None = None) -> TrackedCall:
        call = TrackedCall(fragment.index, echo_of=echo_of)
        self.calls.append(call)
        self.by_index[fragment.index].append(call)
        return call

    def _label(self, call: TrackedCall, fragment: CallFragment) -> None:
        if fragment.id:
            call.wire_id = call.wire_id or fragment.id
            if call not in (same_id := self._by_id[fragment.id]):
                same_id.append(call)
        if fragment.name:
            call.wire_name = _joined(call.wire_name, fragment.name)
            call.name = self._declared(call.wire_name)

    def _declared(self, wire_name: str) -> str:
        name = _without_markup(wire_name)
        # gpt-oss and Kimi write "functions.name", and some servers leave that in.
        for sent in (wire_name, name, name.removeprefix("functions.")):
            if sent in self._tools:
                return self._tools[sent]
        return name


_latest: "partial[deque[TrackedCall]]" = partial(deque, maxlen=_LOOK_BACK)


def _joined(name: str, more: str) -> str:
    """A server sends either the next piece of a name or all of it so far."""
    return more if more.startswith(name) else name + more


def _without_markup(name: str) -> str:
    """gpt-oss leaks its special tokens into names, as in "get_tide<|channel|>commentary"."""
    return name.partition("<|")[0].strip()


def _opens_object(fragment: CallFragment) -> bool:
    return fragment.arguments.lstrip().startswith("{")


def _continues(call: TrackedCall, fragment: CallFragment) -> bool:
    """Whether the call is in mid-arguments, and the fragment cannot be the start of any."""
    if not fragment.arguments or _opens_object(fragment):
        return False
    return not call.finished and not call.arguments.blank
