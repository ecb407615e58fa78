"""Reads Chat Completions chunks. Of several choices, only the first is read."""

from typing import Any, ClassVar

import msgspec

from rxllm.protocol.fragments import Annotation, CallFragment, End, Frame, Piece, UsageReport, WholePart
from rxllm.protocol.json import check_depth, dumps
from rxllm.protocol.parts import Citation, ProviderPart
from rxllm.wires.billing import service_tier
from rxllm.wires.errors import is_error
from rxllm.wires.logprobs import read_choice
from rxllm.wires.openai_chat.audio import Audio
from rxllm.wires.openai_chat.blocks import read_blocks
from rxllm.wires.openai_chat.chunk import Call, Choice, Chunk, Delta, decode_usual_chunk
from rxllm.wires.openai_chat.usage import read_usage
from rxllm.wires.translator import Translator

_FAILURES = ("error", "network_error", "insufficient_system_resource", "abort")
# How many chunks in a row may be unusual before `feed` stops trying. A wrong guess costs a second decode.
_GUESSES = 3


class ChatTranslator(Translator[Chunk]):
    __slots__ = ("_guesses", "_has_output", "_has_text")

    wire = "openai-chat"
    decoder = msgspec.json.Decoder(Chunk)
    reasons: ClassVar = {
        "stop": "stop",
        "length": "length",
        "tool_calls": "tool-calls",
        "function_call": "tool-calls",
        "content_filter": "content-filter",
        "model_length": "length",  # Mistral
        "max_tokens": "length",
        "model_context_window_exceeded": "length",  # Z.ai
        "sensitive": "content-filter",  # Z.ai
        "eos": "stop",  # Together
        "eos_token": "stop",
        "end_turn": "stop",
        "stop_sequence": "stop",
    }

    def __init__(self, *options: Any) -> None:
        super().__init__(*options)
        self._details: list[tuple[dict[str, Any], list[str]]] = []
        self._server_tools: dict[Any, dict[str, Any]] = {}
        self._citations: list[Citation] = []
        self._sources: list[Citation] = []
        self._audio: Audio | None = None
        self._tier: str | None = None
        self._has_output = self._has_text = False
        self._guesses = 0  # tries left for the short way in `feed`
        # Chunks whose `index` keeps rising. It is None once the index is known to mean another choice.
        self._numbered: list[tuple[Choice, Frame]] | None = []

    def feed(self, item: Frame | End) -> None:
        """Takes a shorter way for a chunk that has none of the rare fields."""
        if not (self._guesses and self._plain and type(item) is Frame and item.event is None):
            return Translator.feed(self, item)
        try:
            if len(item.data) > 2 * self._max_depth:
                check_depth(item.data, self._max_depth)
            delta = decode_usual_chunk(item.data).choices[0].delta
        except (ValueError, RecursionError):
            self._guesses -= 1
            return Translator.feed(self, item)
        self._guesses = _GUESSES
        if delta.reasoning_content or delta.reasoning:
            self._has_output = True
            self.emit(Piece("reasoning", delta.reasoning_content or delta.reasoning))
        if delta.content:
            self._has_output = self._has_text = True
            self.emit(Piece("text", delta.content))
        if delta.tool_calls:
            self._has_output, call = True, delta.tool_calls[0]
            self.emit(CallFragment(call.index, call.function.arguments))

    def translate(self, payload: Chunk, frame: Frame) -> None:
        if not self.identified:
            self._identify(self.parsed(frame), bool(payload.choices))
        for choice in payload.choices or ():
            if (choice.index or self._numbered) and self._set_aside(choice, payload, frame):
                self._guesses = 0
                continue
            if (delta := choice.delta) is not None:
                self._read_delta(delta)
            if choice.finish_reason or delta is None or choice.error:
                self._read_ending(self.parsed(frame), choice)
            elif choice.logprobs is not None:
                self._read_logprobs(choice)
        if payload.usage or payload.x_groq or payload.error or payload.choices is None:
            self._read_envelope(payload, frame)

    def translate_body(self, document: Any) -> None:
        if not document["choices"]:
            raise ValueError("it has no choices")
        chunk = msgspec.convert(document, Chunk, strict=False)
        for choice, fields in zip(chunk.choices or (), document["choices"], strict=True):
            choice.delta = None if fields.get("message") else choice.delta  # Perplexity sends both
        self.translate(chunk, Frame(dumps(document).decode()))
        self.finished = True

    def knows(self, document: Any) -> bool:
        return isinstance(document, dict) and "choices" in document

    def on_done(self) -> None:
        self._read_numbered()
        self.finished = True
        self.end()

    def flush(self) -> None:
        if self._numbered and self._numbered[-1][0].finish_reason:
            self._read_numbered()
        super().flush()

    def _set_aside(self, choice: Choice, payload: Chunk, frame: Frame) -> bool:
        """Whether to skip a choice for now, because it may not be the first.

        Foundry Local and TGI count their chunks in `index`. So while the index only rises, the chunks are
        kept, and are read at the end. A real second choice repeats its index.
        """
        held, index = self._numbered, choice.index or 0
        if held is not None:
            rising = not held or index > (held[-1][0].index or 0)
            if rising and len(payload.choices or ()) == 1 and not self.finished:
                held.append((choice, frame))
            else:
                self._numbered = None
        return index > 0

    def _read_numbered(self) -> None:
        held, self._numbered = self._numbered, None
        for choice, frame in held or ():
            choice.index = 0
            self.translate(Chunk([choice]), frame)

    def before_end(self) -> None:
        if citations := (*self._citations, *self._sources):
            self.put(Annotation("text", citations=citations))
        if self._audio and (file := self._audio.file()):
            self.put(WholePart(file))
        for tool in self._server_tools.values():
            self.put(WholePart(ProviderPart("executed_tool", tool, tool.get("name") or tool.get("type"))))
        if self._details:
            details = [
                detail | ({_text_field(detail): "".join(text)} if text else {})
                for detail, text in self._details
            ]
            self.put(WholePart(ProviderPart("reasoning_details", {"reasoning_details": details})))

    def _identify(self, chunk: dict[str, Any], has_choices: bool) -> None:
        # Azure opens with a filter chunk whose model and id are blank.
        if has_choices or chunk.get("model"):
            self.identify(chunk.get("model"), str(chunk.get("id") or ""))
            self._read_repeated_fields(chunk)
            self._guesses = _GUESSES

    def _read_delta(self, delta: Delta) -> None:
        # Gateways repeat one piece of reasoning in several fields. It counts once.
        reasoning = delta.reasoning_content or delta.reasoning or delta.reasoning_text
        if delta.reasoning_details:
            in_details = self._read_details(delta.reasoning_details)
            reasoning = reasoning or in_details
        if reasoning and type(reasoning) is str:
            self._has_output = True
            self.put(Piece("reasoning", reasoning))
        elif delta.reasoning_content is not None and isinstance(delta.reasoning_content, int | float):
            self.put(Piece("reasoning", dumps(delta.reasoning_content).decode()))
        if (content := delta.content) is not None and content != "":
            self._has_output = self._has_text = True
            if type(content) is str:
                self.put(Piece("text", content))
            else:
                read_blocks(content if isinstance(content, list) else [content], self.put)
        if calls := delta.tool_calls:
            self._has_output = True
            for call in calls:
                self._read_call(call, call.index)
        if delta.refusal or delta.annotations or delta.images or delta.executed_tools or delta.function_call:
            self._read_rare_fields(delta)
        if delta.audio:
            self._read_audio(delta.audio)

    def _read_logprobs(self, choice: Choice) -> None:
        self.score(read_choice(choice.logprobs, choice.top_logprobs, choice.delta and choice.delta.content))

    def _read_audio(self, piece: dict[str, Any]) -> None:
        self._has_output = True
        self._audio = self._audio or Audio()
        self._audio.add(piece)
        if piece.get("transcript"):
            self.put(Piece("text", str(piece["transcript"])))

    def _read_call(self, call: Call, index: int | None, whole: bool = False) -> None:
        name, arguments = (call.function.name, call.function.arguments) if call.function else (None, None)
        if type(arguments) is not str:
            arguments = "" if arguments is None else dumps(arguments).decode()
        extra = call.extra_content and {"extra_content": call.extra_content}
        id = str(call.id) if isinstance(call.id, int) else call.id
        self.put(CallFragment(index, arguments, id, name, whole, False, extra))

    def _read_details(self, details: list[dict[str, Any]]) -> str:
        """Joins the pieces of each detail, which must go back whole, and gives their new text."""
        new_text = ""
        for detail in details:
            last = self._details[-1][0] if self._details else {}
            same = all(last.get(label) == detail.get(label) for label in ("type", "index"))
            text = detail.get(_text_field(detail))
            if not last or not same or "data" in detail or (text and last.get("signature")):
                self._details.append((dict(detail), []))
            else:
                last.update({name: value for name, value in detail.items() if value})
            if text:
                self._details[-1][1].append(text)
                new_text += text
        return new_text

    def _read_rare_fields(self, delta: Delta) -> None:
        self._has_output = True
        if delta.refusal:
            self.put(Piece("refusal", delta.refusal))
        if delta.function_call:
            self._read_call(Call(function=delta.function_call), 0)
        read_blocks(delta.images or [], self.put)
        for tool in delta.executed_tools or ():  # sent once when it starts, and again with its output
            self._server_tools[tool.get("index")] = tool
        for annotation in delta.annotations or ():
            cited = annotation.get("url_citation") or {}
            self._citations.append(
                Citation(
                    url=cited.get("url"),
                    title=cited.get("title"),
                    cited_text=cited.get("content"),
                    start=cited.get("start_index"),
                    end=cited.get("end_index"),
                    provider_data=None if cited else annotation,
                )
            )

    def _read_repeated_fields(self, chunk: dict[str, Any]) -> None:
        """Reads what every chunk repeats: the service tier, and Perplexity's sources."""
        if chunk.get("service_tier"):
            self._tier = service_tier(chunk["service_tier"])
        found = chunk.get("search_results") or chunk.get("citations")
        if isinstance(found, list):
            self._sources = [
                Citation(url=each.get("url"), title=each.get("title"), cited_text=each.get("snippet"))
                if isinstance(each, dict)
                else Citation(url=str(each))
                for each in found
            ]

    def _read_ending(self, chunk: dict[str, Any], choice: Choice) -> None:
        if choice.finish_reason:
            self._guesses = 0
        fields = min(chunk["choices"], key=lambda each: int(each.get("index") or 0))
        if fields.get("message") and not self._has_output:  # a whole answer, from a server that cannot stream
            message = msgspec.convert(fields["message"], Delta, strict=False)
            self._read_delta(msgspec.structs.replace(message, tool_calls=None))
            self._has_output = True
            for position, call in enumerate(message.tool_calls or ()):
                self._read_call(call, position, whole=True)
        self._read_repeated_fields(chunk)
        if choice.logprobs is not None:
            self._read_logprobs(choice)
        if choice.error or (choice.finish_reason or "").lower() in _FAILURES:
            stated = fields.get("error") or chunk.get("error")
            self.fail(stated or f"The provider ended the answer with {choice.finish_reason!r}.")
        elif choice.finish_reason:
            reason = self.reasons.get(choice.finish_reason.lower())
            # Some servers end a plain answer with "tool_calls". "stop" becomes that again if there is a call.
            self.finish(choice.finish_reason, "stop" if reason == "tool-calls" and self._has_text else reason)
        self._report_usage(fields.get("usage"))  # Moonshot

    def _read_envelope(self, payload: Chunk, frame: Frame) -> None:
        groq = payload.x_groq if isinstance(payload.x_groq, dict) else {}
        if usage := payload.usage or groq.get("usage"):
            cost = None
            if self.finished and ('"usd"' in frame.data or '"service_tier"' in frame.data):
                self._read_repeated_fields(chunk := self.parsed(frame))
                cost = chunk.get("cost") if '"usd"' in frame.data else None
            self._report_usage(usage, cost)
        if groq.get("error"):
            self.fail(groq)
        elif payload.error or (
            payload.choices is None and frame.event in (None, "message") and is_error(self.parsed(frame))
        ):
            self.fail(self.parsed(frame))

    def _report_usage(self, usage: Any, cost: Any = None) -> None:
        if usage and isinstance(usage, dict):
            counts = read_usage(usage, cost, self._tier)
            if self._server_tools or (self._citations and not counts.web_searches):  # these have fees
                counts = msgspec.structs.replace(counts, uncounted=(*counts.uncounted, "server_tools"))
            self.put(UsageReport(counts))


def _text_field(detail: dict[str, Any]) -> str:
    return "summary" if detail.get("type") == "reasoning.summary" else "text"
