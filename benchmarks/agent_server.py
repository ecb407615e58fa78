"""A loopback model for agent loops. At /STEPS/ it calls a tool, with a new id each time, and last answers."""

import asyncio
import sys
from contextlib import suppress

from benchmarks import bodies

EVENTS = 30
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def _response(steps, request):
    step = request.count(b'"tool_call_id"') + 1
    events = bodies.events("openai-chat", "text" if step >= steps else "tool", EVENTS)
    # The arguments differ too, as in a run that gets somewhere.
    events = [each.replace(b"call_1", b"call_%d" % step).replace(b"notes", b"n%d" % step) for each in events]
    return _HEAD + b"".join(b"%x\r\n%b\r\n" % (len(each), each) for each in events) + b"0\r\n\r\n"


async def _connection(reader, writer):
    with suppress(asyncio.IncompleteReadError, OSError, asyncio.CancelledError):
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
            request = await reader.readexactly(int(head.partition("content-length:")[2].partition("\r")[0]))
            writer.write(_response(int(head.split("/")[1]), request))
            await writer.drain()
    writer.close()


async def _serve():
    server = await asyncio.start_server(_connection, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # ends with the process that started it


if __name__ == "__main__":
    asyncio.run(_serve())
