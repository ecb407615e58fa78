"""A response that the provider goes on writing when the connection drops.

`BackgroundReply` is one body, made of as many connections as it takes. So the decoder, a recording and the
cache all see a stream that was never cut.

The request itself is sent once. After that there are only requests about its id: for the events after the
last one seen, or for the response as one document. OpenAI streams a response only in its first five minutes,
so an older one is polled until it has ended.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from inspect import isawaitable

from msgspec.structs import replace

from rxllm.protocol.errors import TRUNCATED, ErrorInfo, StreamError, transport_failure
from rxllm.protocol.events import StepEnd
from rxllm.protocol.limits import Limits
from rxllm.protocol.transport import Method, PushingReply, Receive
from rxllm.runtime.log import logger
from rxllm.transport.bodies import error_body
from rxllm.transport.event_cursor import EventCursor
from rxllm.wires.errors import http_error
from rxllm.wires.wire import Wire

Ask = Callable[[Method, str], Awaitable[PushingReply]]  # sends a request for a path, with the credential

# The wait after each request in a row that brings nothing. When they are used up, we give up.
RETRY_SECONDS = (0.25, 0.5, 1, 2, 4, 8, 15, 30)
POLL_SECONDS = 2.0
QUIET_SECONDS = 120.0  # a connection can die without a sign, so one that is silent this long is replaced
CANCEL_SECONDS = 5.0
_LONGEST_WAIT = 60.0
_STREAMS_BEFORE_A_POLL = 2  # a stream that brings nothing does not say whether the work goes on
_ALREADY_ENDED = (400, 409)  # how a server refuses to cancel a finished response


class BackgroundReply:
    """Call `create`, or give the id of a response that exists. `close` it even if `create` failed.

    Args:
        wire: The wire, which must have a `deferral`.
        ask: Sends the requests about the response.
        limits: The limits on one event.
        response_id: The id of the response to pick up.
        on_id: Is given the id of a new response, before any of its events are passed on. It may be async.
    """

    def __init__(
        self,
        wire: Wire,
        ask: Ask,
        limits: Limits,
        response_id: str | None = None,
        on_id: Callable[[str], object] | None = None,
    ) -> None:
        assert wire.deferral
        self._deferral, self._ask, self._limits, self._on_id = wire.deferral, ask, limits, on_id
        self.cursor = EventCursor(wire, limits, response_id)
        self.status = 200
        self.headers: Mapping[str, str] = {}
        self.is_id_shared = response_id is not None  # the program has the id, and so can pick the response up
        self.failure: ErrorInfo | None = None  # why we gave up following it
        self._creating: asyncio.Future[PushingReply] | None = None
        self._connection: PushingReply | None = None
        self._held = b""  # events that wait for `on_id`
        self._wants_more = True
        self._can_stream, self._is_polling = True, False
        self._fruitless = 0  # requests in a row that brought nothing
        self._wait = 0.0

    async def create(self, sending: Awaitable[PushingReply]) -> None:
        """Waits for the head of the reply to the request itself."""
        # If we are stopped meanwhile, the request goes on, because `cancel` needs its reply for the id.
        self._creating = asyncio.ensure_future(sending)
        await asyncio.wait([self._creating])
        await self._take_first_reply()

    async def push(self, receive: Receive) -> bool:
        """As `PushingReply.push`. Once there is an id, it raises only when it gives up."""
        if self._connection and not _is_success(self):
            return await self._connection.push(receive)
        cursor, self._wants_more = self.cursor, True
        while self._wants_more:
            if self._on_id and cursor.response_id:
                await self._share_id(self._on_id, cursor.response_id)
                self._deliver(receive, self._held)
            elif cursor.has_ended or not (self._connection or cursor.response_id):
                return True
            else:
                await self._follow(receive)
        return False

    async def cancel(self) -> None:
        """Asks the provider to stop. The step has ended by now, so a failure can only be logged."""
        cursor, self._on_id, self._wants_more = self.cursor, None, True
        try:
            async with asyncio.timeout(CANCEL_SECONDS):
                await self._take_first_reply()
                if self._connection and _is_success(self) and not cursor.response_id:
                    await self._read(self._connection, lambda _: not cursor.response_id)
                if cursor.response_id and not cursor.has_ended:
                    await self._close_connection()
                    reply = await self._open("POST", self._deferral.cancel_path(cursor.response_id))
                    await error_body(reply.push, self._limits.error_body_bytes)
        except Exception as error:
            failure = transport_failure(error)
            if not failure or failure.status not in _ALREADY_ENDED:
                cause = failure.kind if failure else type(error).__name__  # its message may quote the key
                message = "The background response %r may still be running: cancelling it failed (%s)."
                logger.warning(message, cursor.response_id, cause)

    async def close(self, outcome: StepEnd | None) -> None:
        """Closes the connection. The response goes on, unless `cancel` was called."""
        if creating := self._creating:
            creating.cancel()
            await asyncio.gather(self._take_first_reply(), return_exceptions=True)
        await self._close_connection(outcome)

    async def _take_first_reply(self) -> None:
        if creating := self._creating:
            self._creating = None
            first = self._connection = await creating
            self.status, self.headers = first.status, first.headers

    async def _share_id(self, on_id: Callable[[str], object], response_id: str) -> None:
        self._on_id = None
        if isawaitable(sharing := on_id(response_id)):
            await sharing
        self.is_id_shared = True

    async def _follow(self, receive: Receive) -> None:
        """Reads from the open connection, or from a new one. If that ends, it plans the next."""
        cursor, failure = self.cursor, TRUNCATED
        try:
            has_ended = await self._read(self._connection or await self._reconnect(), receive)
            if not (has_ended or cursor.error) or cursor.has_ended:
                return
        except Exception as error:
            broken = transport_failure(error)
            if not (broken and cursor.response_id and self._wants_more):
                raise
            failure = broken
        if cursor.error:
            raise StreamError(cursor.error)
        await self._close_connection()
        if not cursor.has_ended:
            self._plan_next(failure)

    def _plan_next(self, failure: ErrorInfo) -> None:
        cursor = self.cursor
        self._can_stream = self._can_stream and cursor.knows_its_place
        if cursor.has_advanced or cursor.is_pending:
            self._fruitless, self._wait = 0, POLL_SECONDS if cursor.is_pending else 0
            return
        is_refusal = not failure.retryable and failure.kind != "timeout"
        if is_refusal and not self._is_polling:
            self._can_stream, self._wait = False, 0
        elif is_refusal or self._fruitless == len(RETRY_SECONDS):
            message = f"Cannot follow the background response {cursor.response_id!r}. {failure.message}"
            self.failure = replace(failure, message=message)
            raise StreamError(self.failure)
        else:
            self._wait = min(failure.retry_after or RETRY_SECONDS[self._fruitless], _LONGEST_WAIT)
            self._fruitless += 1

    async def _reconnect(self) -> PushingReply:
        cursor, deferral = self.cursor, self._deferral
        assert cursor.response_id
        cursor.restart()
        await asyncio.sleep(self._wait)
        is_polls_turn = self._fruitless % (_STREAMS_BEFORE_A_POLL + 1) == _STREAMS_BEFORE_A_POLL
        self._is_polling = is_polls_turn or not self._can_stream
        if self._is_polling:
            path = deferral.status_path(cursor.response_id)
        else:
            path = deferral.stream_path(cursor.response_id, cursor.sequence)
        async with asyncio.timeout(QUIET_SECONDS):
            return await self._open("GET", path)

    async def _open(self, method: Method, path: str) -> PushingReply:
        reply = self._connection = await self._ask(method, path)
        if not _is_success(reply):
            body = await error_body(reply.push, self._limits.error_body_bytes)
            raise StreamError(replace(http_error(reply.status, reply.headers, body), status=reply.status))
        return reply

    async def _read(self, connection: PushingReply, receive: Receive) -> bool:
        """Returns True at the end of the body, and False if something else needs doing first."""
        cursor, loop = self.cursor, asyncio.get_running_loop()

        def pass_on(events: bytes) -> bool:
            if self._on_id and cursor.response_id:
                self._held += events
                return False
            self._deliver(receive, events)
            return self._wants_more and not cursor.error

        def on_chunk(chunk: bytes) -> bool:
            events = cursor.feed(chunk)
            if cursor.response_id and not quiet.expired():
                quiet.reschedule(loop.time() + QUIET_SECONDS)
            return pass_on(events)

        # Until there is an id, a new connection is no use, so only the step's own time-outs apply.
        async with asyncio.timeout(QUIET_SECONDS if cursor.response_id else None) as quiet:
            has_ended = await connection.push(on_chunk)
        if has_ended:
            pass_on(cursor.flush())
        return has_ended

    def _deliver(self, receive: Receive, events: bytes) -> None:
        if events:
            self._wants_more = False  # it stays so if `receive` raises, which is no fault of the connection
            self._wants_more = receive(events)

    async def _close_connection(self, outcome: StepEnd | None = None) -> None:
        if connection := self._connection:
            self._connection = None
            await connection.close(outcome)


def _is_success(reply: PushingReply) -> bool:
    return 200 <= reply.status < 300
