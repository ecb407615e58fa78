"""The two ways onto the network: our pooled aiohttp session, and a user's own httpx client."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, ref

from rxllm.protocol.errors import MisuseError, transport_failure
from rxllm.protocol.events import StepEnd
from rxllm.protocol.transport import Post, Reply
from rxllm.runtime.loops import lasting_loop, on_background_loop, run_on

if TYPE_CHECKING:
    import ssl

    import aiohttp

# The end of a body trails the wire's last event. Reading it keeps the connection; waiting long would not pay.
_DRAIN_SECONDS = 0.1
_ERROR_BODY_SECONDS = 5


async def read_error_body(read: Callable[[], Awaitable[bytes]], limit: int) -> bytes:
    """As much as comes soon. The status already says what went wrong, so a broken body is no new failure."""
    body = bytearray()
    try:
        async with asyncio.timeout(_ERROR_BODY_SECONDS):
            while len(body) < limit and (chunk := await read()):
                body += chunk
    except Exception as error:
        if not transport_failure(error):
            raise
    return bytes(body[:limit])


async def _drain(reply: Reply, outcome: StepEnd | None) -> None:
    if outcome and outcome.status in ("completed", "incomplete"):
        with suppress(Exception):
            async with asyncio.timeout(_DRAIN_SECONDS):
                while await reply.read():
                    pass


class _Pool:
    """One loop's session. It lives in an async generator, because a loop closes those as it shuts down."""

    def __init__(self) -> None:
        import aiohttp

        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=30),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        self.lifetime = self._until_shutdown(asyncio.get_running_loop())

    async def _until_shutdown(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None, None]:
        try:
            yield
        finally:
            _pools.pop(loop, None)
            await self.session.close()


_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}
_imported: set[str] = set()


async def pooled_session() -> "aiohttp.ClientSession":
    loop = asyncio.get_running_loop()
    if not _imported:
        _imported.add((await asyncio.to_thread(import_module, "aiohttp")).__name__)
    if loop not in _pools:
        for closed in [each for each in tuple(_pools) if each.is_closed()]:
            _pools.pop(closed, None)
        pool = _pools[loop] = _Pool()
        await anext(pool.lifetime)
    return _pools[loop].session


_PROXY_VARIABLES = tuple(
    spell(f"{scheme}_proxy") for scheme in ("http", "https", "all", "no") for spell in (str.lower, str.upper)
)
_contexts: dict[tuple[str | None, ...], "ssl.SSLContext"] = {}


@lru_cache(maxsize=256)
def _proxy_for(url: str, _environment: tuple[str | None, ...]) -> str | None:
    from urllib.parse import urlsplit
    from urllib.request import getproxies, proxy_bypass

    parts, proxies = urlsplit(url), getproxies()
    proxy = None if proxy_bypass(parts.netloc) else proxies.get(parts.scheme) or proxies.get("all")
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"


async def _ssl_context() -> "ssl.SSLContext":
    environment = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    if environment not in _contexts:
        _contexts[environment] = await asyncio.to_thread(lambda: import_module("httpx").create_ssl_context())
    return _contexts[environment]


@cache
def _client_timeout(connect: float) -> "aiohttp.ClientTimeout":
    import aiohttp

    return aiohttp.ClientTimeout(total=None, connect=connect)


async def send_pooled(connect_timeout: float, post: Post) -> Reply:
    session = await pooled_session()
    response = await session.post(
        post.url,
        data=post.body,
        headers=post.headers,
        allow_redirects=False,
        timeout=_client_timeout(connect_timeout),
        proxy=_proxy_for(post.url, tuple(map(os.environ.get, _PROXY_VARIABLES))),
        ssl=await _ssl_context() if post.url[:6].lower() == "https:" else True,
    )
    return _PooledReply(response)


class _PooledReply:
    def __init__(self, response: "aiohttp.ClientResponse") -> None:
        self._response, self._content = response, response.content
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers

    async def read(self) -> bytes:
        # This is `readany()`, but for two things. That raises a broken connection ahead of the bytes which
        # came before the break, and it spends a microsecond on each HTTP chunk, which is each event.
        content = self._content
        if content.at_eof():
            return b""
        arrived = content._buffer
        try:
            while not arrived and not content.is_eof():
                if error := content.exception():
                    raise error
                await content._wait("readany")
        except Exception:
            if not arrived:
                raise
        if len(arrived) > 1:
            joined = b"".join(arrived)
            arrived.clear()
            arrived.append(joined)
        return content._read_nowait(-1)

    async def close(self, outcome: StepEnd | None) -> None:
        try:
            if not self._content.is_eof():
                await _drain(self, outcome)
        finally:
            self._response.close()  # a body read to its end has already given its connection back


_client_loops: WeakKeyDictionary[Any, tuple[ref[asyncio.AbstractEventLoop], bool]] = WeakKeyDictionary()


async def send_with_client(client: Any, connect_timeout: float, post: Post) -> Reply:
    """A client's connections belong to one loop. Blocking callers on other loops read through that one."""
    loop = asyncio.get_running_loop()
    if client not in _client_loops:
        _client_loops.setdefault(client, (ref(lasting_loop()), on_background_loop()))
    known, is_background = _client_loops[client]
    if (home := known()) is None or (home is not loop and not (is_background and on_background_loop())):
        raise MisuseError(
            "This client has already served another event loop, and its connections belong to that loop. "
            "Use one client for `await` and another for `.run()` and `for`, or pass none."
        )
    # httpx's default of five seconds between reads would cut off a model that is thinking.
    timeouts = dict(client.timeout.as_dict())
    if set(timeouts.values()) <= {5.0, None}:
        timeouts = {"connect": connect_timeout, "read": None, "write": None, "pool": None}
    request = client.build_request(
        "POST", post.url, content=post.body, headers=post.headers, extensions={"timeout": timeouts}
    )
    return _ClientReply(await run_on(home, client.send(request, stream=True, follow_redirects=False)), home)


class _ClientReply:
    def __init__(self, response: Any, home: asyncio.AbstractEventLoop) -> None:
        self._response, self._home = response, home
        self._chunks: AsyncIterator[bytes] = response.aiter_bytes()
        self.status: int = response.status_code
        self.headers: Mapping[str, str] = response.headers

    def read(self) -> Awaitable[bytes]:
        return run_on(self._home, anext(self._chunks, b""))

    async def close(self, outcome: StepEnd | None) -> None:
        try:
            await _drain(self, outcome)
        finally:
            await run_on(self._home, self._response.aclose())
