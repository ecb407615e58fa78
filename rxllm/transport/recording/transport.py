"""Stands between one attempt and its transport, for the `record=` and `cache=` options.

It sees the request before the credential is added. With both options, a cache hit is recorded too.
"""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from hashlib import sha256
from time import monotonic

from rxllm.catalog.model import Model
from rxllm.catalog.options import ChatOptions
from rxllm.protocol.events import StepEnd
from rxllm.protocol.transport import Post, PushingReply, Receive, Transport, pushing
from rxllm.runtime.flow import Flow
from rxllm.runtime.threads import in_thread
from rxllm.transport.bodies import is_whole
from rxllm.transport.recording.cache import Entry
from rxllm.transport.recording.format import Chunk, End, Exchange, FilePath, Line, Request, Response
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
    """`look_up`, then `send`. After that it is the reply. `close` it even if `send` failed."""

    status: int
    headers: Mapping[str, str]

    def __init__(self, model: Model, options: ChatOptions, flow: Flow) -> None:
        self._model, self._options, self._flow = model, options, flow
        self._reply: PushingReply | None = None
        self._hit: Exchange | None = None
        self._vacancy: Entry | None = None  # where the response goes, for as long as it may turn out whole
        self._lines: list[Line] = []
        self._body: list[bytes] = []

    async def look_up(self, post: Post) -> bool:
        """Whether the cache has the answer."""
        if (folder := self._options.get("cache")) is not None:
            await in_thread(partial(self._look_up, folder, post))
        return self._hit is not None

    def _look_up(self, folder: FilePath, post: Post) -> None:
        entry = Entry(folder, post, self._options.get("client"), self._model.transport)
        self._hit = entry.load()
        self._vacancy = None if self._hit else entry

    async def send(self, post: Post, transport: Transport, secrets: Callable[[], Secrets]) -> None:
        """`secrets` is asked once the transport has answered, and so has fetched its key."""
        model, path = self._model, self._options.get("record")
        self._recorder = recorder = None if path is None else recorder_for(path, self._flow)
        self._id, self._began = (next(recorder.ids), recorder.began) if recorder else (0, monotonic())
        names = model.provider, model.id, post.wire
        self._note(Request(self._id, self._now(), *names, digest(post), model.context_window, model.rates))
        if recorder:
            await recorder.require_file()
        reply = pushing(await (play(self._hit, speed=None) if self._hit else transport(post)))
        self._reply, self.status, self.headers = reply, reply.status, reply.headers
        self._secrets = secrets()
        kept = {
            name: self._secrets.scrub(reply.headers[name]) for name in _KEPT_HEADERS if name in reply.headers
        }
        self._note(Response(self._id, self._now(), reply.status, kept))

    async def push(self, receive: Receive) -> bool:
        """Notes each piece of the body on its way to `receive`."""

        def note(chunk: bytes) -> bool:
            if self._vacancy:
                self._body.append(chunk)
            self._note_bytes(self._secrets.feed(chunk))
            return receive(chunk)

        assert self._reply
        try:
            has_ended = await self._reply.push(note)
        except BaseException:
            # A break after the finish signal still completes the step, but its usage may be lost.
            self._vacancy = None
            raise
        if has_ended:
            self._note_bytes(self._secrets.flush())
            self._note(Chunk.of(self._id, self._now(), b""))
        return has_ended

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

    def skip_cache(self) -> None:
        self._vacancy = None

    def _whole(self, outcome: StepEnd | None) -> bool:
        timed_out = self._flow.interrupt and self._flow.interrupt.error
        return is_whole(outcome) and not timed_out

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
