"""Stands between one attempt and its transport, for the `record=` and `cache=` options.

It sees the request before the credential is added. With both options, a cache hit is recorded too.
"""

import asyncio
from collections.abc import Callable, Mapping
from hashlib import sha256
from time import monotonic

from rxllm.catalog.model import Model
from rxllm.catalog.options import ChatOptions
from rxllm.protocol.events import StepEnd
from rxllm.protocol.transport import Post, Reply, Transport
from rxllm.runtime.flow import Flow
from rxllm.transport.recording.cache import Entry
from rxllm.transport.recording.format import Chunk, End, Line, Request, Response
from rxllm.transport.recording.playback import play
from rxllm.transport.recording.recorder import recorder_for
from rxllm.transport.secrets import Secrets

# The response headers that reading a response depends on. Any other may be a cookie or name an account.
_KEPT_HEADERS = (
    *("content-type", "retry-after", "retry-after-ms", "x-should-retry", "x-amzn-errortype"),
    *("x-request-id", "request-id", "x-amzn-requestid", "apim-request-id"),
)


def digest(post: Post) -> str:
    return sha256(post.body).hexdigest()


class RecordingTransport:
    """`send` once, then read it as the reply, and `close` it even if `send` failed."""

    status: int
    headers: Mapping[str, str]

    def __init__(self, model: Model, options: ChatOptions, flow: Flow) -> None:
        self._model, self._options, self._flow = model, options, flow
        path = options.get("record")
        self._recorder = recorder = None if path is None else recorder_for(path, flow)
        self._id, self._began = (next(recorder.ids), recorder.began) if recorder else (0, monotonic())
        self._reply: Reply | None = None
        self._vacancy: Entry | None = None  # where the response goes, for as long as it may turn out whole
        self._lines: list[Line] = []
        self._body: list[bytes] = []

    async def send(self, post: Post, transport: Transport, secrets: Callable[[], Secrets]) -> Reply:
        """`secrets` is asked once the transport has answered, and so has fetched its key."""
        model, folder = self._model, self._options.get("cache")
        entry = self._vacancy = None if folder is None else Entry(folder, post, self._options.get("client"))
        self._note(
            Request(
                self._id,
                self._now(),
                model.provider,
                model.id,
                post.wire,
                digest(post),
                model.context_window,
                model.rates,
            )
        )
        if self._recorder:
            await self._recorder.require_file()
        if entry and (hit := await entry.load()):
            self._vacancy, reply = None, await play(hit, speed=None)
        else:
            reply = await transport(post)
        self._reply, self.status, self.headers = reply, reply.status, reply.headers
        self._secrets = secrets()
        kept = {
            name: self._secrets.scrub(reply.headers[name]) for name in _KEPT_HEADERS if name in reply.headers
        }
        self._note(Response(self._id, self._now(), reply.status, kept))
        return self

    async def read(self) -> bytes:
        assert self._reply
        try:
            chunk = await self._reply.read()
        except BaseException:
            # A break after the finish signal still completes the step, but its usage may be lost.
            self._vacancy = None
            raise
        if self._vacancy:
            self._body.append(chunk)
        self._note_bytes(self._secrets.feed(chunk) if chunk else self._secrets.flush())
        if not chunk:
            self._note(Chunk.of(self._id, self._now(), b""))
        return chunk

    async def close(self, outcome: StepEnd | None) -> None:
        """Returns once the files are written. Being cancelled meanwhile does not stop the writing."""
        if self._reply:
            self._note_bytes(self._secrets.flush())
        if outcome:
            self._note(
                End(self._id, self._now(), outcome.status, outcome.reason, outcome.error, outcome.sent)
            )
        else:
            self._note(End(self._id, self._now(), "cancelled", "cancelled"))
        storing = (
            self._flow.spawn(self._store(self._vacancy)) if self._vacancy and self._whole(outcome) else None
        )
        if self._reply:
            await self._reply.close(outcome)
        if storing:
            await asyncio.shield(storing)
        if self._recorder:
            await self._recorder.written()

    def _whole(self, outcome: StepEnd | None) -> bool:
        timed_out = self._flow.interrupt and self._flow.interrupt.error
        return outcome is not None and outcome.status in ("completed", "incomplete") and not timed_out

    async def _store(self, entry: Entry) -> None:
        body = b"".join(self._body)
        if self._secrets.occur_in(body):  # scrubbed, it would come back as a different answer
            entry.give_up("it contains the request's key.")
        else:
            await entry.store(self._lines, body)

    def _note_bytes(self, data: bytes) -> None:
        if data:
            self._note(Chunk.of(self._id, self._now(), data))

    def _note(self, line: Line) -> None:
        if self._recorder:
            self._recorder.write(line, self._flow)
        if self._vacancy:
            self._lines.append(line)

    def _now(self) -> float:
        return round(monotonic() - self._began, 4)
