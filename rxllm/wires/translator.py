"""The part of reading a response that is the same on every wire.

A subclass names the struct that its events decode to, and `put`s fragments in `translate`. Decoding,
errors inside HTTP 200, bodies that are not streams, `[DONE]`, and whether the stream finished are handled
here.
"""

import re
from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from rxllm.parsing.logprobs import find_tokens
from rxllm.parsing.machine import Machine
from rxllm.protocol.errors import TRUNCATED, ErrorInfo, MisuseError
from rxllm.protocol.events import Raw
from rxllm.protocol.fragments import CallFragment, End, Finish, Fragment, Frame, Identity, Piece, ScoredPiece
from rxllm.protocol.json import JsonError, check_depth, loads, split_objects
from rxllm.protocol.limits import DEFAULT_LIMITS
from rxllm.protocol.part_facts import Logprob
from rxllm.wires.errors import classify, excerpt, is_error
from rxllm.wires.surrogates import SurrogateMender

Payload = TypeVar("Payload")

# What reading JSON of an unexpected shape raises.
_WRONG_SHAPE = (msgspec.ValidationError, TypeError, LookupError, AttributeError, ValueError, ArithmeticError)
_DATA_FIELDS = re.compile(r"\A(?:data:\s*)+")
_KEEP_ALIVES = ("", "ping", "keepalive", "keep-alive", "null")


