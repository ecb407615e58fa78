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
    """One event of a response, as a `Translator` is given it.

    Attributes:
        data: Its text, which is usually JSON.
        event: Its SSE event name.
        id: Its SSE id.
        retry: Its SSE reconnection time, in milliseconds.
        whole_body: Whether it is the whole of a response that was not a stream.

    Example:
        ```python
        from rxllm.wires import Frame

        frame = Frame('{"token": "Hi"}', event="message")
        ```
    """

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
    """More text for one part of the answer. A `Translator` puts it.

    Attributes:
        kind: "text", "reasoning" or "refusal".
        text: The new text.
        key: The wire's own name for the part. Without one, the part ends when any other begins.

    Example:
        ```python
        from rxllm.wires import Piece

        piece = Piece("text", "Hi")
        ```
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
    """A piece of a tool call, with whatever labels the server put on it. A `Translator` puts it.

    Attributes:
        index: The server's number for the call.
        arguments: More of the arguments' JSON text.
        id: The call's id.
        name: The tool's name.
        opens: Whether the wire marks this as the beginning of a call.
        closes: Whether it marks this as the end of one.
        provider_data: What must be sent back with the call.

    Example:
        ```python
        from rxllm.wires import CallFragment

        first = CallFragment(0, '{"port":', id="call_1", name="tide")
        ```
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
    """Token counts, which update those reported before. A `Translator` puts it.

    Attributes:
        usage: The counts so far.

    Example:
        ```python
        from rxllm import Usage
        from rxllm.wires import UsageReport

        report = UsageReport(Usage(input_tokens=12, output_tokens=3))
        ```
    """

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
