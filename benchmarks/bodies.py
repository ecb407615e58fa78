"""Responses of any length on every wire, with the fields and sizes that the real servers send."""

import json
import random
import struct
from functools import cache
from zlib import crc32

KINDS = ("text", "reasoning", "tool")
MODELS = {
    "openai-chat": ("openai", "gpt-4o-mini"),
    "openai-responses": ("openai", "gpt-5-mini"),
    "anthropic": ("anthropic", "claude-sonnet-4-5"),
    "gemini": ("google", "gemini-2.5-flash"),
    "bedrock": ("bedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"),
    "cohere": ("cohere", "command-a-03-2025"),
    "ollama": ("ollama", "llama3"),
}
_WORDS = [
    *[
        " the",
        " of",
        " and",
        " a",
        " to",
        " in",
        " is",
        " that",
        " it",
        " with",
        " tide",
        " harbour",
        " moon",
        " stream",
        "ing",
        "ed",
        "s",
        ",",
        ".",
        ".\n\n",
        " **",
        ":",
    ],
    *[' "', " —", " café", " 2027", " between", " gravitational"],
]


@cache
def deltas(kind, count):
    """Tool arguments come eight characters at a time, so 12,500 events make 100 kB."""
    pick = random.Random(count).choices
    if kind != "tool":
        return pick(_WORDS, k=count)
    text = json.dumps({"path": "notes.md", "content": "".join(pick(_WORDS, k=count * 8 * 100 // 511))})
    return [text[at : at + 8] for at in range(0, len(text), 8)]


def expected(kind, count):
    whole = "".join(deltas(kind, count))
    return json.loads(whole) if kind == "tool" else whole


@cache
def events(wire, kind, count):
    """The response, as one item of bytes for each event."""
    return events_of(wire, kind, deltas(kind, count))


def events_of(wire, kind, pieces):
    return list(_WRITERS[wire](kind, pieces))


def _json(document):
    return json.dumps(document, separators=(",", ":"), ensure_ascii=False).encode()


def _data(document):
    return b"data: %b\n\n" % _json(document)


def _typed(type, **fields):
    return b"event: %b\n%b" % (type.encode(), _data({"type": type, **fields}))


def _openai_chat(kind, pieces):
    head = {"id": "chatcmpl-" + "A" * 29, "object": "chat.completion.chunk", "created": 1790000000}
    head |= {
        "model": "gpt-4o-mini-2024-07-18",
        "service_tier": "default",
        "system_fingerprint": "fp_0123456789",
    }

    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
        return _data(head | {"choices": [choice], "usage": None, "obfuscation": "q8Zt1xW"})

    yield chunk({"role": "assistant", "content": "", "refusal": None})
    if kind == "tool":
        function = {"name": "write", "arguments": ""}
        yield chunk({"tool_calls": [{"index": 0, "id": "call_1", "type": "function", "function": function}]})
        yield from (
            chunk({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]}) for piece in pieces
        )
    else:
        yield from (chunk({"content" if kind == "text" else "reasoning_content": piece}) for piece in pieces)
    yield chunk({}, "tool_calls" if kind == "tool" else "stop")
    usage = {"prompt_tokens": 20, "completion_tokens": len(pieces), "total_tokens": 20 + len(pieces)}
    yield _data(head | {"choices": [], "usage": usage})
    yield b"data: [DONE]\n\n"


def _openai_responses(kind, pieces):
    whole, id = "".join(pieces), "msg_" + "0" * 50
    response = {
        "id": "resp_1",
        "object": "response",
        "created_at": 1790000000,
        "model": "gpt-5-mini",
        "output": [],
    }
    text = {"type": "output_text", "text": "", "annotations": []}
    summary = {"type": "summary_text", "text": ""}
    item, finished, event, place = {
        "text": (
            {"type": "message", "role": "assistant", "content": []},
            {"content": [text | {"text": whole}]},
            "output_text",
            {"content_index": 0, "logprobs": []},
        ),
        "reasoning": (
            {"type": "reasoning", "summary": []},
            {"summary": [summary | {"text": whole}]},
            "reasoning_summary_text",
            {"summary_index": 0},
        ),
        "tool": (
            {"type": "function_call", "call_id": "call_1", "name": "write", "arguments": ""},
            {"arguments": whole},
            "function_call_arguments",
            {},
        ),
    }[kind]
    item, place = item | {"id": id, "status": "in_progress"}, {"item_id": id, "output_index": 0} | place
    yield _typed("response.created", response=response | {"status": "in_progress"})
    yield _typed("response.output_item.added", output_index=0, item=item)
    if kind != "tool":
        added, part = ("content_part", text) if kind == "text" else ("reasoning_summary_part", summary)
        yield _typed(f"response.{added}.added", **place, part=part)
    for number, piece in enumerate(pieces):
        yield _typed(
            f"response.{event}.delta", sequence_number=number, **place, delta=piece, obfuscation="q8Zt1xW"
        )
    item |= finished | {"status": "completed"}
    yield _typed("response.output_item.done", output_index=0, item=item)
    usage = {"input_tokens": 20, "output_tokens": len(pieces), "total_tokens": 20 + len(pieces)}
    yield _typed(
        "response.completed", response=response | {"status": "completed", "output": [item], "usage": usage}
    )


def _anthropic(kind, pieces):
    block, type, field = {
        "text": ({"type": "text", "text": ""}, "text_delta", "text"),
        "reasoning": ({"type": "thinking", "thinking": "", "signature": ""}, "thinking_delta", "thinking"),
        "tool": (
            {"type": "tool_use", "id": "t1", "name": "write", "input": {}},
            "input_json_delta",
            "partial_json",
        ),
    }[kind]
    message = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-4-5",
        "content": [],
    }
    yield _typed("message_start", message=message | {"usage": {"input_tokens": 20, "output_tokens": 1}})
    yield _typed("content_block_start", index=0, content_block=block)
    yield from (
        _typed("content_block_delta", index=0, delta={"type": type, field: piece}) for piece in pieces
    )
    yield _typed("content_block_stop", index=0)
    ending = {"stop_reason": "tool_use" if kind == "tool" else "end_turn", "stop_sequence": None}
    yield _typed("message_delta", delta=ending, usage={"output_tokens": len(pieces)})
    yield _typed("message_stop")


def _gemini(kind, pieces):
    def chunk(part, so_far, **ending):
        usage = {"promptTokenCount": 20, "candidatesTokenCount": so_far, "totalTokenCount": 20 + so_far}
        usage["promptTokensDetails"] = [{"modality": "TEXT", "tokenCount": 20}]
        candidate = {"content": {"parts": [part], "role": "model"}, "index": 0, **ending}
        document = {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "gemini-2.5-flash"}
        return b"data: %b\r\n\r\n" % _json(document | {"responseId": "11peaOXwBPH_2PgPh_z--AY"})

    if kind == "tool":  # as Vertex streams arguments
        arguments = json.loads("".join(pieces))
        content, path = arguments["content"], {"jsonPath": "$.path", "stringValue": arguments["path"]}
        yield chunk({"functionCall": {"name": "write", "willContinue": True}}, 0)
        yield chunk({"functionCall": {"partialArgs": [path], "willContinue": True}}, 0)
        for at in range(0, len(content), 7):
            piece = {
                "jsonPath": "$.content",
                "stringValue": content[at : at + 7],
                "willContinue": at + 7 < len(content),
            }
            yield chunk({"functionCall": {"partialArgs": [piece], "willContinue": True}}, 0)
        yield chunk({"functionCall": {}}, 0)
    else:
        thought = {"thought": True} if kind == "reasoning" else {}
        yield from (chunk({"text": piece, **thought}, number) for number, piece in enumerate(pieces, 1))
    yield chunk({"text": ""}, len(pieces), finishReason="STOP")


def _bedrock(kind, pieces):
    def frame(type, **fields):
        names = {":event-type": type, ":content-type": "application/json", ":message-type": "event"}
        headers = b"".join(
            bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
            for name, value in names.items()
        )
        payload = _json(fields | {"p": "abcdefghijklmnopqrstuvwxyzABCD"})
        prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        whole = prelude + struct.pack(">I", crc32(prelude)) + headers + payload
        return whole + struct.pack(">I", crc32(whole))

    yield frame("messageStart", role="assistant")
    if kind == "tool":
        yield frame(
            "contentBlockStart", contentBlockIndex=0, start={"toolUse": {"toolUseId": "t1", "name": "write"}}
        )
    for piece in pieces:
        shapes = {"reasoning": {"reasoningContent": {"text": piece}}, "tool": {"toolUse": {"input": piece}}}
        yield frame("contentBlockDelta", contentBlockIndex=0, delta=shapes.get(kind, {"text": piece}))
    yield frame("contentBlockStop", contentBlockIndex=0)
    yield frame("messageStop", stopReason="tool_use" if kind == "tool" else "end_turn")
    yield frame(
        "metadata", usage={"inputTokens": 20, "outputTokens": len(pieces), "totalTokens": 20 + len(pieces)}
    )


def _cohere(kind, pieces):
    yield _typed("message-start", id="m1", delta={"message": {"role": "assistant"}})
    if kind == "tool":
        call = {"id": "t1", "type": "function", "function": {"name": "write", "arguments": ""}}
        yield _typed("tool-call-start", index=0, delta={"message": {"tool_calls": call}})
        for piece in pieces:
            yield _typed(
                "tool-call-delta",
                index=0,
                delta={"message": {"tool_calls": {"function": {"arguments": piece}}}},
            )
        yield _typed("tool-call-end", index=0)
    else:
        field = "text" if kind == "text" else "thinking"
        yield _typed("content-start", index=0, delta={"message": {"content": {"type": field, field: ""}}})
        yield from (
            _typed("content-delta", index=0, delta={"message": {"content": {field: p}}}) for p in pieces
        )
        yield _typed("content-end", index=0)
    counts = {"input_tokens": 20, "output_tokens": len(pieces)}
    ending = {"finish_reason": "TOOL_CALL" if kind == "tool" else "COMPLETE"}
    yield _typed("message-end", delta=ending | {"usage": {"billed_units": counts, "tokens": counts}})


def _ollama(kind, pieces):
    def line(message, **ending):
        head = {"model": "llama3", "created_at": "2026-05-24T20:57:43.385164Z"}
        return (
            _json(head | {"message": {"role": "assistant", "content": ""} | message, "done": False} | ending)
            + b"\n"
        )

    if kind == "tool":  # Ollama sends a call whole
        yield line(
            {"tool_calls": [{"function": {"name": "write", "arguments": json.loads("".join(pieces))}}]}
        )
    else:
        yield from (line({"content" if kind == "text" else "thinking": piece}) for piece in pieces)
    yield line({}, done=True, done_reason="stop", prompt_eval_count=20, eval_count=len(pieces))


_WRITERS = {
    "openai-chat": _openai_chat,
    "openai-responses": _openai_responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
    "bedrock": _bedrock,
    "cohere": _cohere,
    "ollama": _ollama,
}
