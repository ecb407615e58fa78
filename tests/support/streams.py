"""Running streams in tests. Whatever is collected is checked against the grammar."""

from msgspec.structs import replace
from reactivex import operators as rx

from rxllm import Model, StepEnd, pipelines, sinks, sources
from rxllm import operators as ops
from rxllm.protocol.transport import offline


def collect(source):
    return list(sinks.iterate(source.pipe(ops.check_protocol())))


async def acollect(source):
    return [event async for event in sinks.iterate(source.pipe(ops.check_protocol()))]


def result(source):
    return source.pipe(ops.check_protocol(), sinks.result()).run()


def decoding(body, wire="openai-chat", **options):
    return sources.from_bytes(body).pipe(pipelines.decode(wire, **options))


def untimed(events):
    return [replace(event, timings=None) if isinstance(event, StepEnd) else event for event in events]


def of_type(events, type):
    return [event for event in events if event.type == type]


def text_of(events):
    return "".join(event.delta for event in of_type(events, "text.delta"))


def on(type, action):
    """A stock operator that calls `action` at each event of a type."""
    return rx.do_action(lambda event: action(event) if event.type == type else None)


def split(body, size):
    return [body[at : at + size] for at in range(0, len(body), size)]


class _Reply:
    def __init__(self, chunks, status, headers):
        self._chunks, self.status, self.headers = filter(None, chunks), status, headers

    async def read(self):
        return next(self._chunks, b"")

    async def close(self, outcome):
        pass


def model_answering(chunks, wire="openai-chat", status=200, headers=None, sent=None, **fields):
    """A model whose every answer is exactly these reads. Its requests are appended to `sent`."""

    @offline
    async def transport(post):
        if sent is not None:
            sent.append(post)
        return _Reply(chunks, status, headers or {})

    return Model(wire=wire, transport=transport, **{"provider": "test", "id": "model"} | fields)
