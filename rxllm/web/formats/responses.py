"""OpenAI's Responses API. Each block is an item of its own."""

from time import time
from typing import Any

from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.events import StepEnd
from rxllm.protocol.json import dumps
from rxllm.protocol.parts import Image, ToolCall
from rxllm.web.encoder import given, media_type_of
from rxllm.web.formats.api import MADE_UP, ApiFormat, Block, url_citations
from rxllm.web.formats.openai import openai_error
from rxllm.web.walk import arguments_of
from rxllm.wires.media import base64_of

# For each kind of block that streams: how the names of its text events and its part events begin.
_EVENTS = {
    "text": ("response.output_text", "response.content_part"),
    "refusal": ("response.refusal", "response.content_part"),
    "reasoning": ("response.reasoning_summary_text", "response.reasoning_summary_part"),
}
_REASONS = {"length": "max_output_tokens", "content-filter": "content_filter", "refusal": "content_filter"}


class OpenAiResponses(ApiFormat):
    """Nothing is stored, so a client sends the whole conversation each time."""

    first_field = b"event"

    @classmethod
    def error_body(cls, error: ErrorInfo) -> tuple[str, bytes]:
        return "application/json", dumps({"error": openai_error(error)})

    def takes_image(self, image: Image) -> bool:
        return image.data is not None

    def open_answer(self) -> None:
        self._count, self._created_at = 0, int(time())
        for type in ("response.created", "response.in_progress"):
            self._put(type, response=self._response("in_progress", []))

    def open_block(self, block: Block) -> None:
        self._put("response.output_item.added", output_index=block.position, item=self._empty_item(block))
        if block.kind in _EVENTS:
            of_text, of_part = _EVENTS[block.kind]
            self._put(f"{of_part}.added", **self._place(block), part=_part(block, ""))
            delta = {"type": f"{of_text}.delta", **self._place(block), **_no_logprobs(block)}
            block.head = b'%b.delta\ndata: %b,"delta":' % (of_text.encode(), dumps(delta)[:-1])

    def add(self, block: Block, text: str) -> None:
        self.emit(b'%b%b,"sequence_number":%d}' % (block.head, dumps(text), self._count))
        self._count += 1

    def close_block(self, block: Block) -> None:
        if block.kind in _EVENTS:
            (of_text, of_part), place, part = (
                _EVENTS[block.kind],
                self._place(block),
                _part(block, block.text),
            )
            for index, cited in enumerate(part.get("annotations", ())):
                self._put(f"{of_text}.annotation.added", **place, annotation_index=index, annotation=cited)
            text = {"refusal" if block.kind == "refusal" else "text": block.text}
            self._put(f"{of_text}.done", **place, **text, **_no_logprobs(block))
            self._put(f"{of_part}.done", **place, part=part)
        self._put("response.output_item.done", output_index=block.position, item=self._item(block))

    def close_answer(self, outcome: StepEnd, error: ErrorInfo | None) -> None:
        for index, call in enumerate(self.calls, len(self.blocks)):
            item = self._call(index, call)
            empty = item | {"arguments": "", "status": "in_progress"}
            place = {"item_id": item["id"], "output_index": index}
            self._put("response.output_item.added", output_index=index, item=empty)
            self._put("response.function_call_arguments.delta", **place, delta=item["arguments"])
            self._put("response.function_call_arguments.done", **place, arguments=item["arguments"])
            self._put("response.output_item.done", output_index=index, item=item)
        response = self.whole(outcome)
        if error:
            details = openai_error(error)
            # OpenAI nests the error as well, and only that makes its SDK raise.
            self._put("error", code=details["code"], message=error.message, param=None, error=details)
            code = "rate_limit_exceeded" if error.kind == "rate-limit" else "server_error"
            failure = {"code": code, "message": error.message}
            response |= {"status": "failed", "error": failure, "incomplete_details": None}
        self._put(f"response.{response['status']}", response=response)

    def whole(self, outcome: StepEnd) -> dict[str, Any]:
        calls = [self._call(index, call) for index, call in enumerate(self.calls, len(self.blocks))]
        response = self._response("completed", [*map(self._item, self.blocks), *calls])
        if usage := self.usage:
            response["usage"] = {
                "input_tokens": usage.input_tokens,
                "input_tokens_details": {
                    "cached_tokens": usage.cache_read_tokens or 0,
                    "cache_write_tokens": usage.cache_write_tokens or 0,
                },
                "output_tokens": usage.output_tokens,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
                "total_tokens": usage.total_tokens,
            }
        if self.is_cut(outcome):
            reason = _REASONS.get(outcome.reason or "", outcome.reason)
            response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        return response

    def _response(self, status: str, output: list[dict[str, Any]]) -> dict[str, Any]:
        names = {"id": f"resp_{self.id}", "object": "response", "created_at": self._created_at}
        settings = {"model": self.model, "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        ending = {"status": status, "error": None, "incomplete_details": None, "usage": None}
        return names | settings | ending | {"store": False, "output": output}

    def _item_id(self, prefix: str, position: int) -> str:
        return f"{prefix}{MADE_UP}{position}_{self.id}"

    def _place(self, block: Block) -> dict[str, Any]:
        index = "summary_index" if block.kind == "reasoning" else "content_index"
        return {"item_id": self._empty_item(block)["id"], "output_index": block.position, index: 0}

    def _empty_item(self, block: Block) -> dict[str, Any]:
        if block.kind in ("reasoning", "redacted"):
            return {"id": self._item_id("rs", block.position), "type": "reasoning", "summary": []}
        is_image = block.kind == "image"
        item = {"id": self._item_id("ig" if is_image else "msg", block.position), "status": "in_progress"}
        if is_image:
            return item | {"type": "image_generation_call"}
        return item | {"type": "message", "role": "assistant", "content": []}

    def _item(self, block: Block) -> dict[str, Any]:
        item = self._empty_item(block)
        if item["type"] == "reasoning":
            summary = [_part(block, block.text)] if block.text else []
            return item | given(summary=summary, encrypted_content=block.signature)
        item["status"] = "completed"
        if block.kind == "image":
            format = media_type_of(block.part).partition("/")[2]
            return item | {"result": base64_of(block.part), "output_format": format}
        phase = (block.part.provider_data or {}).get("phase")
        return item | given(content=[_part(block, block.text)], phase=phase)

    def _call(self, position: int, call: ToolCall) -> dict[str, Any]:
        names = {"id": self._item_id("fc", position), "type": "function_call", "call_id": call.id}
        namespace = self.opening.namespaces.get(call.name)
        name = call.name.removeprefix(f"{namespace}.") if namespace else call.name
        return names | given(name=name, namespace=namespace, arguments=arguments_of(call), status="completed")

    def _put(self, type: str, **fields: Any) -> None:
        event = {"type": type, **fields, "sequence_number": self._count}
        self.emit(b"%b\ndata: %b" % (type.encode(), dumps(event)))
        self._count += 1


def _part(block: Block, text: str) -> dict[str, Any]:
    if block.kind == "refusal":
        return {"type": "refusal", "refusal": text}
    if block.kind != "text":
        return {"type": "summary_text", "text": text}
    cited = [{"type": "url_citation", **each} for each in url_citations(block)] if text else []
    return {"type": "output_text", "text": text, "annotations": cited}


def _no_logprobs(block: Block) -> dict[str, Any]:
    return {"logprobs": []} if block.kind == "text" else {}
