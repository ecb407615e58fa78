import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

from msgspec.structs import replace
from reactivex import Observable

from rxllm.catalog.model import Model
from rxllm.catalog.models import default_models
from rxllm.catalog.options import ChatOptions, unknown_option
from rxllm.catalog.pricing import context_window_of, cost_of
from rxllm.operators.misuse import refuse_repetition
from rxllm.operators.stopping import Stopping
from rxllm.operators.tool_running.invoke import maybe_await
from rxllm.operators.tool_running.operator import TOOL_SPEC_OPTIONS, ToolOptions, running_tools
from rxllm.operators.tool_running.runner import ToolMemory, ToolSettings
from rxllm.pipelines.agent.compaction import Compaction, as_compaction, cleared_step, summary_in
from rxllm.pipelines.agent.conditions import Condition, LoopState, StopCondition, any_of
from rxllm.pipelines.agent.shrinking import Plan, passages
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import Event, LoopEnd, StepEnd
from rxllm.protocol.run_state import Bill, RunState
from rxllm.protocol.tokens import estimate_tokens
from rxllm.protocol.transcript import Input, Transcript
from rxllm.protocol.usage import Cost
from rxllm.runtime.flow import Downstream
from rxllm.runtime.naming import in_specs
from rxllm.runtime.prices import load_prices
from rxllm.runtime.stage import Producer
from rxllm.runtime.stream import Stream
from rxllm.runtime.subscriber import forward
from rxllm.sources.chat import CHAT_SPEC_OPTIONS, chat, with_system
from rxllm.tools.tool import as_tools, spec_of

EachStep = Sequence[Callable[[Observable[Event]], Observable[Event]]]
Changes = Mapping[str, Any] | None
PrepareStep = Callable[[LoopState], Changes | Awaitable[Changes]]

# The options that say how to reach a model, which a request for a summary shares with the loop's own.
_CONNECTION = ("models", "client", "max_retries", "timeouts", "limits", "record", "cache")


class LoopOptions(ChatOptions, ToolOptions, total=False):
    pass


@in_specs(
    "source", "model", "input", "stop_when", "each_step", "compact", *CHAT_SPEC_OPTIONS, *TOOL_SPEC_OPTIONS
)
def loop(
    model: str | Model,
    input: Input,
    *,
    stop_when: Condition | Iterable[Condition] = (),
    each_step: EachStep = (),
    prepare_step: PrepareStep | None = None,
    compact: bool | Compaction = False,
    **options: Unpack[LoopOptions],
) -> Stream[Event]:
    """Asks the model, runs its tools, and asks again, as one stream that ends with `loop.end`.

    It takes the options of `sources.chat` and of `ops.run_tools`. `each_step` holds operators for each
    request, before tools and history see it. `prepare_step` may return changes for one step: `model`,
    `messages`, or any option of `sources.chat`.
    """
    given: dict[str, Any] = dict(options)
    for name in given.keys() - LoopOptions.__annotations__.keys():
        raise unknown_option(name, [*LoopOptions.__annotations__, "stop_when", "each_step", "compact"])
    settings = ToolSettings(
        **{name: given.pop(name) for name in ToolOptions.__annotations__ if name in given}
    )
    transcript = with_system(input, given.pop("system", None))
    given["tools"] = as_tools(given.get("tools") or ())
    chat(model, transcript, **given)  # so that a mistake raises here, and not on subscription
    if callable(each_step):
        raise MisuseError("`each_step` is a list of operators, even of one.")
    compaction = Compaction() if compact is True else compact or None
    recipe = _Recipe(model, given, settings, any_of(stop_when), tuple(each_step), prepare_step, compaction)
    return Stream(partial(_Loop, recipe, transcript))


@dataclass(frozen=True, eq=False)
class _Recipe:
    model: str | Model
    options: dict[str, Any]
    settings: ToolSettings
    stop_when: StopCondition
    each_step: EachStep
    prepare_step: PrepareStep | None
    compaction: Compaction | None


