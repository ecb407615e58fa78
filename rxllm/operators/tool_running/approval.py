"""Whether a call may run, and with which arguments: the hook, the tool's `approval`, or the user decides."""

import asyncio
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from msgspec.structs import replace

from rxllm.operators.tool_running.invoke import is_async, maybe_await
from rxllm.operators.tool_running.state import Outcome, Resumed, ToolSettings
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import ToolWaiting
from rxllm.protocol.parts import ToolCall, ToolResult, ToolSpec
from rxllm.runtime.flow import Flow
from rxllm.runtime.worker import Worker
from rxllm.tools.results import Answer, Defer, Deny, Rewrite, result_of
from rxllm.tools.tool import Tool


class Approver:
    def __init__(self, settings: ToolSettings, flow: Flow) -> None:
        self._hook, self._caller = settings.before_tool, flow.subscription.caller
        self._asking = asyncio.Lock()

    async def judge(
        self, call: ToolCall, tool: Tool | ToolSpec, resumed: Resumed | None
    ) -> ToolCall | Outcome:
        """The call as it should run, or else its outcome. Raises `InvalidValueError` for bad arguments."""
        is_decided = resumed is not None and resumed.decision is not None
        if resumed and is_decided:
            decided = _decided(call, resumed.decision)
            if not (resumed.asks_hook and isinstance(decided, ToolCall)):
                return decided
            call = decided
        # Hooks see what would really run, in a copy, so that the message stays as the model wrote it.
        call = _checked(call, tool)
        judged = _decided(call, await self._ask(self._hook, call) if self._hook else None)
        if isinstance(judged, ToolResult):
            return judged
        if isinstance(judged, ToolCall) and judged is not call:  # the hook rewrote the arguments
            call = _checked(judged, tool)
        if not isinstance(tool, Tool):
            return ToolWaiting(call, "answer")
        if is_decided:
            return call
        approval = await maybe_await(tool.approval(call)) if callable(tool.approval) else tool.approval
        return ToolWaiting(call, "approval") if approval or isinstance(judged, ToolWaiting) else call

    async def _ask(self, hook: Callable[[ToolCall], Any], call: ToolCall) -> object:
        if is_async(hook):
            return await hook(call)
        async with self._asking:  # a sync hook may prompt a person, so it runs on a thread, one at a time
            if self._caller and self._caller.gets_ctrl_c:
                decision = await self._caller.prompt(partial(hook, call))
            else:
                with closing(Worker("rxllm-hook")) as worker:
                    decision = await worker.call(partial(hook, call))
        return await maybe_await(decision)


def _checked(call: ToolCall, tool: Tool | ToolSpec) -> ToolCall:
    arguments = dict(call.arguments or {})
    if isinstance(tool, Tool):
        arguments = tool.validator.checked(arguments, call.arguments_text)
    return replace(call, arguments=arguments)


def _decided(call: ToolCall, decision: object) -> ToolCall | Outcome:
    match decision:
        case None | True:
            return call
        case False | Deny():
            reason = decision.reason if isinstance(decision, Deny) else ""
            return replace(result_of(call, f"The call was denied. {reason}".strip()), denied=True)
        case Answer(value):
            return result_of(call, value)
        case Rewrite(arguments):
            return replace(call, arguments=dict(arguments), arguments_text="")
        case Defer():
            return ToolWaiting(call, "approval")
    raise MisuseError(f"before_tool returns None, a bool, Deny, Rewrite, Answer or Defer, not {decision!r}.")
