"""A loopback server that hands over each connection as it is, for what `Server` is too well-behaved to do."""

import asyncio
from contextlib import asynccontextmanager, suppress

from rxllm import Model


@asynccontextmanager
async def raw_server(handle, ssl=None):
    """Gives the server's URL. A connection is closed when `handle(reader, writer)` returns."""
    tasks = []

    async def connection(reader, writer):
        tasks.append(asyncio.current_task())
        with suppress(asyncio.CancelledError, asyncio.IncompleteReadError, OSError):
            await handle(reader, writer)
        writer.transport.abort()

    async with await asyncio.start_server(connection, "127.0.0.1", 0, ssl=ssl) as server:
        try:
            yield f"{'https' if ssl else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks)


async def read_request(reader):
    """Returns the head."""
    head = (await reader.readuntil(b"\r\n\r\n")).decode()
    await reader.readexactly(int(head.partition("content-length:")[2].partition("\r")[0] or 0))
    return head


def sized(body, head=b"HTTP/1.1 200 OK\r\n"):
    return b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body)


def model_at(url):
    return Model(provider="test", id="model", wire="openai-chat", base_url=url, api_key="test-key")
