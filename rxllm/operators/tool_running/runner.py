"""The life of each call of one step: checked, approved, given its turn, run, and answered.

Every way out gives the call an outcome. A call is started once, from `start`, and nowhere else. In a session,
that it starts and how it ended are both saved before anybody is downstream.
"""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from contextvars import copy_context
from functools import partial
from typing import Any

from msgspec.structs import replace
from reactivex import Observable

from rxllm.operators.tool_running.approval import Approver
from rxllm.operators.tool_running.billing import Bills, note_bills
from rxllm.operators.tool_running.invoke import invoke, is_async, maybe_await
from rxllm.operators.tool_running.state import Outcome, ToolMemory, ToolRun, ToolSettings
from rxllm.operators.tool_running.sub_agent import SubAgent, result_of_value
from rxllm.parsing.machine import ignore
from rxllm.protocol.errors import StreamError, unknown_name
from rxllm.protocol.events import Event, ToolEnd, ToolProgress, ToolStart, ToolWaiting
from rxllm.protocol.parts import ToolCall, ToolResult, ToolSpec
from rxllm.runtime.flow import Downstream, inheriting
from rxllm.runtime.log import log_handled
from rxllm.runtime.loops import resolve
from rxllm.runtime.stage import Stage
from rxllm.tools.context import ToolContext
from rxllm.tools.results import Defer, failure, result_of
from rxllm.tools.tool import Tool
from rxllm.tools.validation import InvalidValueError