class Translator(Machine[Frame | End, Fragment], Generic[Payload]):
    """Turns the frames of one response into fragments. Subclass it to add a wire.

    Args:
        include_raw: Whether to pass on each of the provider's own events too.
        max_depth: How deeply an event's JSON may nest.

    Example:
        ```python
        import msgspec

        from rxllm.wires import Frame, Piece, Translator

        class Words(Translator[str]):
            wire = "words"
            decoder = msgspec.json.Decoder(str)

            def translate(self, payload, frame):
                self.put(Piece("text", payload))

        fragments: list[object] = []
        translator = Words()
        translator.emit = fragments.append
        translator.feed(Frame('"Hi"'))
        assert fragments == [Piece("text", "Hi")]
        ```
    """

    __slots__ = ("_decoder", "_max_depth", "_out", "_plain", "finished", "identified", "put")

    wire: ClassVar[str]
    reasons: ClassVar[dict[str, str]] = {}  # the provider's finish reasons that have a neutral name
    decoder: msgspec.json.Decoder[Payload]

    def __init__(self, include_raw: bool = False, max_depth: int = DEFAULT_LIMITS.json_depth) -> None:
        super().__init__()
        self._out: list[Fragment] = []
        self.put: Callable[[Fragment], None] = self._out.append
        self.identified = False
        self.finished = False
        self._include_raw, self._max_depth = include_raw, max_depth
        self._decoder = self.decoder
        self._mender: SurrogateMender | None = None
        self._plain = not include_raw  # whether events may take the fast path
        self._ended = False

    def translate(self, payload: Payload, frame: Frame) -> None:
        """Override it to `put` the fragments of one event.

        Args:
            payload: The event, as `decoder` read it.
            frame: The event as it came. `self.parsed(frame)` has the fields that the struct skips.
        """
        raise NotImplementedError

    def translate_body(self, document: Any) -> None:
        """Override it to read a plain JSON answer, from a server that ignored the request to stream.

        Args:
            document: The parsed body.
        """
        raise NotImplementedError

    def knows(self, document: Any) -> bool:
        """Whether an event that `decoder` rejected is of a known kind. Only then does the step fail.

        Args:
            document: The event's JSON.
        """
        return True

    def on_done(self) -> None:
        """Called for `[DONE]`. By default it is not taken as a finish: a gateway may have added it."""
        self.end()

    def before_end(self) -> None:
        """Puts whatever is still held, however the stream ended."""

    def parsed(self, frame: Frame) -> Any:
        """Parses all of an event's JSON. This is slower than `decoder`.

        Args:
            frame: The event.
        """
        return loads(frame.data, self._max_depth)

    def identify(self, model: str | None, id: str | None = None) -> None:
        """Puts the server's names for the model and the response.

        Args:
            model: The model that answered.
            id: The response's id.
        """
        self.identified = True
        model, id = (name if name and isinstance(name, str) else None for name in (model, id))
        self.put(Identity(self.wire, model, id))

    def score(self, logprobs: tuple[Logprob, ...]) -> None:
        """Attaches log probabilities to the text of this event. Call it after that text has been put.

        Args:
            logprobs: The event's tokens.
        """
        if not logprobs:
            return
        out = self._out
        texts = [(at, each) for at, each in enumerate(out) if type(each) is Piece and each.kind == "text"]
        if not texts:
            # The tokens of reasoning and of calls are not kept. Others may belong to later text.
            if not out or not isinstance(out[-1], Piece | CallFragment):
                self.put(ScoredPiece("text", "", None, logprobs))
            return
        for at, piece in texts:
            tokens = logprobs if len(texts) == 1 else find_tokens(piece.text, logprobs)
            out[at] = ScoredPiece("text", piece.text, piece.key, tokens)

    def finish(self, provider_reason: str | None, reason: str | None = None) -> None:
        """Reports that the answer is whole. A connection that is cut after this does not fail the step.

        Args:
            provider_reason: The reason in the provider's own words.
            reason: The neutral reason. By default, it is looked up in `reasons`.
        """
        self.finished = True
        self.put(Finish(reason or self.reasons.get(provider_reason or "", provider_reason), provider_reason))

    def finish_failed(self, provider_reason: str) -> None:
        """Reports a finish reason that is a failure. Put the usage next, since it is billed, then `fail`.

        Args:
            provider_reason: The reason in the provider's own words.
        """
        self.put(Finish(provider_reason, provider_reason, failed=True))

    def fail(self, error: Any) -> None:
        """Ends the stream as failed.

        Args:
            error: An `ErrorInfo`, or the provider's own error in any shape, which is then classified.
        """
        self.end(End(error if isinstance(error, ErrorInfo) else classify(error)))

    def end(self, end: End | None = None) -> None:
        """Ends the stream.

        Args:
            end: How. By default it is complete if `finish` was called, and truncated if not.
        """
        if self._ended:
            return
        self._ended = True
        if not self.identified:
            self.identify(None)
        self.before_end()
        if end is None or (self.finished and end.error and end.error.kind in ("network", "timeout")):
            end = End(None if self.finished else TRUNCATED)
        self.put(end)
        self._plain = False

    def feed(self, item: Frame | End) -> None:
        """Translates one item, and hands its fragments to `emit`.

        Args:
            item: An event, or how the response ended.
        """
        if self._plain and type(item) is Frame and not item.whole_body and item.event != "error":
            try:
                if len(item.data) > 2 * self._max_depth:  # shorter text cannot nest too deep
                    check_depth(item.data, self._max_depth)
                payload = self._decoder.decode(item.data)
            except (ValueError, RecursionError):
                self._read_carefully(item)
            else:
                try:
                    self.translate(payload, item)
                except _WRONG_SHAPE as error:
                    self._reject(item, error)
        elif not self._ended:
            self._read_carefully(item)
        out = self._out
        if self._plain:
            for fragment in out:
                self.emit(fragment)
            out.clear()
        else:
            self._deliver_carefully()

    def flush(self) -> None:
        self.end()
        self._deliver_carefully()

    def _deliver_carefully(self) -> None:
        fragments = self._mender.mend(self._out) if self._mender else self._out.copy()
        self._out.clear()
        for fragment in fragments:
            self.emit(fragment)
        if self._ended:
            self.done()

    def _read_carefully(self, item: Frame | End) -> None:
        if isinstance(item, Frame):
            self._read_frame(item, may_be_cut=item.whole_body)
        elif not isinstance(item, End):
            raise MisuseError(
                f"parse_wire() reads frames, not {type(item).__name__}. Put sse_decode() first."
            )
        elif item.unterminated:
            self._read_frame(item.unterminated, may_be_cut=True)
            self.end()
        else:
            self.end(item if item.error or item.cancelled is not None else None)

    def _read_frame(self, frame: Frame, may_be_cut: bool) -> None:
        text = frame.data.strip()
        if text == "[DONE]":
            return self.on_done()
        try:
            document = self.parsed(frame)
        except JsonError as error:
            if frame.event == "error":
                self.fail(text)
            elif text.startswith("data:") and not frame.whole_body:  # a proxy wrapped the line again
                self._read_frame(Frame(_DATA_FIELDS.sub("", text), frame.event), may_be_cut)
            elif text.startswith(("{", "[")) and len(events := _events_in(text)) > 1:
                self._read_several(events, frame, may_be_cut)
            elif may_be_cut and text.startswith(("{", "[")) and "deeper" not in str(error):
                self.end()
            elif text.startswith("{") or (frame.event in (None, "message") and not _is_keep_alive(text)):
                self._reject(frame, error)
            return None
        if frame.whole_body and isinstance(document, list) and not is_error(document):
            return self._read_several(_events_in(text), frame, may_be_cut=False)
        if not self._mender and ("\\ud" in text or "\\uD" in text):
            self._mender, self._plain = SurrogateMender(), False
        if self._include_raw:
            self.put(Raw(document))
        return self._read_document(document, frame)

    def _read_several(self, events: list[str], frame: Frame, may_be_cut: bool) -> None:
        """Reads events that came in one piece: one after another, or as a JSON array."""
        for event in events:
            if not self._ended:
                self._read_frame(Frame(event, frame.event), may_be_cut)
        if frame.whole_body and not self._ended and all(type(each) in (Identity, Raw) for each in self._out):
            self._reject(frame, ValueError("it has no output"))

    def _read_document(self, document: Any, frame: Frame) -> None:
        try:
            if frame.event == "error" or (frame.whole_body and is_error(document)):
                self.fail(document)
            elif frame.whole_body:
                self.translate_body(document)
                self.end()
            elif document is not None:
                self.translate(msgspec.convert(document, self.decoder.type, strict=False), frame)
        except _WRONG_SHAPE as error:
            if is_error(document):
                self.fail(document)
            elif frame.whole_body or (frame.event != "ping" and self.knows(document)):
                self._reject(frame, error)

    def _reject(self, frame: Frame, cause: Exception) -> None:
        what = "The response is not a stream or an answer" if frame.whole_body else "Cannot read an event"
        why = f"it lacks {cause}" if isinstance(cause, KeyError) else cause
        self.fail(
            ErrorInfo("invalid-response", f"{what} of the {self.wire} wire ({why}): {excerpt(frame.data)}")
        )


def _is_keep_alive(text: str) -> bool:
    """A proxy may put an SSE comment, which starts with a colon, into a data field."""
    return text in _KEEP_ALIVES or text.startswith(":")


def _events_in(text: str) -> list[str]:
    """The objects in `text`, and any lines between them that are more than an array's punctuation."""
    events = []
    for piece in split_objects(text):
        before, brace, rest = piece.partition("{")
        events += [each for each in (*before.split("\n"), brace + rest) if each.strip("[], \t\r")]
    return events
