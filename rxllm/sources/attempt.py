"""One request: it sends, pushes the body through `decode`, and closes the connection."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any

from msgspec.structs import replace

from rxllm.catalog.fitting import prepare
from rxllm.catalog.model import Model
from rxllm.catalog.models import Endpoint, Models
from rxllm.catalog.options import ChatOptions
from rxllm.operators.decoding import decode
from rxllm.protocol.errors import StreamError
from rxllm.protocol.events import Event, StepEnd, StepStart
from rxllm.protocol.limits import DEFAULT_LIMITS, Timeouts
from rxllm.protocol.tokens import fingerprint, tool_characters
from rxllm.protocol.transcript import Transcript
from rxllm.protocol.transport import Post, Reply
from rxllm.runtime.flow import INTERRUPTED, Flow
from rxllm.runtime.prices import load_prices
from rxllm.runtime.stage import Producer, Stage
from rxllm.runtime.stream import Stream
from rxllm.tools import spec_of
from rxllm.transport.auth import authorized
from rxllm.transport.http import pooled_session, read_error_body, send_pooled, send_with_client
from rxllm.transport.recording.transport import RecordingTransport
from rxllm.transport.secrets import Secrets
from rxllm.wires.errors import http_error, request_id

DEFAULT_TIMEOUTS = Timeouts()


@dataclass(frozen=True)
class ChatRequest:
    """What every attempt at one request shares."""

    models: Models
    model: Model
    transcript: Transcript
    options: ChatOptions


class Attempt(Producer[Event]):
    passes_deltas = True

    def __init__(self, request: ChatRequest) -> None:
        self._request = request
        self._limits = request.options.get("limits") or DEFAULT_LIMITS
        self._body: Stage[bytes, bytes] = Stage()
        self._post: Post | None = None
        self._reply: Reply | None = None
        self._recording: RecordingTransport | None = None
        self._outcome: StepEnd | None = None
        self._keys: list[str] = []
        self._sent = False
        self._began: float | None = None

    def stopped(self) -> None:
        """`decode` acts on it."""

    def cancel(self) -> None:
        # From inside an emission the read loop ends by itself, and cancelling would break the drain.
        if self.task is not asyncio.current_task():
            super().cancel()

    def on_completed(self) -> None:
        # Whoever sees the stream complete may read its files at once, so the task completes it, after them.
        if self._recording and self.task:
            self.cancel()
        else:
            self.complete()

    async def produce(self) -> None:
        endpoint = self._request.models.resolve(self._request.model)
        flow = self.branch()
        start = self._connect_decoder(endpoint, flow)
        await flow.ready()  # an operator that has yet to see step.start may refuse the step
        if flow.downstream.gates:
            await self._pass_gates(start, flow)
        if (stop := flow.stop) and not self.closed:
            flow.request_stop(stop._replace(gentle=False))  # a gentle stop forbids a new request too
            self._body.complete()
        if self.closed or self._body.closed:  # stopped before it began
            return
        try:
            await self._exchange(endpoint)
            self._body.complete()
        except Exception as error:
            if self.closed:
                raise
            self._body.fail(error)
        except asyncio.CancelledError:
            flow.request_stop(INTERRUPTED)  # if it is the event loop that shuts down, the step still ends
            self._body.complete()
            raise
        finally:
            if opened := self._recording or self._reply:
                await opened.close(self._outcome)

    async def open_reply(self, endpoint: Endpoint) -> Reply:
        options = self._request.options
        post = self._post = await prepare(endpoint, self._request.transcript, options, load_prices)
        if options.get("record") is None and options.get("cache") is None:
            return await self._send(endpoint, post)
        self._recording = RecordingTransport(endpoint.model, options, self.flow)
        return await self._recording.send(post, partial(self._send, endpoint), partial(self._secrets, post))

    def _connect_decoder(self, endpoint: Endpoint, flow: Flow) -> StepStart:
        request = self._request
        tools = tool_characters(map(spec_of, request.options.get("tools") or ()))
        start = replace(
            endpoint.step_start(),
            input=request.transcript,
            tool_characters=tools,
            max_tokens=request.options.get("max_tokens"),
        )
        raw = request.options.get("include_raw", False)
        decoder = decode(endpoint.wire, include_raw=raw, limits=self._limits, start=start, amend=self.amend)
        body = self._body
        self.source = decoder(Stream(lambda: body))
        self.on_next = self.emit  # type: ignore[method-assign]
        self.connect(flow)
        return start

    async def _pass_gates(self, start: StepStart, flow: Flow) -> None:
        flow.hold(self)  # so that the wait does not count toward the model's time-outs
        try:
            for gate in flow.downstream.gates:
                if not flow.stop and not self.closed:
                    self.on_close(partial(self._report_outcome, await gate(start, flow)))
        finally:
            flow.release(self)

    def _report_outcome(self, report: Callable[[StepEnd | None], None]) -> None:
        report(self._outcome)

    async def _exchange(self, endpoint: Endpoint) -> None:
        self._reply = reply = await self.open_reply(endpoint)
        if not 200 <= reply.status < 300:
            text = await read_error_body(reply.read, self._limits.error_body_bytes)
            raise StreamError(http_error(reply.status, reply.headers, text))
        body, holds = self._body, self.flow.holds
        while not body.closed:
            if holds:
                await self.flow.ready()
            chunk = await reply.read()
            if not chunk:
                break
            body.emit(chunk)

    async def _send(self, endpoint: Endpoint, post: Post) -> Reply:
        if endpoint.model.transport:
            self._began = monotonic()
            reply = await endpoint.model.transport(post)
            self._sent = True
            return reply
        post, self._keys = await authorized(post, endpoint)
        options = self._request.options
        connect = (options.get("timeouts") or DEFAULT_TIMEOUTS).connect
        client: Any = options.get("client")
        if client is None:
            await pooled_session()  # its first use imports aiohttp, which is no part of the model's time
        self._sent, self._began = True, monotonic()
        return await (
            send_pooled(connect, post) if client is None else send_with_client(client, connect, post)
        )

    def _secrets(self, post: Post) -> Secrets:
        return Secrets(self._keys, post, self._request.options.get("client"))

    def amend(self, end: StepEnd) -> StepEnd:
        message, error = end.message, end.error
        if end.usage:
            message = replace(message, fingerprint=fingerprint((*self._request.transcript, message)))
        if error:
            if reply := self._reply:
                error = replace(
                    error, status=reply.status, request_id=error.request_id or request_id(reply.headers)
                )
            if self._post:
                error = self._secrets(self._post).scrub_error(error)
        timings = end.timings.since(self._began) if end.timings and self._began else end.timings
        self._outcome = replace(end, message=message, error=error, timings=timings, sent=self._sent)
        return self._outcome
