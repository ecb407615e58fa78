"""OpenAI's chat completions."""

from time import time
from typing import Any

from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.events import StepEnd
from rxllm.protocol.json import dumps
from rxllm.protocol.parts import Image, ToolCall
from rxllm.web.encoder import given, url_of
from rxllm.web.formats.anthropic import thinking_block
from rxllm.web.formats.api import ApiFormat, Block, url_citations
from rxllm.web.walk import arguments_of

_FIELDS = {"text": "content", "reasoning": "reasoning_content", "refusal": "refusal"}
_REASONS = {"length": "length", "content-filter": "content_filter"}
_CODES = {
    "context-overflow": "context_length_exceeded",
    "rate-limit": "rate_limit_exceeded",
    "auth": "invalid_api_key",
}


def openai_error(error: ErrorInfo) -> dict[str, Any]:
    """Returns the `error` object of both of OpenAI's APIs. Programs look for the codes that they know."""
    code = _CODES.get(error.kind) or error.code or error.kind
    type = "invalid_request_error" if error.kind == "invalid-request" else error.kind
    return {"message": error.message, "type": type, "param": None, "code": code}


class OpenAiChat(ApiFormat):
    """Reasoning, its signatures and images go in the fields that gateways use for them."""

    terminal = b"data: [DONE]\n"
    own_provider = "anthropic"

    @classmethod
    def error_body(cls, error: ErrorInfo) -> tuple[str, bytes]:
        return "application/json", dumps({"error": openai_error(error)})

    def takes_image(self, image: Image) -> bool:
        return bool(url_of(image))

    def open_answer(self) -> None:
        self._names = {"id": f"chatcmpl-{self.id}", "created": int(time()), "model": self.model}
        chunk = self._names | {"object": "chat.completion.chunk"}
        self._head = dumps(chunk)[:-1] + b',"choices":[{"index":0,"delta":'
        self._show("role", "assistant")

    def open_block(self, block: Block) -> None:
        if field := _FIELDS.get(block.kind):
            block.head = b'%b{"%b":' % (self._head, field.encode())

    def add(self, block: Block, text: str) -> None:
        self.emit(b'%b%b},"finish_reason":null}]}' % (block.head, dumps(text)))

    def close_answer(self, outcome: StepEnd, error: ErrorInfo | None) -> None:
        # Each list goes in one chunk, because the SDK's accumulator cannot add to them.
        for name, items in self._lists().items():
            self._show(name, items)
        for index, call in enumerate(self.calls):
            self._show("tool_calls", [{"index": index, **_call(call)}])
        more = dumps(self._about(outcome))[1:-1]
        more = more and b"," + more
        if not error:
            self.emit(b'%b{},"finish_reason":"%b"}]%b}' % (self._head, self._reason(outcome).encode(), more))
            return
        if self.usage:
            self.emit(b'%b{},"finish_reason":null}]%b}' % (self._head, more))
        self.emit(dumps({"error": openai_error(error)}))

    def whole(self, outcome: StepEnd) -> dict[str, Any]:
        texts = {
            field: "".join(block.text for block in self.blocks if block.kind == kind) or None
            for kind, field in _FIELDS.items()
        }
        calls = list(map(_call, self.calls)) or None
        message = {"role": "assistant", "content": None if calls else "", "refusal": None}
        said = given(**texts, **self._lists(), tool_calls=calls)
        choice = {"index": 0, "message": message | said, "finish_reason": self._reason(outcome)}
        return self._names | {"object": "chat.completion", "choices": [choice], **self._about(outcome)}

    def _show(self, field: str, value: object) -> None:
        self.emit(b'%b%b,"finish_reason":null}]}' % (self._head, dumps({field: value})))

    def _reason(self, outcome: StepEnd) -> str:
        if self.is_cut(outcome):  # "length" is the format's only word for an answer that is not whole
            return _REASONS.get(outcome.reason or "", "length")
        return _REASONS.get(outcome.reason or "", "tool_calls" if self.calls else "stop")

    def _lists(self) -> dict[str, list[dict[str, Any]]]:
        lists: dict[str, list[dict[str, Any]]] = {"annotations": [], "images": [], "thinking_blocks": []}
        offset = 0
        for block in self.blocks:
            if block.kind == "text":
                cited = url_citations(block, offset)
                lists["annotations"] += [{"type": "url_citation", "url_citation": each} for each in cited]
                offset += len(block.text)
            elif block.kind == "image":
                image = {"type": "image_url", "image_url": {"url": url_of(block.part)}}
                lists["images"].append({"index": len(lists["images"]), **image})
            elif block.signature:
                lists["thinking_blocks"].append(thinking_block(block))
        if not any(
            block.part.signature or block.part.encrypted_content for block in self.blocks if block.signature
        ):
            lists["thinking_blocks"] = []  # `reasoning_content` has the same text
        return {name: items for name, items in lists.items() if items}

    def _about(self, outcome: StepEnd) -> dict[str, Any]:
        stop, usage = self.stop(outcome), self.usage
        counts = usage and given(
            prompt_tokens=usage.input_tokens,
            completion_tokens=usage.output_tokens,
            total_tokens=usage.total_tokens,
            prompt_tokens_details=given(
                cached_tokens=usage.cache_read_tokens, cache_write_tokens=usage.cache_write_tokens
            )
            or None,
            completion_tokens_details=given(reasoning_tokens=usage.reasoning_tokens) or None,
        )
        return given(usage=counts, rxllm_stop_reason=None if outcome.error else stop and stop.code)


def _call(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": arguments_of(call)}
    signature = (call.provider_data or {}).get("extra_content")  # Gemini's, in its own dialect
    return given(id=call.id, type="function", function=function, extra_content=signature)
