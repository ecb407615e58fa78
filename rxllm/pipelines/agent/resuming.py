"""Takes up the calls that an earlier run left waiting: for approval, for an answer, or because it crashed."""

from collections.abc import Mapping, Sequence

from rxllm.operators.tool_running.state import NOT_STARTED, Resumed
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import Event, StepEnd, StepStart, whole_part
from rxllm.protocol.messages import Message, WaitingCall
from rxllm.protocol.parts import UNKNOWN_OUTCOME, ToolSpec
from rxllm.protocol.run_state import awaiting_decision, last_answer, unanswered
from rxllm.protocol.transcript import Transcript
from rxllm.runtime.stage import Stage
from rxllm.tools.results import Answer, Decision, Defer, Deny, Rewrite, failure
from rxllm.tools.tool import Tool

Decisions = Mapping[str, bool | Deny | Answer | Rewrite]

_SUPERSEDED = "The user sent a new message in place of a decision."


def check_decisions(decisions: object) -> None:
    if not isinstance(decisions, Mapping):
        raise MisuseError(f"decisions is a dict from a call's id to its decision, not {decisions!r}.")
    for id, decision in decisions.items():
        if not isinstance(id, str) or not isinstance(decision, bool | Deny | Answer | Rewrite):
            raise MisuseError(
                f"A decision is a bool, Deny, Answer or Rewrite, by call id, not {id!r}: {decision!r}."
            )


def resumed_calls(
    messages: Sequence[Message], decisions: Decisions, tools: Mapping[str, Tool | ToolSpec]
) -> dict[str, Resumed]:
    """What becomes of each call that waits. A mistake raises before anything runs, and uses up nothing."""
    at, open_calls = last_answer(messages), unanswered(messages)
    pending = {each.call.id: each for each in awaiting_decision(messages)}
    # A transcript from elsewhere does not say what waits, so a decision may answer any of its open calls.
    open_and_unmarked = {id for id, marked in open_calls.items() if marked is None}
    unmarked = {
        call.id: WaitingCall(call, "approval")
        for call in (() if at is None else messages[at].tool_calls)
        if call.id in decisions and call.id in open_and_unmarked and call.arguments is not None
    }
    for id, decision in decisions.items():
        if (waiting := pending.get(id) or unmarked.get(id)) is None:
            known = (
                f"These do: {', '.join(pending)}."
                if pending
                else "None does; it may have been decided already."
            )
            raise MisuseError(f"No call with the id {id!r} waits for a decision. {known}")
        if waiting.reason == "answer" and _runs(decision):
            raise MisuseError(
                f"{waiting.call.name} has no function, so its call needs an Answer or a denial."
            )
    has_new_message = any(message.role == "user" for message in messages[(at or 0) + 1 :])
    resumed = {}
    for id, marked in open_calls.items():
        if waiting := marked or unmarked.get(id):
            tool = tools.get(waiting.call.name)
            resumed[id] = _resumed(waiting, decisions, tool, has_new_message)._replace(asks_hook=not marked)
            if _runs(resumed[id].decision) and not isinstance(tool, Tool):
                raise MisuseError(
                    f"The call {id!r} cannot run, because {waiting.call.name} is not among the tools."
                )
    return resumed


def _resumed(waiting: WaitingCall, decisions: Decisions, tool: object, has_new_message: bool) -> Resumed:
    call = waiting.call
    if waiting.reason == "start":
        return Resumed(waiting, Answer(failure(call, NOT_STARTED)) if has_new_message else None)
    if waiting.reason == "recovery":
        runs_again = isinstance(tool, Tool) and tool.idempotent
        return Resumed(waiting, runs_again or Answer(failure(call, UNKNOWN_OUTCOME)))
    if waiting.reason != "sub-agent":
        return Resumed(waiting, decisions.get(call.id, Deny(_SUPERSEDED) if has_new_message else Defer()))
    return _resumed_sub_agent(waiting, decisions, has_new_message)


def _resumed_sub_agent(waiting: WaitingCall, decisions: Decisions, has_new_message: bool) -> Resumed:
    """A decision for a call inside a sub-agent has the id "outer/inner"."""
    prefix = f"{waiting.call.id}/"
    inner: dict[str, Decision] = {
        id.removeprefix(prefix): each for id, each in decisions.items() if id.startswith(prefix)
    }
    if not inner:
        unfinished = Deny(
            f"{_SUPERSEDED} The sub-agent was waiting for one, and may have done part of its work."
        )
        return Resumed(waiting, unfinished if has_new_message else Defer())
    if has_new_message:
        for each in awaiting_decision(waiting.messages):
            inner.setdefault(each.call.id, Deny(_SUPERSEDED))
    return Resumed(waiting, True, inner_decisions=inner)


def _runs(decision: Decision) -> bool:
    return decision is True or isinstance(decision, Rewrite)


class ResumeStep(Stage[None, Event]):
    """A step with no request behind it. It repeats the waiting calls, so that their results have a step."""

    def __init__(self, input: Transcript, resumed: Mapping[str, Resumed]) -> None:
        self._input, self._calls = input, tuple(each.waiting.call for each in resumed.values())

    def start(self) -> None:
        self.emit(StepStart(input=self._input, purpose="resume"))
        for index, call in enumerate(self._calls):
            for event in whole_part(index, call):
                self.emit(event)
        reason = "tool-calls" if self._calls else "stop"
        message = Message("assistant", self._calls, status="completed", reason=reason)
        self.emit(StepEnd("completed", message, reason=reason, purpose="resume", sent=False))
        self.complete()
