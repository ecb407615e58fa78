"""Many prompts to one model, a bounded number at a time."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping, Sized
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

from msgspec import structs

from rxllm.catalog.model import Model
from rxllm.catalog.models import default_models
from rxllm.catalog.options import ChatOptions
from rxllm.operators.budget import Budget
from rxllm.operators.budget import budget as charged_to
from rxllm.operators.cost import accumulate_cost
from rxllm.pipelines.aio import each, for_each, require_aiostream
from rxllm.protocol.errors import ErrorInfo, MisuseError, StreamError
from rxllm.protocol.events import Event, StepEnd
from rxllm.protocol.messages import Message
from rxllm.protocol.transcript import Input, normalize
from rxllm.protocol.transport import Post, Reply
from rxllm.render.progress import Progress, ProgressBar
from rxllm.runtime.flow import Downstream
from rxllm.runtime.stage import Producer
from rxllm.runtime.stream import Stream
from rxllm.runtime.subscriber import forward
from rxllm.sinks.result import result
from rxllm.sources.chat import chat
from rxllm.tools import as_tools
from rxllm.tools.output import OutputError, read_output

Prompts = Iterable[Input] | AsyncIterable[Input]
ProgressOption = bool | Callable[[Progress], object] | None


def batch(
    model: str | Model,
    prompts: Prompts,
    *,
    concurrency: int = 8,
    budget: Budget | None = None,
    progress: ProgressOption = None,
    **options: Unpack[ChatOptions],
) -> Stream[list[StepEnd]]:
    """The last `step.end` of each prompt, in the order of the prompts. `await` it or `.run()` it.

    A prompt that fails gives a failed `step.end`, and the rest go on. With `cache=`, running again sends
    only the prompts that have no answer yet. `progress` is `True` or `False` for a bar, or a function that
    gets a `Progress` after each result; by default a terminal or a notebook shows the bar.
    """
    require_aiostream("pipelines.batch")
    # A string, a dict and a DataFrame can each be iterated, but not over prompts.
    misleading = isinstance(prompts, str | bytes | Mapping) or hasattr(prompts, "columns")
    if misleading or not isinstance(prompts, Iterable | AsyncIterable):
        raise MisuseError(f"batch takes a list or an iterator of prompts, not a {type(prompts).__name__}.")
    if not isinstance(concurrency, int) or concurrency < 1:
        raise MisuseError(f"concurrency is a whole number from 1 up, not {concurrency!r}.")
    if not isinstance(budget, Budget | None):
        raise MisuseError(f"budget is a Budget(dollars=...) or a Budget(tokens=...), not {budget!r}.")
    options["tools"] = as_tools(options.get("tools") or ())
    chat(model, (), **options)  # a mistake that all prompts share raises here, once
    chosen = (options.get("models") or default_models).get(model)
    return Stream(partial(_Batch, _Job(chosen, prompts, concurrency, budget, progress, options)))


@dataclass(frozen=True)
class _Job:
    model: Model
    prompts: Prompts
    concurrency: int
    budget: Budget | None
    progress: ProgressOption
    options: ChatOptions


class _Batch(Producer[list[StepEnd]]):
    def __init__(self, job: _Job) -> None:
        self._job = job
        self._results: dict[int, StepEnd] = {}
        self._progress = Progress(total=len(job.prompts) if isinstance(job.prompts, Sized) else None)

    def stopped(self) -> None:
        """The requests that are running end by themselves, and no more prompts are taken."""

    def on_completed(self) -> None:
        self.emit([self._results[position] for position in sorted(self._results)])
        self.complete()

    async def produce(self) -> None:
        shown, self._began = self._job.progress, self.flow.clock()
        bar = None if shown is False or callable(shown) else ProgressBar(wanted=bool(shown))
        self._report = shown if callable(shown) else bar and bar.update
        try:
            if bar:
                bar.update(self._progress)
            await for_each(self._prompts(), self._work_on, self._job.concurrency)
        finally:
            if bar:
                bar.close(self._progress)
        self.on_completed()

    async def _prompts(self) -> AsyncIterator[Input | StepEnd]:
        try:
            async with each(self._job.prompts) as prompts:
                async for prompt in prompts:
                    if self.flow.interrupt:
                        return
                    yield prompt
        except Exception as error:  # the answers so far are paid for, so this is one last result
            yield _unsent("The prompts could not be read any further", error)

    async def _work_on(self, position: int, prompt: Input | StepEnd) -> None:
        try:
            end = prompt if isinstance(prompt, StepEnd) else await self._answer(normalize(prompt))
        except Exception as error:
            end = _unsent(f"Prompt {position} could not be run", error)
        self._results[position] = end
        self._progress = self._progress.after(end, self.flow.clock() - self._began)
        if self._report:
            self._report(self._progress)

    async def _answer(self, prompt: Input) -> StepEnd:
        budget = self._job.budget
        events = chat(self._job.model, prompt, **self._job.options)
        if budget and not await self._is_cached(prompt):
            events = events.pipe(charged_to(budget))
        end = await self._end_of(events.pipe(accumulate_cost(budget.rates if budget else None)))
        return _checked(end, self._job.options.get("output"))[0]

    async def _is_cached(self, prompt: Input) -> bool:
        """A budget judges a step before it is sent, and would refuse an answer that costs nothing."""
        if self._job.options.get("cache") is None:
            return False
        options: Any = {**self._job.options, "record": None}
        end = await self._end_of(chat(replace(self._job.model, transport=_offline), prompt, **options))
        return end.error is None

    async def _end_of(self, events: Stream[Event]) -> StepEnd:
        ends: list[StepEnd] = []
        await forward(self, events.pipe(result()), ends.append, Downstream())
        return ends[0]


async def _offline(post: Post) -> Reply:
    raise StreamError(ErrorInfo("not-found", "The answer is not in the cache."))


def _unsent(what: str, cause: Exception) -> StepEnd:
    error = ErrorInfo("invalid-request", f"{what}: {type(cause).__name__}: {cause}")
    return StepEnd("failed", Message("assistant", status="failed"), error=error, sent=False)


def _checked(end: StepEnd, output: Any) -> tuple[StepEnd, Any]:
    """The result and its parsed output. An answer that does not fit fails, and keeps its text and cost."""
    if output is None or end.status != "completed" or end.message.tool_calls:
        return end, None
    try:
        return end, read_output(end.message, output)
    except OutputError as misfit:
        message = structs.replace(end.message, status="failed")
        error = ErrorInfo("invalid-response", misfit.args[0])
        return structs.replace(end, status="failed", message=message, error=error), None
