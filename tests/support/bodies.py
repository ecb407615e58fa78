"""Response bodies for tests."""

import json

DONE = b"data: [DONE]\n\n"


def sse(*documents):
    """Events with a "type" get an `event:` line, as Anthropic and the Responses API send."""
    return b"".join(
        (f"event: {document['type']}\n" if "type" in document else "").encode()
        + f"data: {json.dumps(document)}\n\n".encode()
        for document in documents
    )


def chunk(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return sse({"id": "reply-1", "model": "served-model", "choices": [choice]})


def call(index=None, id=None, name=None, arguments=None):
    return chunk(tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}])


def usage(input, output, **more):
    return sse({"choices": [], "usage": {"prompt_tokens": input, "completion_tokens": output, **more}})


def words(*deltas):
    return b"".join(chunk(content=delta) for delta in deltas)


def answer(*deltas, tokens=(10, 5), finish="stop"):
    """A whole openai-chat response."""
    return words(*deltas) + chunk(finish) + (usage(*tokens) if tokens else b"") + DONE


def calling(*calls, tokens=(10, 5)):
    """A whole openai-chat response with these (id, name, arguments) calls."""
    body = b"".join(
        call(at, id, name, json.dumps(arguments)) for at, (id, name, arguments) in enumerate(calls)
    )
    return body + answer(tokens=tokens, finish="tool_calls")


def error(message, **fields):
    return json.dumps({"error": {"message": message, **fields}}).encode()