class Runner:
    """Runs the calls of one step, each in a task of its own."""

    def __init__(
        self,
        stage: Stage[Any, Event],
        tools: Mapping[str, Tool | ToolSpec],
        settings: ToolSettings,
        memory: ToolMemory,
        model: str | None,
    ) -> None:
        self._stage, self._flow = stage, stage.flow
        self._tools, self._settings, self._memory, self._model = tools, settings, memory, model
        self._approver = Approver(settings, stage.flow)
        self._slots = asyncio.Semaphore(settings.max_concurrency)
        self.tasks: dict[ToolRun, asyncio.Task[None]] = {}
        self._began: dict[ToolRun, float] = {}  # the tools that have yet to get their tool.end
        self._durations: dict[ToolRun, float] = {}
        self._barrier: list[asyncio.Task[None]] = []  # the latest call that must run alone, if any
        self._since_barrier: list[asyncio.Task[None]] = []  # the calls since that one
        self._grace_over: asyncio.Future[None] = stage.flow.loop.create_future()
        self._timer: asyncio.TimerHandle | None = None
        self._clean_up_seconds = max(settings.grace, 0.1)
        self.hook_error: Exception | None = None

    def start(self, run: ToolRun, call: ToolCall) -> asyncio.Task[None]:
        tool = self._tools.get(call.name)
        alone = isinstance(tool, Tool) and tool.sequential
        earlier = [*self._barrier, *self._since_barrier] if alone else self._barrier
        repeat = None if call.id in self._memory.resumed else self._memory.repeats.check(call)
        task = self.tasks[run] = self._flow.spawn(self._answer(run, call, repeat, earlier))
        task.add_done_callback(partial(self._ended, run, call))
        if alone:
            self._barrier, self._since_barrier = [task], []
        else:
            self._since_barrier.append(task)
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
        """Only an `after_tool` hook, or a write to the session, can still be running."""
        for task in self.tasks.values():
            task.cancel()

    def _emit(self, event: Event) -> None:
        self._stage.guarded(lambda: self._stage.emit(event))

    def _ended(self, run: ToolRun, call: ToolCall, task: asyncio.Task[None]) -> None:
        del self.tasks[run]
        if not self.tasks and self._timer:
            self._timer.cancel()
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self.hook_error = self.hook_error or error
            self.interrupt(self._settings.grace)
        if run._outcome is None:
            withheld = failure(call, "The tool ran, but its result was withheld.")
            outcome = self._memory.not_started(call) if run.state == "pending" else withheld
            self._memory.note(outcome)
            self._finish(run, outcome)

    def _finish(self, run: ToolRun, outcome: Outcome) -> None:
        if run in self._began:
            error = outcome.content if isinstance(outcome, ToolResult) and outcome.is_error else None
            duration = self._durations.pop(run, self._flow.clock() - self._began.pop(run))
            self._emit(ToolEnd(run.call_id, run.name, duration, error, run._bills))
        run._finish(outcome)

    async def _answer(
        self, run: ToolRun, call: ToolCall, repeat: str | None, earlier: list[asyncio.Task[None]]
    ) -> None:
        try:
            outcome = await self._refusal(call, repeat) or await self._approve_and_run(run, call, earlier)
        except InvalidValueError as error:
            outcome = failure(call, f"The arguments do not fit the schema of {call.name}:\n{error}")
        if self._settings.after_tool and isinstance(outcome, ToolResult):
            changed = await maybe_await(self._settings.after_tool(call, outcome))
            if changed is not None:  # the hook may reword a denial, but the call stays denied
                changed = result_of(call, changed)
                outcome = replace(changed, denied=changed.denied or outcome.denied)
        self._memory.note(outcome)
        try:
            await self._commit()
        finally:
            self._finish(run, outcome)
        if earlier:  # later calls wait only for this task, so it must outlast the calls before it
            await asyncio.wait(earlier)

    async def _commit(self) -> bool:
        """False if the session cannot be written. The loop reports that, once the step has ended."""
        with suppress(StreamError):
            if self._memory.journal:
                await self._memory.journal.commit()
            return True
        return False

    async def _refusal(self, call: ToolCall, repeat: str | None) -> Outcome | None:
        """The outcome of a call that must not run, or else `None`. `repeat` says why it is a repeat."""
        allow, resumed = self._settings.allow_repeat, self._memory.resumed.get(call.id)
        if resumed and resumed.decision is not None:
            return self._memory.not_started(call) if isinstance(resumed.decision, Defer) else None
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
    ) -> Outcome:
        memory, tool = self._memory, self._tools.get(call.name) or ToolSpec(call.name, "", {})
        for wait in self._flow.downstream.before_tools:
            await wait()
        approved = await self._approver.judge(call, tool, memory.resumed.get(call.id))
        if not isinstance(approved, ToolCall):
            return approved
        assert isinstance(tool, Tool)
        keywords = tool.keywords(approved.arguments or {})
        if tool.context_parameter:
            keywords[tool.context_parameter] = ToolContext(self._settings.context, call.id)
        if earlier:
            await asyncio.wait(earlier)
        async with self._slots:
            if tool.sequential and any(thread.busy for thread in memory.sequential_threads):
                return failure(
                    call, "The call was not run, because an earlier one that timed out is still running."
                )
            if memory.journal and not self._flow.interrupt:
                if approved.arguments != call.arguments:  # after a crash, it may be run again with these
                    memory.journal.note(ToolWaiting(approved, "start"))
                memory.journal.note(ToolStart(call.id))
            if not await self._commit() or self._flow.interrupt:
                return memory.not_started(call)
            run.state, memory.has_run = "running", True
            self._began[run] = began = self._flow.clock()
            self._emit(ToolStart(call.id))
            outcome = await self._supervise(run, approved, tool, keywords)
            self._durations[run] = self._flow.clock() - began
            return outcome

    async def _supervise(self, run: ToolRun, call: ToolCall, tool: Tool, keywords: dict[str, Any]) -> Outcome:
        """Runs the tool until it returns, times out, or outlasts the grace after a stop."""
        limit = self._settings.tool_timeout if tool.timeout is None else tool.timeout
        sub_agents: list[SubAgent] = []
        bills = Bills()
        work = asyncio.create_task(self._outcome(run, call, tool, keywords, sub_agents, bills))
        try:
            try:
                either: list[asyncio.Future[Any]] = [work, self._grace_over]
                await asyncio.wait(either, timeout=limit, return_when=asyncio.FIRST_COMPLETED)
            finally:
                cut_off = work.cancel()
            if cut_off:  # time to clean up, but a tool that ignores cancellation does not hold the stream
                await asyncio.wait([work], timeout=self._clean_up_seconds)
        finally:
            run._bills = bills.close()
            note_bills(self._memory.journal, call, run._bills)
            for sub_agent in sub_agents:
                run._bills += sub_agent.close()
        if work.done() and not work.cancelled():
            return work.result()
        what = f"timed out after {limit:g} s" if cut_off and not self._grace_over.done() else "was cancelled"
        if work.done() and (sub_agents or is_async(tool.function)):
            return failure(call, f"The tool {what} while running. It may have done part of its work.")
        return failure(call, f"The tool {what} while running. It could not be stopped, and may still finish.")

    async def _outcome(
        self,
        run: ToolRun,
        call: ToolCall,
        tool: Tool,
        keywords: dict[str, Any],
        sub_agents: list[SubAgent],
        bills: Bills,
    ) -> Outcome:
        async def progress(value: Any) -> None:
            if run.state == "running":
                outside_tool.run(self._emit, ToolProgress(call.id, value))
            await self._flow.ready()
            await asyncio.sleep(0)  # a generator that never awaits could not be cancelled

        note_thread = self._memory.sequential_threads.append if tool.sequential else ignore
        downstream = self._flow.downstream
        try:
            with ExitStack() as surroundings:
                for around in downstream.around_tool:
                    surroundings.enter_context(around(downstream.lanes, call))
                outside_tool = copy_context()  # for listeners, whose requests are not the tool's
                with inheriting(Downstream(meters=(*downstream.meters, bills.meter))):
                    value = await invoke(tool.function, keywords, progress, note_thread)
                if isinstance(value, Observable):
                    sub_agents.append(SubAgent(call, self._memory, self._emit))
                    return await sub_agents[0].run(value, self._stage)
            return result_of_value(call, value)
        except (Exception, SystemExit) as error:
            log_handled(
                logging.WARNING, "A tool raised", error, tool=call.name, model=self._model, call_id=call.id
            )
            return failure(call, f"{type(error).__name__}: {error}")
