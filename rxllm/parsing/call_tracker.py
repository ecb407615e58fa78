"""Turns the tool-call fragments of a wire into identified calls, and settles each when it ends.

A call ends where the wire closes it or at the finish signal, never because its text happens to parse. One
that is then empty or unfinished waits for the end of the step: more may follow, and only the finish reason
tells "no arguments" from "out of tokens".
"""

from collections.abc import Iterable, Mapping
from hashlib import blake2b
from types import MappingProxyType

from msgspec.structs import replace

from rxllm.parsing.call_routing import CallRouter, TrackedCall
from rxllm.parsing.machine import Machine
from rxllm.protocol.errors import TRUNCATED
from rxllm.protocol.fragments import (
    CallEnd,
    CallFragment,
    CallPiece,
    End,
    Finish,
    Fragment,
    Identity,
    Piece,
    UsageReport,
)
from rxllm.protocol.limits import DEFAULT_LIMITS
from rxllm.protocol.parts import CUT_OFF, ToolCall

# An id can never change once announced, so a call without one waits this many fragments for it.
_PATIENCE = 4

_AMBIGUOUS = "The server sent arguments that could belong to this call or to another."
MADE_UP_ID = r"call_[0-9a-f]{20}"


def made_up_id(seed: str) -> str:
    """Derived, not random, so that the same bytes give the same events."""
    return "call_" + blake2b(seed.encode(errors="surrogatepass"), digest_size=10).hexdigest()


