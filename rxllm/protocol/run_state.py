"""The state of a run, built from its events. The loop, sessions and `sinks.transcript` all use it."""

from collections.abc import Callable, Sequence
from decimal import Decimal

from msgspec import Struct
from msgspec.structs import replace

from rxllm.protocol.events import (
    Bill,
    ContentEnd,
    Event,
    LoopEnd,
    StepEnd,
    StepStart,
    ToolEnd,
    ToolEvent,
    ToolStart,
    ToolWaiting,
    UserInput,
)
from rxllm.protocol.messages import Message, WaitingCall
from rxllm.protocol.parts import UNKNOWN_OUTCOME, ToolCall, ToolResult
from rxllm.protocol.tokens import billed_usage
from rxllm.protocol.transcript import Transcript
from rxllm.protocol.usage import Cost, Usage

REWOUND = "rewound"  # the reason of a `loop.end` with which a session goes back to an earlier point

_ZERO = Decimal(0)
NO_COST = Cost(total=_ZERO, input=_ZERO, output=_ZERO, cache_read=_ZERO, cache_write=_ZERO)


class RunState(Struct, omit_defaults=True):
    """Plain data, which `feed` updates. The latest step joins `earlier` only when the next one begins."""

    earlier: list[Message] | None = None  # the whole conversation before the latest step
    shortened: list[Message] | None = None  # the same, once a compaction has made it shorter
    is_log: bool = False  # it is read from a session, where a call with no tool.start has not run

    # The latest step, and what followed it.
    start: StepStart = StepStart()
    end: StepEnd | None = None
    started: set[str] = set()
    results: list[ToolResult] = []
    waiting: dict[str, ToolWaiting] = {}
    sub_agents: "dict[str, RunState]" = {}
    inputs: list[Message] = []

    # The totals. All but `steps` include sub-agents.
    steps: int = 0  # answers; retries and compactions are not counted
    usage: Usage | None = None
    cost: Cost | None = NO_COST  # of the steps that have been priced; None if a price is unknown
    unpriced: list[Bill] = []

    def feed(self, event: Event, root: "RunState | None" = None) -> None:
        if type(event) is StepStart:
            self.close_turn()
            self.start = event
            if self.earlier is None and event.purpose != "compaction":
                self.earlier = list(event.input or ())
        elif type(event) is StepEnd:
            self.end = event
            if event.purpose == "answer" and not event.retrying:
                self.steps += 1
            if event.compacted:
                self.shortened = list(event.compacted)
            if bill := bill_of(self.start, event):
                (root or self)._add_bill(bill, event.cost)
        elif type(event) is ContentEnd:
            if type(event.content) is ToolResult:
                self.results.append(event.content)
        elif type(event) is ToolStart:
            self.started.add(event.call_id)
        elif type(event) is ToolEnd:
            for bill in event.bills:
                (root or self)._add_bill(bill)
        elif type(event) is ToolWaiting:
            self.waiting[event.call_id] = event
        elif type(event) is ToolEvent:
            if event.call_id not in self.sub_agents:
                self.sub_agents[event.call_id] = RunState([] if self.is_log else None, is_log=self.is_log)
            self.sub_agents[event.call_id].feed(event.event, root or self)
        elif type(event) is UserInput:
            self.inputs.append(event.message)
        elif type(event) is LoopEnd and (event.transcript or event.reason == REWOUND):
            self.close_turn()
            self.earlier, self.shortened = list(event.transcript), list(event.compacted) or None

    @property
    def transcript(self) -> Transcript:
        return Transcript(tuple(self._add_turn(list(self.earlier or ()))))

    @property
    def compacted(self) -> Transcript:
        """The conversation to send next."""
        return Transcript(tuple(self._add_turn(list(self.shortened or self.earlier or ()))))

    def total_cost(self, price: Callable[[Bill], Cost | None]) -> Cost | None:
        """The cost so far. Steps are not priced before this is called, as the price list is slow to load."""
        while self.unpriced:
            self._add_cost(price(self.unpriced.pop()))
        return self.cost

    def _add_bill(self, bill: Bill, cost: Cost | None = None) -> None:
        self.usage = self.usage + bill.usage if self.usage else bill.usage
        if cost:
            self._add_cost(cost)
        else:
            self.unpriced.append(bill)

    def _add_cost(self, cost: Cost | None) -> None:
        self.cost = self.cost and cost and self.cost + cost

    def close_turn(self) -> None:
        for messages in (self.earlier, self.shortened):
            if messages is not None:
                self._add_turn(messages)
        self.end, self.started, self.results, self.inputs = None, set(), [], []
        self.waiting, self.sub_agents = {}, {}

    def _add_turn(self, messages: list[Message]) -> list[Message]:
        """Appends the latest step, its results and the inputs that followed it."""
        end = self.end
        if end and self._is_kept(end):
            if end.purpose == "answer":
                messages.append(end.message)
            if calls := end.message.tool_calls:
                self._add_outcomes(messages, calls, end)
        for message in self.inputs:
            if not message.from_option:
                messages.append(message)
            elif messages and messages[0].from_option:  # a `system=` replaces the one before it
                messages[0] = message
            else:
                messages.insert(0, message)
        return messages

    def _is_kept(self, end: StepEnd) -> bool:
        """A compaction and an empty step are left out. So is a retried one, unless its tools have run."""
        is_abandoned = end.retrying and not self.results
        return end.purpose != "compaction" and bool(end.message.content) and not is_abandoned

    def _add_outcomes(self, messages: list[Message], calls: list[ToolCall], end: StepEnd) -> None:
        """Gives the last answer in `messages` its results, and marks its calls that wait."""
        if (at := last_answer(messages)) is None:
            return
        answer = messages[at]
        stop = next((to for to in range(at + 1, len(messages)) if messages[to].role != "tool"), len(messages))
        before = [result for message in messages[at + 1 : stop] for result in message.tool_results]
        results = {result.call_id: result for result in (*before, *self.results)}
        waiting = {each.call.id: each for each in answer.waiting}
        # With no sign that tools were being run, the caller may yet answer the calls itself.
        left_to_caller = end.status == "completed" and not (self.results or self.started or self.waiting)
        for call in calls:
            sub_agent, event = self.sub_agents.get(call.id), self.waiting.get(call.id)
            conversation = sub_agent.compacted.messages if sub_agent else ()
            conversation = conversation or (waiting[call.id].messages if call.id in waiting else ())
            if call.id in results:
                waiting.pop(call.id, None)
            elif event and event.reason != "start":
                waiting[call.id] = WaitingCall(event.call, event.reason, conversation)
            elif self.is_log and call.id in self.started:
                waiting[call.id] = WaitingCall(event.call if event else call, "recovery", conversation)
            elif self.is_log or event:
                waiting.setdefault(call.id, WaitingCall(call, "start"))
            elif end.purpose == "resume" or not left_to_caller:
                waiting.pop(call.id, None)
                results[call.id] = ToolResult(
                    call.id, call.error or UNKNOWN_OUTCOME, call.name, is_error=True
                )
        if waiting or answer.waiting:
            messages[at] = replace(answer, waiting=tuple(waiting.values()))
        if results:
            in_order = [results.pop(call.id) for call in answer.tool_calls if call.id in results]
            messages[at + 1 : stop] = [Message.tool(*in_order, *results.values())]


