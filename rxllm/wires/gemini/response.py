"""Reads the chunks of streamGenerateContent. Of several candidates, the first is the answer.

Any part may carry a thought signature, which must go back on that part. Reasoning keeps it as `signature`,
and the others in `provider_data`.
"""

from base64 import b64decode
from typing import Any, ClassVar, Literal

import msgspec

from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.fragments import (
    Annotation,
    CallFragment,
    Close,
    End,
    Frame,
    Piece,
    UsageReport,
    WholePart,
)
from rxllm.protocol.json import dumps
from rxllm.protocol.parts import File, Image, ProviderPart, TextKind
from rxllm.wires.errors import classify, excerpt, is_error
from rxllm.wires.gemini.billing import may_have_details, with_details
from rxllm.wires.gemini.chunk import Candidate, Chunk, Counts, FunctionCall, Part
from rxllm.wires.gemini.grounding import Grounding
from rxllm.wires.gemini.partial_args import ArgumentWriter
from rxllm.wires.logprobs import read_gemini
from rxllm.wires.request import present
from rxllm.wires.translator import Translator

_FILTERED = (
    "SAFETY",
    "RECITATION",
    "LANGUAGE",
    "BLOCKLIST",
    "PROHIBITED_CONTENT",
    "SPII",
    "IMAGE_SAFETY",
    "IMAGE_PROHIBITED_CONTENT",
    "IMAGE_RECITATION",
    "MODEL_ARMOR",
    "ESCALATION",
    "PUP_LIMITED_DISABLED",
)
# Finish reasons that are failures: what each means, and whether another try may do better.
_FAILURES = {
    "MALFORMED_FUNCTION_CALL": ("The model wrote a tool call that Gemini could not read", True),
    "MALFORMED_RESPONSE": ("The model wrote a response that Gemini could not read", True),
    "UNEXPECTED_TOOL_CALL": ("The model called a tool that was not on offer", True),
    "TOO_MANY_TOOL_CALLS": ("Gemini stopped after too many tool calls in a row", False),
    "MISSING_THOUGHT_SIGNATURE": ("A part of the request lacks its thought signature", False),
}
_NO_COUNTS = Counts()  # Vertex sends `usageMetadata` without any until the last chunk
_ABOUT_A_PART = ("thought", "thoughtSignature", "partMetadata")


