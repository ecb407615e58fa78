"""Anthropic's Messages API."""

from typing import Any

from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.events import StepEnd
from rxllm.protocol.json import dumps
from rxllm.protocol.parts import Text, ToolCall
from rxllm.protocol.usage import Usage
from rxllm.web.encoder import given
from rxllm.web.formats.api import ApiFormat, Block, status_of
from rxllm.web.walk import arguments_of

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    504: "timeout_error",
}
_REASONS = {"refusal": "refusal", "content-filter": "refusal", "length": "max_tokens"}


def thinking_block(block: Block) -> dict[str, Any]:
    """Returns finished reasoning as this API writes it."""
    if block.kind == "redacted":
        return {"type": "redacted_thinking", "data": block.signature}
    return {"type": "thinking", "thinking": block.text, "signature": block.signature or ""}


class Anthropic(ApiFormat):
    """The format has no block for an image, or for a refusal, which goes as text."""

    first_field = b"event"
    own_provider = "anthropic"

    @classmethod
    def error_body(cls, error: ErrorInfo) -> tuple[str, bytes]:
        return "application/json", dumps({"type": "error", "error": _error(error)})

    def open_answer(self) -> None:
        self._put("message_start", message=self._message([], None, _usage(None)))

    def open_block(self, block: Block) -> None:
        if block.kind == "redacted":  # it has no deltas, so it is sent when it is whole
            return
        field = "thinking" if block.kind == "reasoning" else "text"
        empty = given(type=field, signature="" if field == "thinking" else None) | {field: ""}
        self._put("content_block_start", index=block.position, content_block=empty)
        head = b'{"type":"content_block_delta","index":%d,"delta":{"type":"%b_delta","%b":'
        block.head = b"content_block_delta\ndata: " + head % (block.position, field.encode(), field.encode())

    def add(self, block: Block, text: str) -> None:
        self.emit(b"%b%b}}" % (block.head, dumps(text)))

    def close_block(self, block: Block) -> None:
        index = block.position
        if block.kind == "redacted":
            self._put("content_block_start", index=index, content_block=thinking_block(block))
        elif block.signature:
            self._put_delta(index, "signature_delta", signature=block.signature)
        for citation in _citations(block):
            self._put_delta(index, "citations_delta", citation=citation)
        self._put("content_block_stop", index=index)

    def close_answer(self, outcome: StepEnd, error: ErrorInfo | None) -> None:
        for index, call in enumerate(self.calls, len(self.blocks)):
            self._put("content_block_start", index=index, content_block=_call(call) | {"input": {}})
            self._put_delta(index, "input_json_delta", partial_json=arguments_of(call))
            self._put("content_block_stop", index=index)
        if self.usage or not error:
            ending = {"stop_reason": None if error else self._reason(outcome), "stop_sequence": None}
            self._put("message_delta", delta=ending, usage=_usage(self.usage), **self._why(outcome))
        if error:
            self._put("error", error=_error(error))
        else:
            self._put("message_stop")

    def whole(self, outcome: StepEnd) -> dict[str, Any]:
        content = [*map(_block, self.blocks), *map(_call, self.calls)]
        return self._message(content, self._reason(outcome), _usage(self.usage)) | self._why(outcome)

    def _message(self, content: list[Any], reason: str | None, usage: dict[str, Any]) -> dict[str, Any]:
        names = {"id": f"msg_{self.id}", "type": "message", "role": "assistant", "model": self.model}
        return names | {"content": content, "stop_reason": reason, "stop_sequence": None, "usage": usage}

    def _reason(self, outcome: StepEnd) -> str:
        usual = "max_tokens" if self.is_cut(outcome) else "tool_use" if self.calls else "end_turn"
        return _REASONS.get(outcome.reason or "", usual)

    def _why(self, outcome: StepEnd) -> dict[str, Any]:
        stop = None if outcome.error else self.stop(outcome)
        return given(rxllm_stop_reason=stop and stop.code)

    def _put_delta(self, index: int, type: str, **fields: Any) -> None:
        self._put("content_block_delta", index=index, delta={"type": type, **fields})

    def _put(self, type: str, **fields: Any) -> None:
        self.emit(b"%b\ndata: %b" % (type.encode(), dumps({"type": type, **fields})))


def _error(error: ErrorInfo) -> dict[str, str]:
    type = _ERROR_TYPES.get(error.status or status_of(error), "api_error")
    # Clients recognise an overflow only by these words.
    prefix = "prompt is too long: " if error.kind == "context-overflow" else ""
    message = prefix + error.message.removeprefix(prefix)
    return {"type": "overloaded_error" if error.kind == "overloaded" else type, "message": message}


def _block(block: Block) -> dict[str, Any]:
    if block.kind in ("reasoning", "redacted"):
        return thinking_block(block)
    return given(type="text", text=block.text, citations=_citations(block) or None)


def _citations(block: Block) -> list[dict[str, Any]]:
    """Citations of the client's documents only. Anthropic refuses a search's citation without its search."""
    written = (
        [cited.provider_data or {} for cited in block.part.citations] if type(block.part) is Text else []
    )
    return [citation for citation in written if "document_index" in citation]


def _call(call: ToolCall) -> dict[str, Any]:
    # `input` must be an object, and an empty one would be a call that the model never made.
    input = {"INVALID_JSON": call.arguments_text} if call.arguments is None else call.arguments
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": input}


def _usage(usage: Usage | None) -> dict[str, Any]:
    """The format requires both counts, and its `input_tokens` leaves out the cache."""
    usage = usage or Usage(0, 0)
    cached = (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
    return given(
        input_tokens=max((usage.input_tokens or 0) - cached, 0),
        output_tokens=usage.output_tokens,
        cache_read_input_tokens=usage.cache_read_tokens,
        cache_creation_input_tokens=usage.cache_write_tokens,
        output_tokens_details=given(thinking_tokens=usage.reasoning_tokens) or None,
    )
