"""One run of a batch: it takes prompts as there is room, and keeps each result at its prompt's position."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Sized
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from rxllm.catalog.options import ChatOptions
from rxllm.operators.budget import Budget
from rxllm.operators.budget import budget as charged_to
from rxllm.operators.cost import accumulate_cost
from rxllm.operators.failing import as_failed
from rxllm.pipelines.agent.recipe import EachStep
from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.events import Event, StepEnd
from rxllm.protocol.messages import Message
from rxllm.protocol.step_tracker import StepTracker
from rxllm.protocol.transcript import Input, Transcript
from rxllm.render.batch_results import BatchResults
from rxllm.render.progress import Progress, open_bar
from rxllm.requesting.model_function import ModelLike
from rxllm.runtime.flow import INTERRUPTED, Downstream, StepRequest
from rxllm.runtime.stage import Producer, Stage
from rxllm.runtime.stream import Stream
from rxllm.runtime.subscriber import forward
from rxllm.runtime.worker import Worker
from rxllm.sinks.result import result
from rxllm.sources.chat import chat, with_system
from rxllm.tools.output import OutputError, read_output

Prompts = Iterable[Input] | AsyncIterable[Input]
ProgressOption = bool | Callable[[Progress], object] | None


_REDRAW_SECONDS = 0.1


@dataclass(frozen=True)
class Job:
    """The checked arguments of `batch`."""

    model: ModelLike
    prompts: Prompts
    concurrency: int
    budget: Budget | None
    each_step: EachStep
    progress: ProgressOption
    options: ChatOptions


class BatchRun(Producer[BatchResults]):
    """Emits the results once, when every prompt has one or the batch has been stopped."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._ends: list[StepEnd] = []
        self._prompt_texts: list[str | None] = []
        self._outputs: list[Any] = []
        self._progress = Progress(total=len(job.prompts) if isinstance(job.prompts, Sized) else None)
        self._room = asyncio.Semaphore(job.concurrency)
        self._running: set[asyncio.Task[None]] = set()
        self._feeding: asyncio.Task[None] | None = None
        self._callback_error: Exception | None = None

    def start(self) -> None:
        self.flow = self.branch()  # so that the batch can stop its own requests, and nothing else
        super().start()

    def stopped(self) -> None:
        """Takes no more prompts. The requests that are running act on the stop by themselves."""
        if self._feeding:
            self._feeding.cancel()

    def on_completed(self) -> None:
        """Emits the results so far. A caller that stops waiting may call it while requests still run."""
        index = getattr(self._job.prompts, "index", None)  # a pandas Series has labels; a list has a method
        results = BatchResults(
            self._ends, self._prompt_texts, self._outputs, index if hasattr(index, "take") else None
        )
        if error := self._callback_error:
            vars(error)["partial"] = results
            error.add_note("The progress function raised this. The results so far are in `.partial`.")
            self.fail(error)
        self.emit(results)
        self.complete()

    async def produce(self) -> None:
        shown, self._began = self._job.progress, self.flow.clock()
        bar = None if shown is False or callable(shown) else await open_bar(self._progress, bool(shown))
        working = self.flow.spawn(self._work())
        try:
            while not working.done():
                # The bar is drawn on a timer, so it catches up even if no further result arrives.
                await asyncio.wait([working], timeout=_REDRAW_SECONDS if bar else None)
                if bar and not working.done():
                    bar.update(replace(self._progress, seconds=self._seconds()))
        finally:
            working.cancel()
            if bar:
                bar.close(replace(self._progress, seconds=self._seconds()))
        working.result()
        self.on_completed()

    def _seconds(self) -> float:
        return self.flow.clock() - self._began

    async def _work(self) -> None:
        feeding = self._feeding = self.flow.spawn(self._feed())
        try:
            await asyncio.wait([feeding])
            if self._running:
                await asyncio.wait(self._running)
        finally:
            for task in (feeding, *self._running):
                task.cancel()

    async def _feed(self) -> None:
        try:
            async with aclosing(_each(self._job.prompts)) as prompts:
                await self._room.acquire()
                while not self.flow.stop:
                    prompt = await anext(prompts)
                    task = self.flow.spawn(self._work_on(self._next_position(), prompt))
                    self._running.add(task)
                    task.add_done_callback(self._running.discard)
                    await asyncio.sleep(0)  # one start in each turn of the loop, however high the concurrency
                    await self._room.acquire()
        except StopAsyncIteration:
            pass
        except (Exception, asyncio.CancelledError) as error:
            if self.flow.stop or self.closed or (self._feeding and self._feeding.cancelling()):
                return
            # Raising would lose the answers that are paid for, so the error becomes one last result.
            self._record(self._next_position(), _unsent("The prompts could not be read any further", error))

    def _next_position(self) -> int:
        """Until its request ends, a prompt has a cancelled result, so that later ones keep their places."""
        self._prompt_texts.append(None)
        self._outputs.append(None)
        message = Message("assistant", status="cancelled", reason="cancelled")
        self._ends.append(StepEnd("cancelled", message, reason="cancelled"))
        return len(self._ends) - 1

    async def _work_on(self, position: int, prompt: Input) -> None:
        options = self._job.options
        try:
            messages = with_system(prompt, options.get("system"))
            asked = (message.text for message in reversed(messages.messages) if message.role == "user")
            self._prompt_texts[position] = next(asked, None)
            end = await self._answer(messages)
            end, self._outputs[position] = _checked(end, options.get("output"))
        except Exception as error:
            end = _unsent(f"Prompt {position} could not be run", error)
        self._record(position, end)
        self._room.release()

    async def _answer(self, messages: Transcript) -> StepEnd:
        job = self._job
        events = chat(job.model, messages, **job.options)
        raised: list[ErrorInfo] = []
        if job.each_step:
            request = messages, job.options
            events = Stream(partial(_AfterEachStep, request, raised.append), events.pipe(*job.each_step))
        if job.budget:
            events = events.pipe(charged_to(job.budget))
        ends: list[StepEnd] = []
        costed = events.pipe(accumulate_cost(job.budget.rates if job.budget else None), result())
        await forward(self, costed, ends.append, Downstream(meters=self.flow.downstream.meters))
        return as_failed(ends[0], raised[0]) if raised else ends[0]

    def _record(self, position: int, end: StepEnd) -> None:
        self._ends[position] = end
        self._progress = self._progress.after(end, self._seconds())
        if callable(report := self._job.progress) and not self._callback_error:
            try:
                report(self._progress)
            except Exception as error:
                self._callback_error = error
                self.flow.request_stop(INTERRUPTED)