class GeminiTranslator(Translator[Chunk]):
    __slots__ = ("_counted", "_counts", "_text")

    wire = "gemini"
    decoder = msgspec.json.Decoder(Chunk)
    reasons: ClassVar = {"STOP": "stop", "MAX_TOKENS": "length", "CONTINUATION": "length"} | dict.fromkeys(
        _FILTERED, "content-filter"
    )

    def __init__(self, *options: Any) -> None:
        super().__init__(*options)
        self._grounding = Grounding()
        self._text = self._grounding.text
        self._counts = _NO_COUNTS
        self._signed: set[TextKind] = set()
        self._counted: Frame | None = None  # the last with counts. Its details are read once, at the end
        self._model: str | None = None
        self._runs_tools = False
        # How far a tool that Gemini runs has got, while no answer has followed it.
        self._round: Literal["called", "answered"] | None = None
        self._calls = 0
        self._streaming: tuple[FunctionCall, ArgumentWriter] | None = None

    def translate(self, payload: Chunk, frame: Frame) -> None:
        if not self.identified:
            self._model = payload.model_version
            self.identify(payload.model_version, payload.response_id)
        failure = None
        for candidate in payload.candidates or ():
            if not candidate.index:
                failure = self._read_candidate(candidate, frame)
                break
        else:
            if payload.prompt_feedback and payload.prompt_feedback.block_reason:
                self.finish(payload.prompt_feedback.block_reason, "content-filter")
            elif not payload.candidates and is_error(document := self.parsed(frame)):
                failure = classify(document)
        counts = payload.usage_metadata
        if counts is not None and (counts.prompt_token_count or counts != _NO_COUNTS):
            self._counted = frame
            if counts != self._counts:
                self._counts = counts
                self.put(UsageReport(counts.usage()))
        if payload.error or failure:
            self.fail(self.parsed(frame) if payload.error else failure)

    def translate_body(self, document: Any) -> None:
        if not document.keys() & {"candidates", "promptFeedback", "usageMetadata"}:
            raise KeyError("candidates")
        self.translate(msgspec.convert(document, Chunk), Frame(dumps(document).decode()))
        if document.get("candidates"):
            self.finished, self._round = True, None

    def end(self, end: End | None = None) -> None:
        # Gemini also says STOP between the rounds of a tool that it runs, so that STOP may not be the last.
        broke = end is not None and end.error is not None
        if not self._text and (self._round == "called" or (self._round == "answered" and broke)):
            self.finished = False
        super().end(end)

    def before_end(self) -> None:
        self._leave_text(last=True)
        for part in self._grounding.metadata():
            self.put(WholePart(part))
        searches = self._grounding.searches
        if self._counted and (searches or may_have_details(self._counted.data)):
            metadata = self.parsed(self._counted)["usageMetadata"]
            self.put(UsageReport(with_details(self._counts.usage(), metadata, searches, self._model)))

    def _read_candidate(self, candidate: Candidate, frame: Frame) -> ErrorInfo | None:
        if candidate.grounding_metadata or candidate.citation_metadata or candidate.url_context_metadata:
            self._grounding.read(candidate)
        parts = (candidate.content and candidate.content.parts) or ()
        if self.finished and self._runs_tools and any(part.text != "" for part in parts):
            self.finished = False  # with code execution, Gemini also says STOP between the rounds
        reason = candidate.finish_reason
        originals = None
        for at, part in enumerate(parts):
            if part.text and not part.thought and not part.thought_signature and not part.function_call:
                self._text.append(part.text)
                self.put(Piece("text", part.text))
            elif part.function_call is not None:
                self._read_text(Part(part.text, part.thought))
                self._read_call(part.function_call, part.thought_signature, reason)
            elif part.text:
                self._read_text(part)
            else:
                originals = originals or _parts_of(self.parsed(frame))
                self._read_other(part, originals[at])
        if candidate.logprobs_result:
            self.score(read_gemini(candidate.logprobs_result))
        return self._finish(reason, candidate.finish_message) if reason else None

    def _read_text(self, part: Part) -> None:
        kind: TextKind = "reasoning" if part.thought else "text"
        signature = part.thought_signature
        if not part.text and not signature:
            return
        second_signature = signature and kind in self._signed
        if part.thought or second_signature:
            self._leave_text()
        if second_signature:
            self.put(Close())
        # The signature of an answer comes on an empty part after it, and stays with that text.
        if signature:
            self._signed.add(kind)
            self.put(
                Annotation(kind, signature=signature)
                if part.thought
                else Annotation(kind, provider_data={"thoughtSignature": signature})
            )
        if part.text:
            if not part.thought:
                self._text.append(part.text)
            self.put(Piece(kind, part.text))

    def _leave_text(self, last: bool = False) -> None:
        if self._text or last:
            self._round = None
            self._signed.discard("text")
            if citations := self._grounding.leave_text(last):
                self.put(Annotation("text", citations=citations))

    def _read_other(self, part: Part, original: dict[str, Any]) -> None:
        fields = (name for name, value in original.items() if isinstance(value, dict))
        kinds = [name for name in fields if name not in _ABOUT_A_PART]
        if not kinds:
            return self._read_text(part)
        self._leave_text()
        if media := original.get("inlineData") or original.get("fileData"):
            self._round = None
            return self.put(WholePart(_media(media, part)))
        tool = "code_execution" if "executableCode" in kinds else None
        if "toolCall" in kinds:
            call = original["toolCall"]
            tool = (call.get("toolName") or call.get("toolType") or "tool").lower()
            if tool.startswith("google_search") and isinstance(call.get("args"), dict):
                self._grounding.searches.add(call["args"].get("queries"))
        self._runs_tools = True
        self._round = "called" if tool else "answered"
        return self.put(WholePart(ProviderPart(kinds[0], original, tool)))

    def _read_call(self, call: FunctionCall, signature: str | None, reason: str | None) -> None:
        self._leave_text()
        self._round = None
        if call.name and not self._continues(call):
            self._close_call()
            self._calls += 1
            # The id goes back only if Gemini gave one: Vertex refuses the field on models that give none.
            kept = present(id=call.id or None, thoughtSignature=signature) or None
            streams = bool(call.will_continue or call.partial_args)
            text = "{" if streams else dumps({} if call.args is None else call.args).decode()
            closes = not streams and reason not in _FAILURES
            self.put(CallFragment(self._calls, text, call.id, call.name, True, closes, kept))
            self._streaming = (call, ArgumentWriter()) if streams else None
        elif self._streaming and signature:
            self.put(CallFragment(self._calls, provider_data={"thoughtSignature": signature}))
        elif not self._streaming and (call.args or call.partial_args):
            raise ValueError("it has arguments for no call")
        if self._streaming:
            writer = self._streaming[1]
            texts = [writer.add((name,), value) for name, value in (call.args or {}).items()]
            texts += map(writer.add_partial, call.partial_args or ())
            if text := "".join(texts):
                self.put(CallFragment(self._calls, text))
            goes_on = call.will_continue or any(each.will_continue for each in call.partial_args or ())
            if reason in (None, "STOP") and not goes_on:
                self._close_call()

    def _continues(self, call: FunctionCall) -> bool:
        """Whether a piece that has a name only repeats the name of the call that is streaming."""
        if not self._streaming or not call.partial_args:
            return False
        first = self._streaming[0]
        return call.name == first.name and call.id in (None, first.id)

    def _close_call(self) -> None:
        if self._streaming:
            self.put(CallFragment(self._calls, self._streaming[1].close(), closes=True))
            self._streaming = None

    def _finish(self, reason: str, detail: str | None) -> ErrorInfo | None:
        if reason == "FINISH_REASON_UNSPECIFIED":
            return None
        if reason == "STOP":
            self._close_call()
        else:
            self._round = None
        if reason not in _FAILURES:
            self.finish(reason)
            return None
        self.finish_failed(reason)
        meaning, retryable = _FAILURES[reason]
        message = f"{meaning}: {excerpt(detail)}" if detail else f"{meaning}."
        return ErrorInfo("provider-error", message, retryable, code=reason)


def _parts_of(chunk: dict[str, Any]) -> Any:
    return next(each for each in chunk["candidates"] if not each.get("index"))["content"]["parts"]


def _media(media: dict[str, Any], part: Part) -> Image | File:
    media_type = media.get("mimeType")
    # Protobuf's JSON allows either base64 alphabet, with or without padding.
    data = b64decode(media["data"] + "==", "-_") if "data" in media else None
    kept = present(thought=part.thought or None, thoughtSignature=part.thought_signature) or None
    kind = Image if (media_type or "").startswith("image/") else File
    return kind(data, media_type, media.get("fileUri"), provider_data=kept)
