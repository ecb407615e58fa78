"""Reads the lines of Ollama's /api/chat. A tool call comes whole, and the last line has the counts."""

from itertools import count
from typing import Any

import msgspec
from msgspec import Struct

from rxllm.protocol.fragments import CallFragment, Frame, Piece, UsageReport
from rxllm.protocol.json import dumps
from rxllm.protocol.usage import Usage
from rxllm.wires.errors import is_error
from rxllm.wires.logprobs import read_list
from rxllm.wires.translator import Translator


class _Function(Struct):
    name: str | None = None
    arguments: Any = None


class _Call(Struct):
    function: _Function
    id: str | None = None


class _Message(Struct, gc=False):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[_Call] | None = None


class _Line(Struct, gc=False):
    message: _Message | None = None
    done: bool | None = None
    error: Any = None
    logprobs: Any = None


class _Ending(Struct):
    done_reason: str | None = None
    prompt_eval_count: int | None = None
    prompt_eval_cached_count: int | None = None
    eval_count: int | None = None


class OllamaTranslator(Translator[_Line]):
    wire = "ollama"
    decoder = msgspec.json.Decoder(_Line)

    def __init__(self, *options: Any) -> None:
        super().__init__(*options)
        self._positions = count()  # Ollama has given every call of a response the index 0

    def translate(self, payload: _Line, frame: Frame) -> None:
        if not self.identified:
            self.identify(self.parsed(frame).get("model"))
        if message := payload.message:
            if message.thinking:
                self.put(Piece("reasoning", message.thinking))
            if message.content:
                self.put(Piece("text", message.content))
            for call in message.tool_calls or ():
                self._read_call(call)
            if payload.logprobs:
                self.score(read_list(payload.logprobs))
        if payload.error or (message is None and is_error(self.parsed(frame))):
            self.fail(self.parsed(frame))
        elif payload.done:
            self._read_ending(msgspec.convert(self.parsed(frame), _Ending))

    def translate_body(self, document: Any) -> None:
        if "done" not in document:
            raise KeyError("done")
        self.translate(msgspec.convert(document, _Line), Frame(dumps(document).decode()))

    def _read_call(self, call: _Call) -> None:
        name, arguments = call.function.name, call.function.arguments
        text = arguments if isinstance(arguments, str) else dumps(arguments).decode()
        self.put(CallFragment(next(self._positions), text, call.id, name, opens=True, closes=True))

    def _read_ending(self, ending: _Ending) -> None:
        self.finish(ending.done_reason or None)
        usage = Usage(ending.prompt_eval_count, ending.eval_count, ending.prompt_eval_cached_count)
        if usage != Usage():
            self.put(UsageReport(usage))
        self.end()
