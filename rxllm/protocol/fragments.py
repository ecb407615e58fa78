"""What travels between the decoding stages, before it becomes events.

    bytes -> Frame -> fragments -> fragments with identified calls -> events

`End` is the last item at every stage. It carries a failure or a cancellation down to the builder.
"""

from collections.abc import Hashable
from typing import Any

from msgspec import Struct

from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.events import Raw
from rxllm.protocol.part_facts import Citation, Logprob, PartTiming
from rxllm.protocol.parts import Part, TextKind, ToolCall
from rxllm.protocol.usage import Usage


class Frame(Struct, frozen=True, gc=False, repr_omit_defaults=True):
    """One server event. `whole_body` marks a response that was not a stream at all."""

    data: str
    event: str | None = None
    id: str | None = None
    retry: int | None = None
    whole_body: bool = False


class End(Struct, frozen=True, repr_omit_defaults=True):
    """Nothing follows. With no fields set, the provider finished."""

    error: ErrorInfo | None = None
    cancelled: str | None = None  # why the client stopped reading
    unterminated: Frame | None = None  # a last event with no blank line after it, for the wire to judge


class Identity(Struct, frozen=True):
    """What the server calls this response."""

    wire: str
    model: str | None = None
    id: str | None = None


class Piece(Struct, frozen=True, gc=False):
    """More text for the part that the wire calls `key`.

    A wire without blocks leaves `key` out. Such a part ends when any other part begins.
    """

    kind: TextKind
    text: str
    key: Hashable = None


class ScoredPiece(Piece, frozen=True, gc=False):
    """Text of the answer, with the tokens that came with it. The text is empty if they came alone.

    It is a type of its own so that a stream without log probabilities pays nothing for them.
    """

    logprobs: tuple[Logprob, ...] = ()


class Annotation(Struct, frozen=True):
    """Facts about a text part. It opens the part if need be. Citations add up; the rest is replaced."""

    kind: TextKind
    key: Hashable = None
    citations: tuple[Citation, ...] = ()
    signature: str | None = None
    encrypted_content: str | None = None
    provider_data: dict[str, Any] | None = None
    timing: PartTiming | None = None  # from a wire that knows better than the first and last fragments tell
    logprobs: tuple[Logprob, ...] = ()  # of the whole part


class Close(Struct, frozen=True):
    """The text part `key` is whole."""

    key: Hashable = None


class WholePart(Struct, frozen=True):
    part: Part


class CallFragment(Struct, frozen=True):
    """A piece of a tool call, with whatever labels the server put on it.

    `opens` and `closes` are for wires that mark where a call begins and ends.
    """

    index: int | None
    arguments: str = ""
    id: str | None = None
    name: str | None = None
    opens: bool = False
    closes: bool = False
    provider_data: dict[str, Any] | None = None


class CallPiece(Struct, frozen=True, gc=False):
    """A piece of an identified call. The first with a given id opens it."""

    call_id: str
    arguments: str
    name: str


class CallEnd(Struct, frozen=True):
    """An identified call as it was settled, with its place in the wire's order."""

    call: ToolCall
    index: int | None


class UsageReport(Struct, frozen=True, gc=False):
    """The counts so far. Each report updates the last."""

    usage: Usage


class Finish(Struct, frozen=True):
    """The provider's finish signal. Usage, and on some servers more output, may follow it."""

    reason: str | None
    provider_reason: str | None = None
    failed: bool = False  # the reason is a failure, and an `End` with its error follows the usage

    @property
    def voids_calls(self) -> bool:
        """Whether the provider disowns the calls that are still open, however whole they look."""
        return self.failed or self.reason == "refusal"

    @property
    def cuts_short(self) -> bool:
        """Whether the model may have been stopped in mid-call. A later finish signal does not undo that."""
        return self.reason in ("length", "content-filter", "refusal")


Fragment = (
    Identity
    | Piece
    | Annotation
    | Close
    | WholePart
    | CallFragment
    | CallPiece
    | CallEnd
    | UsageReport
    | Finish
    | Raw
    | End
)
