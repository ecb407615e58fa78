"""The ASGI side of `serve`.

`EventSource` connects again whenever a stream ends, and says so with `Last-Event-ID`. A stored stream goes on
from there. A live one would be a second request to the model, so it answers 204, which ends the reconnecting.
"""

from collections.abc import Mapping
from contextlib import aclosing, closing, suppress

from msgspec.structs import replace
from reactivex import Observable
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from rxllm.protocol.errors import ErrorInfo, StreamError
from rxllm.protocol.events import Event
from rxllm.protocol.json import dumps
from rxllm.protocol.store import UNKNOWN_STREAM, WRITER_GONE
from rxllm.runtime.loops import first_to_end
from rxllm.stores.stored_stream import BAD_EVENT_ID, DONE, StoredStream, events_seen
from rxllm.web.direct import DirectInbox
from rxllm.web.encoder import Encoder
from rxllm.web.formats.api import ApiFormat
from rxllm.web.kept_alive import KeptAlive
from rxllm.web.notes import Data, Note, Opening, read_note
from rxllm.web.outgoing import Outgoing, sse_events
from rxllm.web.privacy import Private, neutral
from rxllm.web.relay import Batches, Relay, batches_of
from rxllm.web.turn import Turn

_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-store, no-transform",
    "x-accel-buffering": "no",  # nginx
    "x-content-type-options": "nosniff",
}
# An API format holds its status back until there is output, but not so long that a proxy would give up.
_HEARTBEATS_WITHOUT_STATUS = 3


class EventStreamResponse(Response):
    """Subscribes to `source` when it is sent."""

    def __init__(
        self,
        source: Observable[Event | Data],
        format: type[Encoder],
        turn: Turn | None,
        reveal: frozenset[Private],
        heartbeat: float | None,
        headers: Mapping[str, str],
    ) -> None:
        # The base's constructor would set a body, and with it a content-length.
        self.status_code, self.background = 200, None
        self.init_headers(
            _HEADERS | format.headers | {name.lower(): value for name, value in headers.items()}
        )
        self.source, self.format, self.turn = source, format, turn
        self.reveal, self.heartbeat = reveal, heartbeat

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = _Exchange(self, scope, receive, send)
        # From ASGI 2.4 on, a send to a client that has left raises. A silent model would never cause a send.
        with suppress(OSError), closing(exchange):
            await first_to_end(exchange.respond(), _until_disconnect(receive))
        if self.background is not None:
            await self.background()


def error_response(format: type[Encoder], error: ErrorInfo, headers: Mapping[str, str] = {}) -> Response:
    """Returns a response with the error's status, in the format's own shape."""
    media_type, body = format.error_body(error)
    return Response(body, error.status or 500, headers, media_type)


