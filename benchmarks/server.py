"""The loopback server, which runs in a process of its own so that its CPU is not counted.

A path begins /WIRE/KIND/COUNT/DELIVERY. Each event is one HTTP chunk, as real servers send them.
"burst" writes them all at once, "stall" sends only the first half, and "gather-N" sends the second half once
N requests are open.

"paced-N-NAME/STREAM" waits for N requests, and then writes an event to each every 20 ms, spread evenly over
that time. /writes/paced-N-NAME then says when each delta was written. The first run of a NAME has one delta,
so that clients can open their connections quickly.
"""

import asyncio
import json
import resource
import ssl
import sys
import time
from collections import Counter
from contextlib import suppress
from functools import cache

from benchmarks import bodies

_TYPES = {"bedrock": b"application/vnd.amazon.eventstream", "ollama": b"application/x-ndjson"}
_counts = Counter()
_barriers = {}
_waiting = {}
_writes = {}
_INTERVAL = 0.02


def _chunked(events):
    return [b"%x\r\n%b\r\n" % (len(event), event) for event in events]


@cache
def _chunks(wire, kind, count):
    return [*_chunked(bodies.events(wire, kind, count)), b"0\r\n\r\n"]


@cache
def _burst(wire, kind, count):
    return b"".join(_chunks(wire, kind, count))


async def _pace(streams, chunks, deltas):
    """`deltas` is the range of the chunks that hold one. Returns when each stream's were written."""
    writes, began = {name: [] for name in streams}, time.monotonic() + 0.05
    for tick, at in enumerate(deltas):
        chunk = chunks[at]
        for place, (name, writer) in enumerate(streams.items()):
            if (early := began + (tick + place / len(streams)) * _INTERVAL - time.monotonic()) > 0:
                await asyncio.sleep(early)
            writes[name].append(time.monotonic())
            writer.write(chunk)
    await asyncio.sleep(_INTERVAL)
    for writer in streams.values():
        writer.write(b"".join(chunks[deltas.stop :]))
    return writes


@cache
def _delta_range(wire, kind, count):
    """The first delta is the first event that differs when the deltas do."""
    one, other = (bodies.events_of(wire, kind, [piece]) for piece in "ab")
    first = next(at for at, (a, b) in enumerate(zip(one, other, strict=True)) if a != b)
    return range(first, first + count)


def _write_json(writer, value):
    body = json.dumps(value).encode()
    writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))


async def _answer(path, writer):
    if path == "/connections":
        return _write_json(writer, _counts["connections"])
    if path.startswith("/writes/"):
        return _write_json(writer, _writes[path.removeprefix("/writes/")])
    wire, kind, count, delivery = path.split("/")[1:5]
    is_warming_up = delivery.startswith("paced") and delivery not in _writes
    response = wire, kind, 1 if is_warming_up else int(count)
    head = b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ntransfer-encoding: chunked\r\n\r\n"
    head %= _TYPES.get(wire, b"text/event-stream")
    if delivery == "burst":
        return writer.write(head + _burst(*response))
    chunks = _chunks(*response)
    writer.write(head)
    if delivery.startswith("paced"):
        deltas, streams = _delta_range(*response), _waiting.setdefault(delivery, {})
        writer.write(b"".join(chunks[: deltas.start]))
        streams[path.split("/")[5]] = writer
        if len(streams) == int(delivery.split("-")[1]):
            _writes[delivery] = await _pace(_waiting.pop(delivery), chunks, deltas)
        return
    writer.writelines(chunks[: len(chunks) // 2])
    if delivery != "stall":
        await _barriers.setdefault(delivery, asyncio.Barrier(int(delivery.partition("-")[2]))).wait()
        writer.writelines(chunks[len(chunks) // 2 :])


async def _connection(reader, writer):
    _counts["connections"] += 1
    with suppress(asyncio.IncompleteReadError, OSError, asyncio.CancelledError, json.JSONDecodeError):
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
            body = await reader.readexactly(int(head.partition("content-length:")[2].partition("\r")[0] or 0))
            path = head.split()[1]
            if "/by-prompt/" in path:  # a proxy has one URL for all streams, so the prompt names the stream
                path = path.replace("by-prompt", json.loads(body)["messages"][0]["content"])
            await _answer(path, writer)
            await writer.drain()
    writer.close()


def allow_many_files():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 20_000), hard))


async def _serve():
    allow_many_files()
    contexts = [None]
    for certificate in sys.argv[1:]:
        contexts.append(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        contexts[-1].load_cert_chain(certificate)
    servers = [await asyncio.start_server(_connection, "127.0.0.1", 0, backlog=8192, ssl=c) for c in contexts]
    print(*(server.sockets[0].getsockname()[1] for server in servers), flush=True)
    await asyncio.to_thread(sys.stdin.read)  # ends with the process that started it


if __name__ == "__main__":
    asyncio.run(_serve())
