"""The life of each call of one step: checked, approved, given its turn, run, and answered.

Every way out gives the call a result. A call is started once, from `start`, and nowhere else.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from msgspec.structs import replace

from rxllm.operators.tool_running.invoke import invoke, is_async, maybe_await
from rxllm.parsing.machine import ignore
from rxllm.protocol.errors import MisuseError, unknown_name
from rxllm.protocol.events import Event, ToolProgress, ToolStart
from rxllm.protocol.limits import check_seconds
from rxllm.protocol.parts import ToolCall, ToolResult, ToolSpec
from rxllm.runtime.flow import Flow
from rxllm.runtime.loops import resolve
from rxllm.runtime.promise import Promise
from rxllm.runtime.worker import Worker
from rxllm.tools.repeats import RepeatDetector
from rxllm.tools.results import Answer, Decision, Deny, Rewrite, failure, result_of
from rxllm.tools.tool import Tool
from rxllm.tools.validation import InvalidValueError

NOT_STARTED = "The call was cancelled before it started, and did nothing."


class ToolRun:
    """One call, from the moment that the model begins to write it. Await it for its `ToolResult`."""

    def __init__(self, call_id: str, name: str) -> None:
        self.call_id, self.name = call_id, name
        self.state: Literal["pending", "running", "done"] = "pending"
        self.done: Promise[ToolResult] = Promise()

    def __await__(self) -> Generator[Any, None, ToolResult]:
        return self.done.__await__()

    def __repr__(self) -> str:
        return f"ToolRun({self.name}, {self.call_id}, {self.state})"

    def finish(self, result: ToolResult) -> None:
        self.state = "done"
        self.done.settle(result)


@dataclass(frozen=True, kw_only=True)
class ToolSettings:
    max_concurrency: int = 8
    tool_timeout: float | None = None
    grace: float = 1
    before_tool: Callable[[ToolCall], Decision | Awaitable[Decision]] | None = None
    after_tool: Callable[[ToolCall, ToolResult], object] | None = None
    allow_repeat: Callable[[ToolCall], bool | Awaitable[bool]] | None = None
    on_call: Callable[[ToolRun], object] | None = None

    def __post_init__(self) -> None:
        check_seconds(tool_timeout=self.tool_timeout)
        check_seconds(grace=self.grace, may_be_zero=True)
        if self.max_concurrency < 1:
            raise MisuseError(f"max_concurrency cannot be {self.max_concurrency}.")


@dataclass
class ToolMemory:
    """What outlasts a step."""

    ids: set[str] = field(default_factory=set)
    repeats: RepeatDetector = field(default_factory=RepeatDetector)
    sequential_threads: deque[Worker] = field(default_factory=lambda: deque(maxlen=1))  # the latest
    repeat_error: str | None = None  # why a call was refused as a repeat
    stream: object = None  # stands for a `run_tools` that is used without a loop
    has_run: bool = False

    def note_if_ran(self, flow: Flow, stream: object) -> None:
        if self.has_run:
            flow.subscription.ran_tools.add(stream)


class Runner:
    def __init__(
        self,
        tools: Mapping[str, Tool | ToolSpec],
        settings: ToolSettings,
        memory: ToolMemory,
        flow: Flow,
        emit: Callable[[Event], None],
    ) -> None:
        self._tools, self._settings, self._memory, self._flow, self._emit = (
            tools,
            settings,
            memory,
            flow,
            emit,
        )
        self._asking = asyncio.Lock()
        self._slots = asyncio.Semaphore(settings.max_concurrency)
        self.tasks: dict[ToolRun, asyncio.Task[None]] = {}
        self._barrier: list[asyncio.Task[None]] = []  # the latest call that must run alone, if any
        self._beside: list[asyncio.Task[None]] = []  # the calls since that one
        self._grace_over: asyncio.Future[None] = flow.loop.create_future()
        self._timer: asyncio.TimerHandle | None = None
        self._clean_up_seconds = max(settings.grace, 0.1)
        self.hook_error: Exception | None = None

    def start(self, run: ToolRun, call: ToolCall) -> asyncio.Task[None]:
        tool = self._tools.get(call.name)
        alone = isinstance(tool, Tool) and tool.sequential
        earlier = [*self._barrier, *self._beside] if alone else self._barrier
        repeat = self._memory.repeats.check(call)
        task = self.tasks[run] = self._flow.spawn(self._answer(run, call, repeat, earlier))
        task.add_done_callback(partial(self._ended, run, call))
        if alone:
            self._barrier, self._beside = [task], []
        else:
            self._beside.append(task)
        return task

    def interrupt(self, grace: float) -> None:
        """Calls that have not started never will. Those that run get `grace` seconds."""
        for run, task in self.tasks.items():
            if run.state == "pending":
                task.cancel()
        if self.tasks:
            if self._timer:
                self._timer.cancel()
            self._timer = self._flow.loop.call_later(grace, self._end_grace)

    def _end_grace(self) -> None:
        resolve(self._grace_over)
        self._timer = self._flow.loop.call_later(2 * self._clean_up_seconds, self._give_up)

    def _give_up(self) -> None:
        """Only an `after_tool` hook can still be running."""
        for task in self.tasks.values():
            task.cancel()

    def _ended(self, run: ToolRun, call: ToolCall, task: asyncio.Task[None]) -> None:
        del self.tasks[run]
        if not self.tasks and self._timer:
            self._timer.cancel()
        outcome = NOT_STARTED if run.state == "pending" else "The tool ran, but its result was withheld."
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self.hook_error = self.hook_error or error
            self.interrupt(self._settings.grace)
        run.finish(failure(call, outcome))  # stands only if the call has no result yet

    async def _answer(
        self, run: ToolRun, call: ToolCall, repeat: str | None, earlier: list[asyncio.Task[None]]
    ) -> None:
        try:
            result = await self._refusal(call, repeat) or await self._approve_and_run(run, call, earlier)
        except InvalidValueError as error:
            result = failure(call, f"The arguments do not fit the schema of {call.name}:\n{error}")
        if self._settings.after_tool:
            changed = await maybe_await(self._settings.after_tool(call, result))
            result = result if changed is None else result_of(call, changed)
        run.finish(result)
        if earlier:  # whoever waits for this call also waits for those that it stood behind
            await asyncio.wait(earlier)

    async def _refusal(self, call: ToolCall, repeat: str | None) -> ToolResult | None:
        allow = self._settings.allow_repeat
        if repeat and not (allow and await maybe_await(allow(call))):
            self._memory.repeat_error = repeat
            return failure(call, f"{repeat} This call was not run.")
        if call.arguments is None:
            return failure(call, f"{call.error} The call was not run.")
        if call.name not in self._tools:
            return failure(call, str(unknown_name("tool", call.name, self._tools)))
        return None

    async def _approve_and_run(
        self, run: ToolRun, call: ToolCall, earlier: list[asyncio.Task[None]]
    ) -> ToolResult:
        tool, arguments = self._tools[call.name], dict(call.arguments or {})
        if isinstance(tool, Tool):
            arguments = tool.validator.checked(arguments)
        # The hook sees what would really run, in a copy, so that the message stays as the model wrote it.
        match await self._decision(replace(call, arguments=arguments)):
            case None | True:
                pass
            case False:
                return failure(call, "The call was denied.")
            case Deny(reason):
                return failure(call, f"The call was denied. {reason}".strip())
            case Answer(value):
                return result_of(call, value)
            case Rewrite(rewritten):
                arguments = dict(rewritten)
            case other:
                raise MisuseError(
                    f"before_tool returns None, a bool, Deny, Rewrite or Answer, not {other!r}."
                )
        if not isinstance(tool, Tool):
            return failure(call, f"The tool {call.name} has no function to run.")
        keywords = tool.keywords(arguments)
        if earlier:
            await asyncio.wait(earlier)
        async with self._slots:
            if self._flow.interrupt:
                return failure(call, NOT_STARTED)
            if tool.sequential and any(thread.busy for thread in self._memory.sequential_threads):
                return failure(
                    call, "The call was not run, because an earlier one that timed out is still running."
                )
            run.state, self._memory.has_run = "running", True
            self._emit(ToolStart(call.id))
            return await self._supervise(run, call, tool, keywords)

    async def _decision(self, call: ToolCall) -> object:
        hook = self._settings.before_tool
        if hook is None or is_async(hook):
            return hook and await maybe_await(hook(call))
        caller = self._flow.subscription.caller
        async with self._asking:  # it may be waiting for a person, so off the loop and one at a time
            if caller and caller.gets_ctrl_c:
                decision = await caller.prompt(partial(hook, call))
            else:
                with closing(Worker("rxllm-hook")) as worker:
                    decision = await worker.call(partial(hook, call))
        return await maybe_await(decision)

    async def _supervise(
        self, run: ToolRun, call: ToolCall, tool: Tool, keywords: dict[str, Any]
    ) -> ToolResult:
        limit = self._settings.tool_timeout if tool.timeout is None else tool.timeout
        work = asyncio.create_task(self._outcome(run, call, tool, keywords))
        try:
            either: list[asyncio.Future[Any]] = [work, self._grace_over]
            await asyncio.wait(either, timeout=limit, return_when=asyncio.FIRST_COMPLETED)
        finally:
            cut_off = work.cancel()
        if cut_off:  # time to clean up, but a tool that ignores cancellation does not hold the stream
            await asyncio.wait([work], timeout=self._clean_up_seconds)
        if work.done() and not work.cancelled():
            return work.result()
        what = f"timed out after {limit:g} s" if cut_off and not self._grace_over.done() else "was cancelled"
        stopped = work.done() and is_async(tool.function)
        effect = (
            "It may have done part of its work."
            if stopped
            else "It could not be stopped, and may still finish."
        )
        return failure(call, f"The tool {what} while running. {effect}")

    async def _outcome(
        self, run: ToolRun, call: ToolCall, tool: Tool, keywords: dict[str, Any]
    ) -> ToolResult:
        async def progress(value: Any) -> None:
            if run.state == "running":
                self._emit(ToolProgress(call.id, value))
            await self._flow.ready()
            await asyncio.sleep(0)  # a generator that never awaits could not be cancelled

        note_thread = self._memory.sequential_threads.append if tool.sequential else ignore
        try:
            return result_of(call, await invoke(tool.function, keywords, progress, note_thread))
        except (Exception, SystemExit) as error:
            return failure(call, f"{type(error).__name__}: {error}")