def bill_of(start: StepStart, end: StepEnd) -> Bill | None:
    """`None` for a step that cost nothing."""
    usage = billed_usage(start, end)
    return Bill(replace(start, input=None), usage, end.message.response_model) if usage else None


def last_answer(messages: Sequence[Message]) -> int | None:
    return next((at for at in reversed(range(len(messages))) if messages[at].role == "assistant"), None)


def unanswered(messages: Sequence[Message]) -> dict[str, WaitingCall | None]:
    """The last answer's calls that have no result, by id, with what each is known to wait for."""
    if (at := last_answer(messages)) is None:
        return {}
    answered = {result.call_id for message in messages[at:] for result in message.tool_results}
    waiting = {each.call.id: each for each in messages[at].waiting}
    return {call.id: waiting.get(call.id) for call in messages[at].tool_calls if call.id not in answered}


def awaiting_decision(messages: Sequence[Message]) -> list[WaitingCall]:
    """The calls that somebody has to decide. A sub-agent's has the id "its parent's id/its own"."""
    found = []
    for each in filter(None, unanswered(messages).values()):
        if each.reason in ("approval", "answer"):
            found.append(each)
        elif each.reason == "sub-agent":
            for inner in awaiting_decision(each.messages):
                found.append(replace(inner, call=replace(inner.call, id=f"{each.call.id}/{inner.call.id}")))
    return found
