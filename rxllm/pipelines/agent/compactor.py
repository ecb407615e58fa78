"""Decides when a loop compacts, and makes the requests for the summary."""

from collections.abc import Awaitable, Callable
from typing import Any

import reactivex
from msgspec.structs import replace
from reactivex import Observable

from rxllm.catalog.models import default_models
from rxllm.catalog.pricing import context_window_of
from rxllm.operators.compaction import usable_window
from rxllm.operators.stopping import Stopping
from rxllm.pipelines.agent.compaction import Compaction
from rxllm.pipelines.agent.recipe import Recipe
from rxllm.pipelines.agent.shrinking import Plan, is_worthwhile, passages, plan_for
from rxllm.pipelines.agent.summary import as_compaction, cleared_step, summary_in, summary_request
from rxllm.protocol.events import Event, StepEnd
from rxllm.protocol.run_state import RunState
from rxllm.protocol.tokens import estimate_tokens
from rxllm.requesting.model_function import ModelLike
from rxllm.runtime.flow import StepRequest
from rxllm.runtime.prices import load_prices
from rxllm.sources.chat import chat
from rxllm.tools.tool import spec_of

RunStep = Callable[[Observable[Event], StepRequest | None], Awaitable[StepEnd]]

# The options that say how to reach a model, which a request for a summary shares with the loop's own.
_CONNECTION = ("models", "client", "max_retries", "timeouts", "limits", "record", "cache")


class Compactor:
    """Compacts a conversation before a step that would fill the window, and after one that overflowed."""

    def __init__(self, compaction: Compaction, recipe: Recipe, state: RunState, run_step: RunStep) -> None:
        self._compaction, self._recipe, self._state, self._run_step = compaction, recipe, state, run_step
        self._may_overflow = False  # whether an overflow now would be answered by compacting
        self._after_overflow: Plan | None = None
        self._finishing: Plan | None = None  # the plan that the running step will complete

    async def before_answer(self, is_stopped: bool) -> StepEnd | None:
        """Compacts if that is due. Gives the step that went wrong, if one did."""
        overflowed, self._after_overflow, self._may_overflow = self._after_overflow, None, False
        due = overflowed or (None if is_stopped else await self._due())
        failed = await self._compact(due) if due else None
        self._may_overflow, self._finishing = not overflowed, None
        return failed

    def marked(self, end: StepEnd, is_stopped: bool) -> StepEnd:
        """Adds the shorter conversation to a summary, and `retrying` to an overflow that will be answered."""
        if self._finishing and end.status == "completed" and not end.retrying:
            return replace(end, compacted=self._finishing.transcript(summary_in(end)))
        if is_stopped or not self._may_overflow or not _is_plain_overflow(end):
            return end
        # The server has shown that our idea of the window is wrong, so aim well under what was sent.
        tokens = self._tokens()
        usable = min(self._usable(self._state.start.context_window) or tokens, tokens * 3 // 4)
        self._after_overflow = plan_for(self._state.compacted, tokens, usable, self._compaction.keep_tokens)
        return replace(end, retrying=True) if self._after_overflow else end

    def _usable(self, model_window: int | None) -> int | None:
        """The tokens that the conversation may take up, if the window is known."""
        window = self._compaction.context_window or model_window
        return window and usable_window(window, self._compaction.reserve)

    def _tokens(self) -> int:
        return estimate_tokens(self._state.compacted, map(spec_of, self._recipe.options["tools"]))

    async def _window_of(self, model: ModelLike) -> int | None:
        if callable(model):  # its window is known once it has answered
            return context_window_of(self._state.start) if self._state.start.purpose == "answer" else None
        start = (self._recipe.options.get("models") or default_models).resolve(model).step_start()
        if not start.context_window:
            await load_prices()
        return context_window_of(start)

    async def _due(self) -> Plan | None:
        context, last = self._state.compacted, self._state.end
        usable = self._usable(None) or self._usable(await self._window_of(self._recipe.model))
        tokens = self._tokens()
        if last and last.needs_compaction:
            usable = min(usable or tokens, tokens)
        if not usable or tokens < usable:
            return None
        plan = plan_for(context, tokens, usable, self._compaction.keep_tokens)
        return plan if plan and is_worthwhile(plan, context) else None

    async def _compact(self, plan: Plan) -> StepEnd | None:
        compaction, recipe, room, summary = self._compaction, self._recipe, plan.room, ""
        if not plan.head:
            self._finishing = plan
            end = await self._run_step(reactivex.of(*cleared_step()), None)
            return None if end.compacted else end
        options: dict[str, Any] = {
            name: value for name, value in recipe.options.items() if name in _CONNECTION
        }
        options["reasoning"] = "off"
        if not compaction.model:
            options["headers"] = recipe.options.get("headers", {})
        elif window := await self._window_of(compaction.model):
            room = min(room, window * 2)
        unread = passages(plan.head, max(room * 2 // 3, 256))
        while unread:
            messages = summary_request(compaction.instructions, summary, unread.pop(0), room)
            self._finishing = None if unread else plan
            request = chat(compaction.model or recipe.model, messages, **options)
            # Marked twice: a fallback among the operators brings in a step of its own.
            step = as_compaction(recipe.with_operators(as_compaction(request)))
            end = await self._run_step(step, (messages, options))
            if end.status != "completed":
                return end
            summary = summary_in(end)
        return None


def _is_plain_overflow(end: StepEnd) -> bool:
    """Whether the step overflowed the window, called no tool, and is not being retried already."""
    overflowed = end.error is not None and end.error.kind == "context-overflow"
    return overflowed and not end.retrying and not end.message.tool_calls


class Marking(Stopping):
    """Lets the compactor mark each step.end. A source that was stopped before it began gets an empty step."""

    def __init__(self, compactor: Compactor | None) -> None:
        self._compactor = compactor

    def step_ended(self, end: StepEnd) -> StepEnd:
        return self._compactor.marked(end, bool(self.flow.stop)) if self._compactor else end