def _price(bill: Bill) -> Cost | None:
    return cost_of(bill.usage, bill.start, None, bill.response_model)


class _Loop(Producer[Event]):
    def __init__(self, recipe: _Recipe, input: Transcript) -> None:
        self._recipe = recipe
        self._state = RunState(list(input))
        self._memory = ToolMemory()
        self._preparing: asyncio.Task[object] | None = None
        self._may_overflow = False  # whether an overflow now would be answered by compacting
        self._after_overflow: tuple[Plan, int] | None = None
        self._finishing: Plan | None = None  # the compaction that the running step will complete

    def start(self) -> None:
        refuse_repetition(self.flow, "a loop", self._recipe)
        self.on_close(partial(self._memory.note_if_ran, self.flow, self._recipe))
        super().start()

    def stopped(self) -> None:
        """A running step acts on the stop by itself."""
        if self._preparing:
            self._preparing.cancel()

    async def produce(self) -> None:
        ending = None
        try:
            while not ending:
                end = await self._take_step()
                await self.flow.ready()  # a consumer that is behind may yet ask to stop
                ending = await self._reason_to_end(end)
        except asyncio.CancelledError:  # if it is the event loop that shuts down, listeners still get an end
            if self._state.end and not self._state.end.retrying:
                self.emit(LoopEnd("cancelled", None, self._state.transcript))
            raise
        self.emit(LoopEnd(*ending, self._state.transcript))

    async def _take_step(self) -> StepEnd:
        overflowed, self._after_overflow = self._after_overflow, None
        if (due := overflowed or await self._compaction_due()) and (failed := await self._compact(*due)):
            return failed
        self._may_overflow, self._finishing = not overflowed, None
        model, messages, options = await self._prepared()
        stop, last = self.flow.stop, self._state.end
        # An abandoned or compacting step has promised an answer, and a time-out needs a step to fail.
        if stop and not stop.error and last and not last.retrying and last.purpose == "answer":
            return last
        tools = as_tools(options.get("tools") or ())
        withdrawn = {tool.name for tool in tools} - {
            spec.name for spec in messages.tools(map(spec_of, tools))
        }
        offered = [tool for tool in tools if tool.name not in withdrawn]
        request = self._each_step(chat(model, messages, **options))
        step = running_tools(request, offered, self._recipe.settings, self._memory)
        return await self._run_step(step, messages, options)

    async def _prepared(self) -> tuple[str | Model, Transcript, dict[str, Any]]:
        recipe = self._recipe
        changes = (
            await self._changes(recipe.prepare_step) if recipe.prepare_step and not self.flow.stop else None
        )
        if not isinstance(changes, Mapping | None):
            raise MisuseError(f"prepare_step returns None or a dict of changes, not {changes!r}.")
        options = {**recipe.options, **(changes or {})}
        messages = with_system(options.pop("messages", self._state.compacted), options.pop("system", None))
        return options.pop("model", recipe.model), messages, options

    async def _changes(self, prepare_step: PrepareStep) -> object:
        preparing = self._preparing = self.flow.spawn(maybe_await(prepare_step(self._snapshot())))
        try:
            await asyncio.wait([preparing])
        finally:
            preparing.cancel()
        return None if preparing.cancelled() else preparing.result()

    def _each_step(self, request: Observable[Event]) -> Observable[Event]:
        for apply in self._recipe.each_step:
            request = apply(request)
        return request

    async def _run_step(
        self, step: Observable[Event], messages: Transcript, options: dict[str, Any]
    ) -> StepEnd:
        before = self._state.end
        outer = self.flow.downstream
        told = Downstream(step_request=(messages, options), gates=outer.gates, notify=outer.notify)
        await forward(self, Stream(Stopping, step), self._on_event, told)
        if self._state.end is None or self._state.end is before:
            raise MisuseError("An operator in each_step ended a step without its step.end.")
        return self._state.end

    def _on_event(self, event: Event) -> None:
        if type(event) is StepEnd:
            event = self._marked(event)
        self._state.feed(event)
        self.emit(event)

    def _marked(self, end: StepEnd) -> StepEnd:
        """An overflow that compaction will answer is an abandoned attempt, not the end."""
        if self._finishing and end.status not in ("failed", "cancelled") and not end.retrying:
            return replace(end, compacted=self._finishing.transcript(summary_in(end)))
        compaction = self._recipe.compaction
        overflow = end.error is not None and end.error.kind == "context-overflow" and not end.retrying
        if not (overflow and compaction and self._may_overflow) or self.flow.stop or end.message.tool_calls:
            return end
        # The server has shown that our idea of the window is wrong, so aim well under what was sent.
        tokens = self._tokens()
        usable = min(compaction.usable(self._state.start.context_window) or tokens, tokens * 3 // 4)
        plan, room = compaction.plan(self._state.compacted, tokens, usable)
        self._after_overflow = (plan, room) if plan else None
        return replace(end, retrying=True) if plan else end

    async def _reason_to_end(self, end: StepEnd) -> tuple[str, str | None] | None:
        if end.retrying:
            return None
        if end.error:
            return "failed", end.error.message
        if self._memory.repeat_error:
            return "doom-loop", self._memory.repeat_error
        goes_on = end.reason == "pause_turn" or (bool(self._state.results) and end.reason != "content-filter")
        if end.status == "cancelled" or not (goes_on or end.purpose == "compaction"):
            return end.reason or end.status, None
        if stop := self.flow.stop:
            return None if stop.error else (stop.reason, None)
        if end.needs_compaction and not self._recipe.compaction:
            return "compaction", None
        if self._recipe.stop_when.needs_prices:
            await load_prices()
        reason = self._recipe.stop_when.check(self._snapshot())
        return (reason, None) if reason else None

    def _snapshot(self) -> LoopState:
        return LoopState(
            steps=self._state.steps,
            messages=self._state.compacted,
            last=self._state.end,
            results=tuple(self._state.results),
            total_cost=partial(self._state.total_cost, _price),
        )

    def _tokens(self) -> int:
        return estimate_tokens(self._state.compacted, map(spec_of, self._recipe.options["tools"]))

    async def _window_of(self, name: str | Model) -> int | None:
        start = (self._recipe.options.get("models") or default_models).resolve(name).step_start()
        if not start.context_window:
            await load_prices()
        return context_window_of(start)

    async def _compaction_due(self) -> tuple[Plan, int] | None:
        if not (compaction := self._recipe.compaction) or self.flow.stop:
            return None
        usable = compaction.usable(None) or compaction.usable(await self._window_of(self._recipe.model))
        tokens = self._tokens()
        if self._state.end and self._state.end.needs_compaction:
            usable = min(usable or tokens, tokens)
        if not usable or tokens < usable:
            return None
        plan, room = compaction.plan_if_worthwhile(self._state.compacted, tokens, usable)
        return (plan, room) if plan else None

    async def _compact(self, plan: Plan, room: int) -> StepEnd | None:
        """Gives the step that went wrong, if one did. The context then stays as it was."""
        compaction, summary = self._recipe.compaction or Compaction(), ""
        self._may_overflow = False
        if not plan.head:
            self._finishing = plan
            for event in cleared_step():
                self._on_event(event)
        else:
            model = compaction.model or self._recipe.model
            if compaction.model and (window := await self._window_of(model)):
                room = min(room, window * 2)
            options = {name: value for name, value in self._recipe.options.items() if name in _CONNECTION}
            if not compaction.model:
                options["headers"] = self._recipe.options.get("headers", {})
            options["reasoning"] = "off"
            waiting = passages(plan.head, max(room * 2 // 3, 256))
            while waiting:
                passage = waiting.pop(0)
                self._finishing = None if waiting else plan
                messages = compaction.request(summary, passage, room)
                # Marked twice: a fallback among the operators brings in a step of its own.
                step = as_compaction(self._each_step(as_compaction(chat(model, messages, **options))))
                end = await self._run_step(step, messages, options)
                if end.status in ("failed", "cancelled"):
                    return end
                summary = summary_in(end)
        return None
