"""One subscription to a loop: it opens the session, resumes what waits, and takes steps until it must end."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import Any, get_args

from reactivex import Observable

from rxllm.catalog import prices
from rxllm.catalog.pricing import price_bill
from rxllm.operators.misuse import refuse_repetition
from rxllm.operators.tool_running.durable import saving_steps
from rxllm.operators.tool_running.invoke import maybe_await
from rxllm.operators.tool_running.operator import running_tools
from rxllm.operators.tool_running.state import ToolMemory
from rxllm.parsing.machine import ignore
from rxllm.pipelines.agent.compactor import Compactor, Marking
from rxllm.pipelines.agent.conditions import LoopState
from rxllm.pipelines.agent.inbox import Inbox
from rxllm.pipelines.agent.opening import open_conversation
from rxllm.pipelines.agent.recipe import PrepareStep, Recipe
from rxllm.pipelines.agent.resuming import Decisions, ResumeStep, resumed_calls
from rxllm.protocol.errors import MisuseError, StreamError
from rxllm.protocol.events import Delta, Event, LoopEnd, StepEnd, StepStart, UserInput
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import ToolSpec
from rxllm.protocol.run_state import RunState, awaiting_decision, unanswered
from rxllm.protocol.transcript import Transcript
from rxllm.requesting.model_function import ModelLike
from rxllm.runtime.flow import Flow, RequestOptions, StepRequest, Stop
from rxllm.runtime.journal import Journal
from rxllm.runtime.loops import call_on
from rxllm.runtime.prices import load_prices
from rxllm.runtime.stage import Producer
from rxllm.runtime.stream import Stream
from rxllm.runtime.subscriber import forward
from rxllm.sources.chat import chat, with_system
from rxllm.tools.tool import Tool, as_tools, spec_of
from rxllm.wires.memo import HistoryMemo

Ending = tuple[str, str | None]  # the reason and the detail of `loop.end`

_DELTAS = frozenset(get_args(Delta))


class LoopRun(Producer[Event]):
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._state, self._memo = RunState([]), HistoryMemo()
        self._memory = ToolMemory(
            sub_agent_gates=(self._within_cost_limit,) if recipe.stop_when.needs_prices else ()
        )
        self._preparing: asyncio.Task[object] | None = None
        self._loading_prices = False
        self._compactor = (
            None
            if recipe.compaction is None
            else Compactor(recipe.compaction, recipe, self._state, self._summarise)
        )

    def start(self) -> None:
        refuse_repetition(self.flow, "a loop", self._recipe)
        self.on_close(partial(self._memory.note_if_ran, self.flow, self._recipe))
        self._inbox = Inbox(self._recipe.inbox, self.flow)
        self.on_close(self._inbox.close)
        self._emit_delta = self._shortcut_downstream()
        self.flow.downstream.notify(
            RequestOptions(self._recipe.options["tools"], self._recipe.options.get("output"))
        )
        super().start()

    def stopped(self) -> None:
        """A running step acts on the stop by itself."""
        if self._preparing:
            self._preparing.cancel()

    async def produce(self) -> None:
        try:
            # The session is given up before loop.end, so that whoever sees that event can resume at once.
            async with AsyncExitStack() as held:
                ending = await self._take_steps(await self._open(held))
                await self._save()
            if any(not bill.start.rates for bill in self._state.unpriced):
                await load_prices()
        except asyncio.CancelledError:  # if it is the event loop that shuts down, listeners still get an end
            self._end_early("cancelled", None)
            raise
        except StreamError as error:  # the session cannot be written
            self._end_early("failed", error.error.message)
            raise StreamError(error.error, self._state.end.message if self._state.end else None) from error
        except Exception as error:
            if self._inbox.messages:  # only loop.end can hand them back
                self._end_early("failed", type(error).__name__)
            raise
        self._end(*ending)
        if self._inbox.error:
            raise self._inbox.error

    # Beginning

    async def _open(self, held: AsyncExitStack) -> bool:
        """Gives whether the run begins with a resume step, in place of a request."""
        recipe, state, memory, parent = self._recipe, self._state, self._memory, self.flow.downstream.parent
        opening = await open_conversation(recipe, parent, state, held)
        memory.journal, messages = opening.journal, state.earlier or []
        if state.shortened:  # the model no longer sees these ids, but an old decision could still name one
            memory.ids.update(call.id for message in messages for call in message.tool_calls)
        await self._find_resumed(messages, opening.decisions)
        await self._save(*opening.new_messages)
        if recipe.session and parent and parent.journal:
            # After a crash, this tells the parent that the sub-agent's own session has the input already.
            await _save_inputs(parent.journal, opening.new_messages)
        return bool(memory.resumed) or opening.is_answered

    async def _find_resumed(self, messages: list[Message], decisions: Decisions) -> None:
        self._tools = _by_name(self._recipe.options["tools"])
        has_open_calls = decisions or any(unanswered(messages).values())
        if has_open_calls and self._recipe.prepare_step:  # it may be what provides their tools
            _, _, options = await self._prepared()
            self._tools |= _by_name(as_tools(options.get("tools") or ()))
        self._memory.resumed = resumed_calls(messages, decisions, self._tools)

    # Steps

    async def _take_steps(self, resumes: bool) -> Ending:
        end = await (self._resume() if resumes else self._answer())
        while True:
            await self._save()
            await self.flow.ready()  # a consumer that is behind may yet ask to stop
            if ending := await self._reason_to_end(end):
                return ending
            if not end.retrying and not self.flow.stop:
                await self._deliver_inbox()
            end = await self._answer()

    async def _resume(self) -> StepEnd:
        step = Stream(partial(ResumeStep, self._state.compacted, self._memory.resumed))
        end = await self._run_step(
            running_tools(step, self._tools.values(), self._recipe.settings, self._memory)
        )
        self._memory.resumed = {}
        return end

    async def _answer(self) -> StepEnd:
        if self._compactor and (failed := await self._compactor.before_answer(bool(self.flow.stop))):
            return failed
        model, messages, options = await self._prepared()
        stop, last = self.flow.stop, self._state.end
        # After a stop, no step begins unless consumers expect one: after a retry or a compaction, or to
        # carry the stop's error. That step sends nothing, and ends at once.
        if stop and last and not (last.retrying or last.purpose == "compaction" or stop.error):
            return last
        tools = as_tools(options.get("tools") or ())
        on_offer = {spec.name for spec in messages.tools(map(spec_of, tools))}
        request = self._marking(self._recipe.with_operators(chat(model, messages, **options)))
        offered = [tool for tool in tools if tool.name in on_offer]
        step = running_tools(request, offered, self._recipe.settings, self._memory)
        return await self._run_step(step, (messages, options))

    async def _summarise(self, step: Observable[Event], request: StepRequest | None) -> StepEnd:
        return await self._run_step(saving_steps(self._marking(step), self._memory.journal), request)

    def _marking(self, step: Observable[Event]) -> Stream[Event]:
        return Stream(partial(Marking, self._compactor), step)

    async def _run_step(self, step: Observable[Event], request: StepRequest | None = None) -> StepEnd:
        before, outer = self._state.end, self.flow.downstream
        await forward(
            self,
            step,
            self._on_event,
            outer.for_all_requests()._replace(step_request=request, notify=outer.notify, memo=self._memo),
        )
        if self._state.end is None or self._state.end is before:
            raise MisuseError("An operator in each_step ended a step without its step.end.")
        return self._state.end

    def _on_event(self, event: Event) -> None:
        if type(event) in _DELTAS and not self.closed:
            return self._emit_delta(event)
        self._state.feed(event)
        self.emit(event)
        if type(event) is StepStart and not (event.rates or self._loading_prices or prices.loaded()):
            self._loading_prices = True  # beside the request, so that the total does not hold up loop.end
            call_on(self.flow.loop, lambda: self.flow.spawn(load_prices()))

    async def _prepared(self) -> tuple[ModelLike, Transcript, dict[str, Any]]:
        """The model, messages and options of the next request, after `prepare_step`."""
        recipe = self._recipe
        changes = None
        if recipe.prepare_step and not self.flow.stop:
            changes = await self._changes(recipe.prepare_step)
        if not isinstance(changes, Mapping | None):
            raise MisuseError(f"prepare_step returns None or a dict of changes, not {changes!r}.")
        options = {**recipe.options, **(changes or {})}
        messages = options.pop("messages") if "messages" in options else self._state.compacted
        return options.pop("model", recipe.model), with_system(messages, options.pop("system", None)), options

    async def _changes(self, prepare_step: PrepareStep) -> object:
        preparing = self._preparing = self.flow.spawn(maybe_await(prepare_step(self._loop_state())))
        try:
            await asyncio.wait([preparing])
        finally:
            preparing.cancel()
        return None if preparing.cancelled() else preparing.result()

    async def _deliver_inbox(self) -> None:
        while messages := self._inbox.to_deliver():
            await self._save(*messages)  # if this fails, they are still in the inbox, and are handed back
            for _ in messages:
                self._on_event(UserInput(self._inbox.messages.popleft()))

    async def _save(self, *inputs: Message) -> None:
        if self._memory.journal:
            await _save_inputs(self._memory.journal, inputs)

    # Ending

    async def _reason_to_end(self, end: StepEnd) -> Ending | None:
        """Why the loop ends after this step, or `None` to take another."""
        state, stop = self._state, self.flow.stop
        if end.retrying:
            return None
        if end.error:
            return "failed", end.error.message
        if self._memory.repeat_error:
            return "doom-loop", self._memory.repeat_error
        if end.status == "cancelled":
            return end.reason or end.status, None
        if state.waiting:
            return stop.reason if stop and not stop.gentle else "waiting", None
        natural_end: Ending = end.reason or end.status, None
        model_goes_on = _model_goes_on(end, has_results=bool(state.results))
        needs_answer = model_goes_on or bool(state.inputs)
        if not (needs_answer or self._inbox.has_messages):
            return natural_end
        if model_goes_on and stop and stop.error:
            return None  # only a step can report the error, so one more begins, and fails at once
        reason = stop.reason if stop else await self._limit_reached(end)
        if not reason:
            return None
        # If only the inbox wanted another step, the answer that was given stands.
        return (reason, None) if needs_answer else natural_end

    async def _limit_reached(self, end: StepEnd) -> str | None:
        if end.needs_compaction and not self._compactor:
            return "compaction"
        if self._recipe.stop_when.needs_prices:
            await load_prices()
        return self._recipe.stop_when.check(self._loop_state())

    async def _within_cost_limit(self, _: StepStart, flow: Flow) -> Callable[[StepEnd | None], None]:
        """A gate for sub-agents, which could otherwise spend without end inside one of our steps."""
        await load_prices()
        reason = self._recipe.stop_when.check(replace(self._loop_state(), steps=0, results=()))
        if reason in ("cost-limit", "unknown-cost"):
            flow.request_stop(Stop(reason))
        return ignore

    def _loop_state(self) -> LoopState:
        state = self._state
        total_cost = partial(state.total_cost, price_bill)
        return LoopState(
            steps=state.steps,
            messages=state.compacted,
            last=state.end,
            results=tuple(state.results),
            total_cost=total_cost,
        )

    def _end_early(self, reason: str, detail: str | None) -> None:
        if self._state.end and not self._state.end.retrying:
            self._end(reason, detail)

    def _end(self, reason: str, detail: str | None) -> None:
        state = self._state
        self._inbox.close()
        transcript = state.transcript
        compacted = state.compacted if state.shortened else transcript
        pending = tuple(each.call for each in awaiting_decision(transcript.messages))
        self.emit(
            LoopEnd(
                reason,
                detail,
                transcript,
                compacted,
                pending,
                self._inbox.take(),
                state.total_cost(price_bill),
                state.usage,
            )
        )


def _model_goes_on(end: StepEnd, has_results: bool) -> bool:
    """Whether the model has more to do after this step, even with no new input."""
    if end.reason == "pause_turn" or end.purpose == "compaction":
        return True
    return has_results and end.reason not in ("content-filter", "refusal")


def _by_name(tools: tuple[Tool | ToolSpec, ...]) -> dict[str, Tool | ToolSpec]:
    return {tool.name: tool for tool in tools}


async def _save_inputs(journal: Journal, inputs: tuple[Message, ...]) -> None:
    for message in inputs:
        journal.note(UserInput(message))
    await journal.commit()
