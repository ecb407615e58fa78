"""The loopback server, which runs in a process of its own so that its CPU is not counted.

A path begins /WIRE/KIND/COUNT/DELIVERY. Each event is one HTTP chunk, as real servers send them.
"burst" writes them all at once, "paced" writes one every 0.5 ms, "stall" sends only the first half, and
"gather-N" sends the second half once N requests are open.
"""

import asyncio
import resource
import sys
import time
from collections import Counter
from contextlib import suppress
from functools import cache

from benchmarks import bodies

_TYPES = {"bedrock": b"application/vnd.amazon.eventstream", "ollama": b"application/x-ndjson"}
_counts = Counter()
_barriers = {}


def _chunked(events):
    return [b"%x\r\n%b\r\n" % (len(event), event) for event in events]


@cache
def _chunks(wire, kind, count):
    return [*_chunked(bodies.events(wire, kind, count)), b"0\r\n\r\n"]


@cache
def _burst(wire, kind, count):
    return b"".join(_chunks(wire, kind, count))


async def _answer(path, writer):
    if path == "/connections":
        count = b"%d" % _counts["connections"]
        return writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(count), count))
    wire, kind, count, delivery = path.split("/")[1:5]
    response = wire, kind, int(count)
    head = b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ntransfer-encoding: chunked\r\n\r\n"
    head %= _TYPES.get(wire, b"text/event-stream")
    if delivery == "burst":
        return writer.write(head + _burst(*response))
    chunks = _chunks(*response)
    writer.write(head)
    if delivery == "paced":
        for chunk in chunks:
            writer.write(chunk)
            time.sleep(0.0005)  # asyncio's timers round up to a millisecond
        return
    writer.writelines(chunks[: len(chunks) // 2])
    if delivery != "stall":
        await _barriers.setdefault(delivery, asyncio.Barrier(int(delivery.partition("-")[2]))).wait()
        writer.writelines(chunks[len(chunks) // 2 :])


async def _connection(reader, writer):
    _counts["connections"] += 1
    with suppress(asyncio.IncompleteReadError, OSError, asyncio.CancelledError):
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
            await reader.readexactly(int(head.partition("content-length:")[2].partition("\r")[0] or 0))
            await _answer(head.split()[1], writer)
            await writer.drain()
    writer.close()


def allow_many_files():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 20_000), hard))


async def _serve():
    allow_many_files()
    server = await asyncio.start_server(_connection, "127.0.0.1", 0, backlog=8192)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # ends with the process that started it


if __name__ == "__main__":
    asyncio.run(_serve())