class CallTracker(Machine[Fragment, Fragment]):
    """Identifies the calls of one step.

    Args:
        max_depth: How deeply arguments may nest.
        tools: The name of each tool as it was sent to the provider, and the name that it was declared with.
            Calls are reported under the second. The names also tell two calls with no ids apart.
    """

    __slots__ = ("_held", "_streaming")

    def __init__(
        self, max_depth: int = DEFAULT_LIMITS.json_depth, tools: Mapping[str, str] = MappingProxyType({})
    ) -> None:
        super().__init__()
        self._max_depth = max_depth
        self._router = CallRouter(tools)
        self._streaming: dict[int | None, TrackedCall] = {}  # announced, open and alone at its index
        self._held: tuple[TrackedCall, ...] = ()  # calls that wait for an id, and those that came after them
        self._unsettled: dict[TrackedCall, None] = {}  # an ordered set
        self._ids: set[str] = set()
        self._response_id = ""
        self._cut_short = self._voided = False

    def feed(self, item: Fragment) -> None:
        if (type(item) is Piece and not self._held) or type(item) is UsageReport:
            self.emit(item)
        elif type(item) is CallFragment:
            call = self._streaming.get(item.index)
            if call is None or item.id or item.name or item.opens or item.closes or item.provider_data:
                self._track(item)
            elif item.arguments:
                call.arguments.pieces.append(item.arguments)
                self.emit(CallPiece(call.id, item.arguments, call.name))
        elif type(item) is End:
            self._end(item)
        else:
            if type(item) is Identity:
                self._response_id = item.id or self._response_id
            elif isinstance(item, Piece) and item.text:
                self._announce_held()
            elif type(item) is Finish:
                self._cut_short = self._cut_short or item.cuts_short
                self._voided = self._voided or item.voids_calls
                self._settle_valid(self._unsettled)
            self.emit(item)

    def flush(self) -> None:
        self._end(End(TRUNCATED))

    def _track(self, fragment: CallFragment) -> None:
        if fragment.name and fragment.name.isspace():
            fragment = replace(fragment, name=None)
        if fragment.id and fragment.id.isspace():
            fragment = replace(fragment, id=None)
        if not (fragment.id or fragment.name or fragment.arguments or fragment.opens or self._router.calls):
            return
        call, *others = self._router.route(fragment)
        if others:
            for candidate in (call, *others):
                candidate.ambiguous = True
            return
        if not call.fragments:
            self._unsettled[call] = None
            self._streaming.pop(call.index, None)
        call.fragments += 1
        if fragment.provider_data:
            call.provider_data = (call.provider_data or {}) | fragment.provider_data
        if fragment.arguments:
            call.arguments.pieces.append(fragment.arguments)
            if call.id:
                self.emit(CallPiece(call.id, fragment.arguments, call.name))
        if not call.id and not call.echo_of and (call.wire_id or call.name or call.arguments.pieces):
            if call not in self._held:
                self._held += (call,)
            if fragment.opens or call.fragments >= _PATIENCE or len(self._held) >= _PATIENCE:
                self._announce_held()
            while self._held and self._held[0].wire_id:
                self._announce_first_held()
        if fragment.closes:
            call.closed_by_wire = True
            self._settle_valid([call])

    def _announce_held(self) -> None:
        while self._held:
            self._announce_first_held()

    def _announce_first_held(self) -> None:
        first, self._held = self._held[0], self._held[1:]
        self._announce(first)

    def _announce(self, call: TrackedCall) -> None:
        """Gives the call its final id, and emits what has arrived of it."""
        call.id = call.wire_id
        while not call.id or call.id in self._ids:
            call.id = made_up_id(f"{self._response_id}/{len(self._ids)}/{call.name}/{call.id}")
        self._ids.add(call.id)
        if call.index is not None and len(self._router.by_index[call.index]) == 1:
            self._streaming[call.index] = call
        for piece in call.arguments.pieces or [""]:
            self.emit(CallPiece(call.id, piece, call.name))

    def _settle_valid(self, calls: Iterable[TrackedCall]) -> None:
        """Ends those of the calls whose arguments are a whole, non-empty object. The rest wait for `End`."""
        self._announce_held()
        if self._voided:
            return
        for call in list(calls):
            ready = call.id and call.name and not call.settled and call.arguments.may_be_whole
            if ready and (part := self._read(call)).arguments:
                self._settle(call, part)

    def _end(self, end: End) -> None:
        self._announce_held()
        interrupted = end.error is not None or end.cancelled is not None or self._voided
        calls = [call for call in self._unsettled if call.id or not self._is_noise(call)]
        # Arguments that came with neither a name nor an id may be those that another call lacks.
        stray_arguments = any(not call.wire_name and not call.wire_id for call in calls)
        for call in calls:
            if not call.id:
                self._announce(call)
            part = self._read(call)
            if not call.name and not interrupted:
                part = _invalid(part, "The call has no name.")
            elif interrupted or (self._cut_short and not part.arguments):
                part = _invalid(part, CUT_OFF)
            elif stray_arguments and call.arguments.blank:
                part = _invalid(part, _AMBIGUOUS)
            self._settle(call, part)
        self.emit(end)
        self.done()

    def _is_noise(self, call: TrackedCall) -> bool:
        """Whether a call that was never announced is empty, or only repeats an earlier one."""
        if call.echo_of is None or call.name not in ("", call.echo_of.name):
            return not call.name
        if call.arguments.placeholder:
            return True
        arguments = self._read(call).arguments
        return arguments is not None and arguments == self._read(call.echo_of).arguments

    def _read(self, call: TrackedCall) -> ToolCall:
        part = call.settled or call.arguments.settle(call.id, call.name, self._max_depth)
        if call.ambiguous:
            return _invalid(part, _AMBIGUOUS)
        if self._cut_short and not call.settled and part.arguments_text != call.arguments.text:
            # At a length limit, `{"a":` and `{"a":1}` may be the start of a nested object, not a repeat.
            return _invalid(part, CUT_OFF)
        return part

    def _settle(self, call: TrackedCall, part: ToolCall) -> None:
        call.settled = replace(part, provider_data=call.provider_data)
        del self._unsettled[call]
        self._streaming.pop(call.index, None)
        self.emit(CallEnd(call.settled, call.index))


def _invalid(call: ToolCall, why: str) -> ToolCall:
    return replace(call, arguments=None, error=why)
