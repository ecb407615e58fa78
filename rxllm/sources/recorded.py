from collections import deque
from pathlib import Path

from rxllm.catalog.model import Model
from rxllm.protocol.errors import ErrorInfo, MisuseError, StreamError, unknown_name
from rxllm.protocol.transport import Post, Reply, offline
from rxllm.runtime.naming import in_specs
from rxllm.transport.recording.format import Exchange, FilePath, read
from rxllm.transport.recording.playback import check_speed, model_of, play
from rxllm.transport.recording.transport import digest


@in_specs("model", "path", "speed", "model")
def recorded(path: FilePath, *, speed: float | None = 1, model: str | None = None) -> Model:
    """A model that answers from a recording, so that a loop runs its tools again. It reads the file now.

    Args:
        path: The recording.
        speed: 1 is as it happened, 10 is ten times as fast, and `None` is at once.
        model: Picks one "provider/id" from a recording of several.

    Example:
        ```python
        from rxllm import pipelines, sources

        await pipelines.complete(sources.fake("Hi!"), "Hello.", record="hello.jsonl")
        again = sources.recorded("hello.jsonl", speed=None)
        assert (await pipelines.complete(again, "Hello.")).text == "Hi!"
        ```
    """
    check_speed(speed)
    by_model: dict[str, list[Exchange]] = {}
    for exchange in read(Path(path).expanduser())[1]:
        by_model.setdefault(model_of(exchange.request).name, []).append(exchange)
    if model is None and len(by_model) > 1:
        raise MisuseError(f"{path} holds several models. Pick one with model=: {', '.join(by_model)}.")
    if model is not None and model not in by_model:
        raise unknown_name("recorded model", model, by_model)
    exchanges = by_model[model or next(iter(by_model))]
    return model_of(exchanges[0].request, offline(_Answering(exchanges, speed)))


class _Answering:
    """A transport that answers from a recording.

    A request that was recorded gets its recorded answers in turn, and starts again after the last. Any other
    request, as when a tool now returns something else, gets the answers of the next request in the recording.
    """

    def __init__(self, exchanges: list[Exchange], speed: float | None) -> None:
        self._speed = speed
        self._answers: dict[str, deque[Exchange]] = {}
        for exchange in exchanges:
            self._answers.setdefault(exchange.request.digest, deque()).append(exchange)
        self._order = list(self._answers)
        self._position_of = {each: at for at, each in enumerate(self._order)}
        self._next = 0

    async def __call__(self, post: Post) -> Reply:
        asked = digest(post)
        position = self._position_of.get(asked, self._next)
        if position == len(self._order):
            raise StreamError(ErrorInfo("not-found", "The recording has no answer left for this request."))
        self._position_of[asked], self._next = position, position + 1
        answers = self._answers[self._order[position]]
        answers.rotate(-1)
        return await play(answers[-1], self._speed)