class _AfterEachStep(Stage[Event, Event]):
    """Tells the operators of `each_step` what is asked, so that a fallback is sent the same prompt.

    If one of them raises, the step is ended here, so that its text and its cost are kept.
    """

    def __init__(self, request: StepRequest, on_raise: Callable[[ErrorInfo], None]) -> None:
        self._request, self._on_raise = request, on_raise

    def start(self) -> None:
        self._tracker = StepTracker(self.emit)
        self.on_next = self._tracker.feed  # type: ignore[method-assign]
        self.connect(self.branch(self.flow.downstream._replace(step_request=self._request)))

    def on_completed(self) -> None:
        self.guarded(self._tracker.flush)
        self.complete()

    def on_error(self, error: Exception) -> None:
        if not (self._tracker.in_step or self._tracker.outcome):
            return self.fail(error)
        failure = _failure("An operator in each_step raised", error)
        self._on_raise(failure)
        self.guarded(lambda: self._tracker.finish(error=failure))
        self.on_completed()


async def _each(prompts: Prompts) -> AsyncGenerator[Input, None]:
    if isinstance(prompts, list | tuple):
        for prompt in prompts:
            yield prompt
    elif isinstance(prompts, AsyncIterable):
        source = aiter(prompts)
        try:
            async for prompt in source:
                yield prompt
        finally:
            if isinstance(source, AsyncGenerator):
                await source.aclose()
    else:  # it may block, as on a file or a query, so a thread reads it
        worker = Worker("rxllm-prompts")
        try:
            numbered = await worker.call(lambda: enumerate(prompts))
            while taken := await worker.call(lambda: next(numbered, None)):
                yield taken[1]
        finally:
            worker.wake()  # ends the thread, without waiting for it


def _checked(end: StepEnd, output: Any) -> tuple[StepEnd, Any]:
    """The result and its parsed output. An answer that does not fit fails, and keeps its text and cost."""
    if output is None or end.status != "completed" or end.message.tool_calls:
        return end, None
    try:
        return end, read_output(end.message, output)
    except OutputError as misfit:
        return as_failed(end, ErrorInfo("invalid-response", misfit.args[0])), None


def _failure(what: str, cause: BaseException) -> ErrorInfo:
    return ErrorInfo("invalid-request", f"{what}: {type(cause).__name__}: {cause}")


def _unsent(what: str, cause: BaseException) -> StepEnd:
    return StepEnd("failed", Message("assistant", status="failed"), error=_failure(what, cause), sent=False)
