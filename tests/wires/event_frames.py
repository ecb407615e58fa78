"""Response bodies in AWS's binary event stream."""

import json
import struct
from zlib import crc32


def header(name, value):
    return bytes([len(name)]) + name.encode() + b"\x07" + struct.pack(">H", len(value)) + value.encode()


def frame(headers, payload=b"", length=None):
    prelude = struct.pack(">II", length or len(headers) + len(payload) + 16, len(headers))
    message = prelude + struct.pack(">I", crc32(prelude)) + headers + payload
    return message + struct.pack(">I", crc32(message))


def event(type, **fields):
    return frame(header(":event-type", type) + header(":message-type", "event"), json.dumps(fields).encode())


def block(index, *deltas, start=None):
    return (
        (event("contentBlockStart", contentBlockIndex=index, start=start) if start else b"")
        + b"".join(event("contentBlockDelta", contentBlockIndex=index, delta=delta) for delta in deltas)
        + event("contentBlockStop", contentBlockIndex=index)
    )


def tool_use(index, id, name, *pieces, **fields):
    start = {"toolUse": {"toolUseId": id, "name": name, **fields}}
    return block(index, *({"toolUse": {"input": piece}} for piece in pieces), start=start)


def stop(reason="end_turn", **usage):
    counts = {"inputTokens": 10, "outputTokens": 5} | usage
    return event("messageStop", stopReason=reason) + event("metadata", usage=counts)
