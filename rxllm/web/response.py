"""The ASGI side of `serve`.

`EventSource` connects again whenever a stream ends, and says so with `Last-Event-ID`. A stored stream goes on
from there. A live one would be a second request to the model, so it answers 204, which ends the reconnecting.
"""

from collections.abc import Mapping
from contextlib import aclosing, suppress

from reactivex import Observable
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from rxllm.protocol.errors import ErrorInfo, StreamError
from rxllm.protocol.events import Event
from rxllm.protocol.store import UNKNOWN_STREAM, WRITER_GONE
from rxllm.runtime.loops import first_to_end
from rxllm.stores.stored_stream import BAD_EVENT_ID, DONE, StoredStream, events_seen
from rxllm.web.encoder import Encoder
from rxllm.web.outgoing import Outgoing, sse_events
from rxllm.web.privacy import Private, neutral
from rxllm.web.relay import KeptAlive, Relay, batches_of

_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-store, no-transform",
    "x-accel-buffering": "no",  # nginx
    "x-content-type-options": "nosniff",
}


class EventStreamResponse(Response):
    def __init__(
        self,
        source: Observable[Event],
        format: type[Encoder],
        reveal: frozenset[Private],
        heartbeat: float | None,
        headers: Mapping[str, str],
    ) -> None:
        # The base's constructor would set a body, and with it a content-length.
        self.status_code, self.background = 200, None
        self.init_headers(
            _HEADERS | format.headers | {name.lower(): value for name, value in headers.items()}
        )
        self.source, self.format, self.reveal, self.heartbeat = source, format, reveal, heartbeat

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = _Exchange(self, scope, receive, send)
        # From ASGI 2.4 on, a send to a client that has left raises. A silent model would never cause a send.
        with suppress(OSError):
            await first_to_end(exchange.respond(), _until_disconnect(receive))
        if self.background is not None:
            await self.background()


async def _until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class _Exchange:
    def __init__(self, response: EventStreamResponse, scope: Scope, receive: Receive, send: Send) -> None:
        self._response, self._scope, self._receive, self._send = response, scope, receive, send
        self._client = KeptAlive(self._write, response.heartbeat)
        self._heartbeat = b": heartbeat\n\n"
        self._started = False
        self._last = b""

    async def respond(self) -> None:
        source = self._response.source
        last_event_id = Headers(scope=self._scope).get("last-event-id")
        if self._scope["method"] == "HEAD":
            await self._start()
        elif isinstance(source, StoredStream) and (after := last_event_id or source.after) != DONE:
            try:
                await self._client.during(self._send_stored(source, after))
            except StreamError as refusal:
                return await self._refuse(refusal.error)
        elif last_event_id or isinstance(source, StoredStream):
            return await self._reply(Response(status_code=204))
        else:
            await self._client.during(self._send_live(source))
        await self._send({"type": "http.response.body", "body": self._last, "more_body": False})

    async def _send_live(self, source: Observable[Event]) -> None:
        format = self._response.format
        relay = Relay(batches_of(source), Outgoing(format(), self._response.reveal))
        await self._start()
        if self._scope["method"] == "GET":
            await self._client.write(b"id: 0\n\n")  # with no id, a reconnection would look like a new request
        async with aclosing(relay.payloads()) as batches:
            async for payloads in batches:
                if payloads:
                    await self._client.write(sse_events(payloads))
        self._last = sse_events(relay.ending()) + format.terminal + b"\n"

    async def _send_stored(self, source: StoredStream, after: str) -> None:
        """Encodes from the beginning, and leaves out what the client has. Raises only before the headers."""
        format, seen, count = self._response.format, events_seen(after), 0
        relay = Relay(source.batches(), Outgoing(format(source.id), self._response.reveal))
        # Once they have seen an id, older openai SDKs take a blank line after a comment for an empty event.
        self._heartbeat = b": heartbeat\n"

        def unseen(payloads: list[bytes]) -> bytes:
            nonlocal count
            known, count = max(seen - count, 0), count + len(payloads)
            return sse_events(payloads[known:], count - len(payloads) + known + 1)

        async with aclosing(relay.payloads()) as batches:
            async for payloads in batches:
                body = unseen(payloads)
                if count >= seen:
                    await self._start()
                elif relay.caught_up:
                    raise StreamError(BAD_EVENT_ID)
                if body:
                    await self._client.write(body)
        ending = relay.ending()
        if relay.failure in (None, WRITER_GONE):
            body = unseen(ending)
        elif self._started:
            body = sse_events(ending)  # only this reader failed, and the ids belong to what is still to come
        else:
            raise StreamError(relay.failure)
        if count < seen:
            raise StreamError(BAD_EVENT_ID)
        await self._start()
        self._last = b"%bid: %b\n%b\n" % (body, DONE.encode(), format.terminal)

    async def _start(self) -> None:
        if not self._started:
            status, headers = self._response.status_code, self._response.raw_headers
            await self._send({"type": "http.response.start", "status": status, "headers": headers})
            self._started = True

    async def _write(self, body: bytes) -> None:
        if self._started:
            await self._send(
                {"type": "http.response.body", "body": body or self._heartbeat, "more_body": True}
            )

    async def _refuse(self, error: ErrorInfo) -> None:
        if error == UNKNOWN_STREAM:
            status = self._response.format.status_if_unknown
        elif error == BAD_EVENT_ID:
            status = 400
        else:
            status, error = 503, neutral(error)
        body = {"error": {"type": error.kind, "message": error.message}}
        await self._reply(Response(status_code=204) if status == 204 else JSONResponse(body, status))

    async def _reply(self, reply: Response) -> None:
        """The endpoint's headers still apply: without those for CORS, a page could not read the status."""
        reply.raw_headers += [header for header in self._response.raw_headers if header[0] != b"content-type"]
        await reply(self._scope, self._receive, self._send)
