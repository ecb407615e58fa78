"""One attempt at a request. From the outside in: recording and the cache, the credential, the transport."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass
from dataclasses import replace as replace_field
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from msgspec.structs import replace

from rxllm.catalog.fit_tools import declared_names, declared_tools
from rxllm.catalog.fitting import prepare
from rxllm.catalog.model import Model
from rxllm.catalog.models import Models
from rxllm.catalog.options import ChatOptions
from rxllm.protocol.events import StepEnd
from rxllm.protocol.json import dumps_in_pieces
from rxllm.protocol.limits import Timeouts
from rxllm.protocol.messages import Message
from rxllm.protocol.tokens import fingerprint, tool_characters
from rxllm.protocol.transcript import Transcript
from rxllm.protocol.transport import Post, PushingReply, Transport, is_offline, pushing
from rxllm.requesting.history import is_large
from rxllm.requesting.step import Opening
from rxllm.runtime.flow import Flow
from rxllm.runtime.log import log_step
from rxllm.runtime.prices import load_prices
from rxllm.runtime.threads import in_thread
from rxllm.tools import spec_of
from rxllm.transport.auth import authorized
from rxllm.transport.http1.pool import send_pooled
from rxllm.transport.httpx_client import send_with_client
from rxllm.transport.secrets import Secrets

if TYPE_CHECKING:
    from rxllm.transport.recording.transport import RecordingTransport

DEFAULT_TIMEOUTS = Timeouts()


@dataclass(frozen=True)
class ChatRequest:
    """What every attempt at one request shares."""

    models: Models
    model: Model
    transcript: Transcript
    options: ChatOptions
    will_ask_again: bool = False  # if the answer does not fit `output=`
    response_id: str | None = None  # of a background response to follow, in place of asking


class Attempt:
    """The `Call` that asks a model."""

    writes_files = False
    default_timeouts = DEFAULT_TIMEOUTS

    def __init__(self, request: ChatRequest) -> None:
        self._request, self._options = request, request.options
        self._post: Post | None = None
        self._early_error: Exception | None = None
        self._recording: RecordingTransport | None = None
        self._reply: PushingReply | None = None
        self._keys: list[str] = []
        self._sent = False
        self._began: float | None = None
        self._fingerprint: int | None = None  # of the input

    async def begin(self, flow: Flow) -> Opening:
        """Looks in the cache, so that `step.start` can say whether the step is free."""
        request, options, self._flow = self._request, self._options, flow
        endpoint = self._endpoint = request.models.resolve(request.model)
        cached = False
        if options.get("record") is not None or options.get("cache") is not None:
            from rxllm.transport.recording.transport import RecordingTransport

            self._recording = RecordingTransport(endpoint.model, options, flow)
        if self._recording and options.get("cache") is not None:
            try:
                cached = await self._recording.look_up(await self._prepare())
            except Exception as error:  # it is raised inside the step, as it would be without a cache
                self._early_error = error
        tools = declared_tools(request.transcript, options)
        start = replace(
            endpoint.step_start(),
            input=request.transcript,
            tool_characters=tool_characters(map(spec_of, options.get("tools") or ())),
            max_tokens=options.get("max_tokens"),
            cached=cached,
            takes_prefill=endpoint.takes_prefill and options.get("reasoning") in (None, "off"),
        )
        return Opening(endpoint.wire, start, declared_names(endpoint, tools) if tools else {})

    async def send(self) -> PushingReply:
        """Gives the reply once its head has arrived."""
        if self._early_error:
            raise self._early_error
        post = self._post or await self._prepare()
        if self._recording:
            self.writes_files = True
            self._reply = self._recording
            await self._recording.send(post, self._send_with_credential, partial(self._secrets, post))
        else:
            self._reply = await self._send_with_credential(post)
        return self._reply

    def amend(self, end: StepEnd) -> StepEnd:
        """Adds the fingerprint and the true timings, and takes secrets out of an error."""
        message, error = end.message, end.error
        if end.usage:
            before = self._fingerprint or fingerprint(self._request.transcript.messages)
            message = replace(message, fingerprint=fingerprint((message,), before))
        if error and self._post:
            error = self._secrets(self._post).scrub_error(error)
        timings = end.timings.since(self._began) if end.timings and self._began else end.timings
        end = replace(end, message=message, error=error, timings=timings, sent=self._sent)
        log_step(logging.WARNING, "A step failed", end)
        return end

    async def close(self, outcome: StepEnd | None) -> None:
        """Frees the connection, and finishes any files."""
        if self._recording and outcome and self._is_unusable(outcome.message):
            self._recording.skip_cache()  # or else every later run would fail in the same way
        if self._reply:
            await self._reply.close(outcome)

    def _is_unusable(self, answer: Message) -> bool:
        output = self._options.get("output")
        if output is None or answer.tool_calls or self._request.will_ask_again:
            return False
        from rxllm.tools.output import OutputError, read_output

        with suppress(OutputError):
            read_output(answer, output)
            return False
        return True

    async def _prepare(self) -> Post:
        transcript = self._request.transcript
        if is_large(transcript.messages):
            self._post = await in_thread(self._prepare_large)
        else:
            self._post = await prepare(
                self._endpoint, transcript, self._options, load_prices, self._flow.downstream.memo
            )
        return self._post

    def _prepare_large(self) -> Post:
        transcript = self._request.transcript
        self._fingerprint = fingerprint(transcript.messages)
        return asyncio.run(
            prepare(
                self._endpoint,
                transcript,
                self._options,
                memo=self._flow.downstream.memo,
                encode=dumps_in_pieces,
            )
        )

    async def _send_with_credential(self, post: Post) -> PushingReply:
        post = await self._with_credential(post)
        # Only the network is known to be sending from the start. Any other transport may yet refuse.
        self._sent, self._began = self._endpoint.model.transport is None, monotonic()
        reply = await self._open(post)
        self._sent = True
        return reply

    async def _with_credential(self, post: Post) -> Post:
        endpoint, own = self._endpoint, self._endpoint.model.transport
        if own and is_offline(own):
            return post
        # The user's transport may need neither a key nor a URL.
        post, keys = await authorized(post, replace_field(endpoint, problem=None) if own else endpoint)
        self._keys += [key for key in keys if key not in self._keys]
        return post

    async def _open(self, post: Post) -> PushingReply:
        return pushing(await (self._endpoint.model.transport or self._network())(post))

    def _network(self) -> Transport:
        connect = (self._options.get("timeouts") or DEFAULT_TIMEOUTS).connect
        client = self._options.get("client")
        if client is None:
            return partial(send_pooled, connect)
        return partial(send_with_client, client, connect, self._keys)

    def _secrets(self, post: Post) -> Secrets:
        return Secrets(self._keys, post, self._options.get("client"))
