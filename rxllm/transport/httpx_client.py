"""A user's own httpx client as a transport."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from typing import Any
from weakref import WeakKeyDictionary, ref

from rxllm.protocol.errors import ErrorInfo, MisuseError, StreamError
from rxllm.protocol.events import StepEnd
from rxllm.protocol.transport import Post, PushingReply, Receive
from rxllm.runtime.loops import lasting_loop, on_background_loop, run_on
from rxllm.transport.bodies import ACCEPT_ENCODING, decompressed, drain, is_whole
from rxllm.transport.http1.route import tunnel_refusal
from rxllm.transport.secrets import is_secret

_client_loops: WeakKeyDictionary[Any, tuple[ref[asyncio.AbstractEventLoop], bool]] = WeakKeyDictionary()


async def send_with_client(client: Any, connect_timeout: float, keys: list[str], post: Post) -> PushingReply:
    """A client's connections belong to one loop. Blocking callers on other loops read through that one.

    The credentials that the client's `auth=` and hooks have added go into `keys`, to be kept out of errors.
    """
    home = _home_of(client)
    # httpx's default of five seconds between reads would cut off a model that is thinking.
    timeouts = dict(client.timeout.as_dict())
    if set(timeouts.values()) <= {5.0, None}:
        timeouts = {"connect": connect_timeout, "read": None, "write": None, "pool": None}
    headers = {**post.headers, "accept-encoding": ACCEPT_ENCODING}
    request = client.build_request(
        post.method, post.url, content=post.body, headers=headers, extensions={"timeout": timeouts}
    )
    try:
        response = await run_on(home, client.send(request, stream=True, follow_redirects=False))
    except Exception as error:
        if type(error).__name__ == "ProxyError":  # by name, since httpx2 has a class of its own
            raise _proxy_failure(str(error)) from None
        raise
    sent = (*response.request.headers.items(), *response.request.url.params.multi_items())
    keys += [value for name, value in sent if is_secret(name)]
    if response.is_stream_consumed:  # by an event hook or a mock, and so it has been decompressed
        return _ClientReply(response, response.aiter_bytes(), home)
    # httpx would decompress each read whole, however large it turned out.
    return decompressed(_ClientReply(response, response.aiter_raw(), home))


def _proxy_failure(text: str) -> StreamError:
    """httpx gives the cause only as text: an HTTP proxy's status line, or a sentence about a SOCKS one."""
    if (status := text.partition(" ")[0]).isdecimal():
        return tunnel_refusal("The proxy refused a tunnel", int(status))
    is_about_login = text.startswith(("Invalid username", "Requested "))
    return StreamError(ErrorInfo("network", f"ProxyError: {text}", retryable=not is_about_login))


def _home_of(client: Any) -> asyncio.AbstractEventLoop:
    if client not in _client_loops:
        _client_loops.setdefault(client, (ref(lasting_loop()), on_background_loop()))
    known, is_background = _client_loops[client]
    home = known()
    if home and (home is asyncio.get_running_loop() or (is_background and on_background_loop())):
        return home
    raise MisuseError(
        "This client has already served another event loop, and its connections belong to that loop. "
        "Use one client for `await` and another for `.run()` and `for`, or pass none."
    )


class _ClientReply:
    def __init__(self, response: Any, chunks: AsyncIterator[bytes], home: asyncio.AbstractEventLoop) -> None:
        self._response, self._chunks, self._home = response, chunks, home
        self.status: int = response.status_code
        self.headers: Mapping[str, str] = response.headers

    async def push(self, receive: Receive) -> bool:
        while chunk := await run_on(self._home, anext(self._chunks, b"")):
            if not receive(chunk):
                return False
        return True

    async def close(self, outcome: StepEnd | None) -> None:
        try:
            if is_whole(outcome):
                await drain(self)
        finally:
            await run_on(self._home, self._response.aclose())