async def _until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class _Exchange:
    def __init__(self, response: EventStreamResponse, scope: Scope, receive: Receive, send: Send) -> None:
        self._response, self._scope, self._receive, self._send = response, scope, receive, send
        self._format, self._turn = response.format, response.turn
        self._streams = self._turn.streams if self._turn else True
        self._client = KeptAlive(self._write, response.heartbeat if self._streams else None)
        self._heartbeat = b": heartbeat\n\n"
        self._silences = 0
        self._started = False
        self._last: bytes | Response = b""  # the end of the stream, or a response in place of the stream

    async def respond(self) -> None:
        source = self._response.source
        last_event_id = Headers(scope=self._scope).get("last-event-id")
        if self._turn and self._turn.error:
            self._last = error_response(self._format, self._turn.error)
        elif self._scope["method"] == "HEAD":
            pass
        elif isinstance(source, StoredStream) and (after := last_event_id or source.after) != DONE:
            try:
                await self._client.during(self._send_stored(source, after))
            except StreamError as refusal:
                self._last = self._unreadable(refusal.error)
        elif last_event_id or isinstance(source, StoredStream):
            self._last = Response(status_code=204)
        else:
            await self._client.during(self._send_live(source))
        if isinstance(self._last, Response):
            return await self._reply(self._last)
        await self._start()
        await self._send({"type": "http.response.body", "body": self._last, "more_body": False})

    def close(self) -> None:
        """Breaks a reference cycle, which would keep the request's body until the next garbage collection."""
        del self._client

    async def _send_live(self, source: Observable[Event | Data]) -> None:
        turn, field = self._turn, self._format.first_field
        encoder = self._format(_without_recap(turn._opening) if turn else None, streams=self._streams)
        outgoing = Outgoing(encoder, self._response.reveal, turn._sealer() if turn else None)
        inbox = DirectInbox(outgoing, self._client, self._send)
        relay = Relay(batches_of(source, inbox), outgoing)
        if not encoder.may_refuse:
            await self._start()
        async with aclosing(relay.payloads()) as batches:
            async for payloads in batches:
                if payloads and self._streams:
                    await self._client.write(sse_events(payloads, field))
                    inbox.go_direct()
        ending, terminal = sse_events(relay.ending(), field), self._format.terminal
        self._last = self._in_place_of_stream(relay) or ending + (terminal and terminal + b"\n")

    async def _send_stored(self, source: StoredStream, after: str) -> None:
        """Encodes from the beginning, and leaves out what the client has. Raises only before the headers."""
        field, seen, count = self._format.first_field, events_seen(after), 0
        asked = self._turn._opening if self._turn else Opening()
        # Every reading of one stream must give its message the same id.
        opening = replace(asked, message_id=asked.message_id if asked.recap else source.id, recap=())
        encoder = self._format(opening, streams=self._streams)
        relay = Relay(self._stored_items(source), Outgoing(encoder, self._response.reveal))
        # Once they have seen an id, older openai SDKs take a blank line after a comment for an empty event.
        self._heartbeat = b": heartbeat\n"

        def unseen(payloads: list[bytes]) -> bytes:
            nonlocal count
            known, count = max(seen - count, 0), count + len(payloads)
            return sse_events(payloads[known:], field, count - len(payloads) + known + 1)

        async with aclosing(relay.payloads()) as batches:
            async for payloads in batches:
                body = unseen(payloads)
                if count < seen and relay.caught_up:
                    raise StreamError(BAD_EVENT_ID)
                if count >= seen and not encoder.may_refuse:
                    await self._start()
                if body and self._streams:
                    await self._client.write(body)
        ending, terminal = relay.ending(), self._format.terminal
        terminal = terminal or b"%b: %b\n" % (field, ending.pop())
        if relay.failure in (None, WRITER_GONE):
            body = unseen(ending)
        elif self._started:
            body = sse_events(ending, field)  # only this reader failed, and the ids belong to what is to come
        else:
            raise StreamError(relay.failure)
        if count < seen:
            raise StreamError(BAD_EVENT_ID)
        self._last = self._in_place_of_stream(relay) or b"%bid: %b\n%b\n" % (body, DONE.encode(), terminal)

    def _stored_items(self, source: StoredStream) -> Batches:
        def read(line: bytes) -> Note:
            note = read_note(line)
            # The client that sent the turn has the message that is being continued. One that reconnects
            # builds it afresh.
            return _without_recap(note) if self._turn and isinstance(note, Opening) else note

        return source.batches(read)

    def _in_place_of_stream(self, relay: Relay) -> Response | None:
        encoder, outcome = relay.outgoing.encoder, relay.outgoing.public_outcome
        if self._started or not isinstance(encoder, ApiFormat):
            return None
        if encoder.may_refuse and (refusal := encoder.refusal(outcome, relay.outcome.error)):
            return error_response(self._format, *refusal)
        return (
            None if self._streams else Response(dumps(encoder.whole(outcome)), media_type="application/json")
        )

    def _unreadable(self, error: ErrorInfo) -> Response:
        if error == UNKNOWN_STREAM:
            status = self._format.status_if_unknown
        elif error == BAD_EVENT_ID:
            status = 400
        else:
            status, error = 503, neutral(error)
        if status == 204:
            return Response(status_code=204)
        return error_response(self._format, replace(error, status=status))

    async def _start(self) -> None:
        if not self._started:
            self._started = True
            status, headers = self._response.status_code, self._response.raw_headers
            await self._send({"type": "http.response.start", "status": status, "headers": headers})
            if self._scope["method"] == "GET" and not isinstance(self._response.source, StoredStream):
                await self._write(b"id: 0\n\n")  # with no id, a reconnection would look like a new request

    async def _write(self, body: bytes) -> None:
        if not self._started:
            self._silences += not body
            is_overdue = issubclass(self._format, ApiFormat) and self._silences >= _HEARTBEATS_WITHOUT_STATUS
            if not (body or is_overdue):
                return
            await self._start()
        await self._send({"type": "http.response.body", "body": body or self._heartbeat, "more_body": True})

    async def _reply(self, reply: Response) -> None:
        """The endpoint's headers still apply: without those for CORS, a page could not read the status."""
        reply.raw_headers += [header for header in self._response.raw_headers if header[0] != b"content-type"]
        await reply(self._scope, self._receive, self._send)


def _without_recap(opening: Opening) -> Opening:
    return replace(opening, recap=())
