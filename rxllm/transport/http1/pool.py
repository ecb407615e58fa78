"""Opens connections and keeps them for reuse. Each event loop has a pool of its own."""

import asyncio
import os
import socket
from collections.abc import AsyncGenerator, Callable, Hashable
from contextvars import Context
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, ref

from aiohappyeyeballs import start_connection

from rxllm.protocol.errors import CANNOT_CONNECT, ConnectTimeoutError
from rxllm.protocol.events import StepEnd
from rxllm.protocol.transport import Post, PushingReply, Receive
from rxllm.runtime.threads import in_thread
from rxllm.transport.bodies import decompressed, drain, is_whole
from rxllm.transport.http1.connection import READ_BYTES, Connection
from rxllm.transport.http1.route import Route, route_of, tunnel_refusal
from rxllm.transport.http1.tls import context_trusting

T = TypeVar("T")

IDLE_SECONDS = 30.0
_NEXT_ADDRESS_SECONDS = 0.25  # RFC 8305's wait before a host's next address is tried too


async def send_pooled(connect_timeout: float, post: Post) -> PushingReply:
    """The default transport. It never sends a request twice: that is for the retry rules to decide."""
    route, head = route_of(post)
    loop = asyncio.get_running_loop()
    pool = (known := _pools.get(loop)) and known()
    if not pool:
        pool = _Pool(loop)
        _pools[loop] = ref(pool)
        await anext(pool.lifetime)
    connection = pool.take(route) or await pool.connect(route, connect_timeout)
    try:
        await connection.request(head, post.body)
    except BaseException:
        connection.abort()
        raise
    return decompressed(_PooledReply(connection, pool, route))


class _PooledReply:
    def __init__(self, connection: Connection, pool: "_Pool", route: Route) -> None:
        self._connection, self._pool, self._route = connection, pool, route
        self.status, self.headers = connection.status, connection.headers

    async def push(self, receive: Receive) -> bool:
        return await self._connection.push(receive)

    async def close(self, outcome: StepEnd | None) -> None:
        try:
            if not self._connection.is_complete and is_whole(outcome):
                await drain(self)
        finally:
            self._pool.give_back(self._route, self._connection)


class _Pool:
    """Only its loop's timer keeps it alive, so a loop that is abandoned takes its sockets with it."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._buffer = memoryview(bytearray(READ_BYTES))
        self._idle: dict[Route, list[tuple[float, Connection]]] = {}  # each with its expiry, soonest first
        self._looking_up: dict[Hashable, asyncio.Future[Any]] = {}
        self._is_shut_down = False
        self.lifetime = self._until_shutdown()
        self._expire()

    def take(self, route: Route) -> Connection | None:
        idle = self._idle.get(route)
        while idle:
            expiry, connection = idle.pop()
            if expiry > self._loop.time() and connection.is_quiet():
                return connection
            connection.abort()
        return None

    def give_back(self, route: Route, connection: Connection) -> None:
        if connection.is_reusable and not self._is_shut_down:
            self._idle.setdefault(route, []).append((self._loop.time() + IDLE_SECONDS, connection))
        else:
            connection.abort()

    async def connect(self, route: Route, seconds: float) -> Connection:
        try:
            async with asyncio.timeout(seconds):
                return await self._connect(route)
        except TimeoutError:
            raise ConnectTimeoutError(f"No connection to {route!r} within {seconds:g} s.") from None
        except OSError as error:
            error.add_note(f"{CANNOT_CONNECT} {route!r}.")
            raise

    async def _connect(self, route: Route) -> Connection:
        server, proxy = route.server, route.proxy
        first = proxy or server
        if first.is_tls or server.is_tls:  # the certificates load while the connection is made
            trusting = self._look_up(context_trusting, *route.trusted)
        finding = self._look_up(socket.getaddrinfo, first.host, first.port, 0, socket.SOCK_STREAM)
        addresses = await asyncio.shield(finding)
        sock = await start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS)
        connection = Connection(sock, self._buffer)
        await self._loop.create_connection(lambda: connection, sock=sock)
        try:
            if proxy and proxy.is_tls:
                await connection.start_tls(await asyncio.shield(trusting), proxy.host)
            if proxy and server.is_tls:
                await _open_tunnel(connection, route)
            if server.is_tls:
                await connection.start_tls(await asyncio.shield(trusting), server.host)
        except BaseException:
            connection.abort()
            raise
        return connection

    def _look_up(self, function: Callable[..., T], *arguments: Hashable) -> asyncio.Future[T]:
        """Calls a function that blocks. Connections that open together share the future, so shield it."""
        key = function, arguments
        if key not in self._looking_up:
            self._looking_up[key] = in_thread(partial(function, *arguments))
            self._looking_up[key].add_done_callback(lambda _: self._looking_up.pop(key).exception())
        return self._looking_up[key]

    def _expire(self) -> None:
        now = self._loop.time()
        for route, idle in tuple(self._idle.items()):
            for expiry, connection in idle:
                if expiry <= now:
                    connection.abort()
            idle[:] = [each for each in idle if each[0] > now]
            if not idle:
                del self._idle[route]
        soonest = min((idle[0][0] for idle in self._idle.values()), default=now + IDLE_SECONDS)
        self._timer = self._loop.call_at(soonest + IDLE_SECONDS / 10, self._expire, context=Context())

    async def _until_shutdown(self) -> AsyncGenerator[None, None]:
        """A loop closes its async generators as it shuts down, and offers no other hook."""
        try:
            yield
        finally:
            self._is_shut_down = True
            self._timer.cancel()
            for idle in self._idle.values():
                for _, connection in idle:
                    connection.abort()
            await asyncio.sleep(0)  # the sockets close in the loop's next turn


async def _open_tunnel(connection: Connection, route: Route) -> None:
    await connection.request(route.tunnel_request())
    if not 200 <= (status := connection.status) < 300:
        raise tunnel_refusal(f"The proxy {route.proxy} refused a tunnel to {route.server}", status)


_pools: WeakKeyDictionary[asyncio.AbstractEventLoop, ref[_Pool]] = WeakKeyDictionary()

if hasattr(os, "register_at_fork"):  # two processes must never write to one connection
    os.register_at_fork(after_in_child=_pools.clear)
