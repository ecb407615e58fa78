"""Follows a run's events and calls a hook for each thing that happens. A format overrides the hooks.

The walk leaves out summaries and the calls that a resumed run repeats, follows sub-agents, adds up usage,
and knows which calls are running and which wait.
"""

from dataclasses import dataclass, field
from os import urandom

from msgspec.structs import replace

from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.events import (
    ContentEnd,
    ContentStart,
    Delta,
    Event,
    StepEnd,
    StepStart,
    TextDelta,
    ToolEnd,
    ToolEvent,
    ToolProgress,
    ToolStart,
    ToolWaiting,
    UserInput,
)
from rxllm.protocol.json import dumps
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Part, ToolCall, ToolResult
from rxllm.protocol.usage import Usage
from rxllm.web.encoder import Encoder, json_value
from rxllm.web.notes import Data, Note, Opening, Pending, Sealed, as_data
from rxllm.web.privacy import TOOL_FAILED

_ORDINARY_ENDS = (None, "stop", "length", "content-filter", "refusal", "tool-calls", "pause_turn")
_OUT_OF_MONEY = ("budget", "cost-limit", "unknown-cost")


@dataclass(eq=False, slots=True)
class Agent:
    """The run itself, or a sub-agent. Its `path` is the id that the client knows its parent's call by."""

    path: str = ""
    name: str = ""
    parent: "Agent | None" = None
    steps: int = 0
    start: StepStart = field(default_factory=StepStart)
    is_answering: bool = True  # its step is not a summary, or the repetition of waiting calls
    calls: dict[str, ToolCall] = field(default_factory=dict)  # of the step, as far as the client shows them
    running: dict[str, None] = field(default_factory=dict)
    sub_agents: "dict[str, Agent]" = field(default_factory=dict)

    def id_of(self, call_id: str) -> str:
        """Returns the id of one of its calls, as `loop.end` and the client have it."""
        return f"{self.path}/{call_id}" if self.path else call_id


class Walk(Encoder):
    """Turns events into calls of the `on_` hooks."""

    __slots__ = ("root",)

    def __init__(self, opening: Opening | None = None, *, streams: bool = True) -> None:
        super().__init__(opening, streams=streams)
        self.root = Agent()
        self.id = ""  # of the answer
        self.usages: list[tuple[StepStart, Usage]] = []  # of every request, at any depth
        self.pending: dict[str, Pending] = {}
        self.ran_tools = False

    def feed(self, event: Event) -> None:
        """Takes the next event."""
        if type(event) is TextDelta and self.root.is_answering:
            self.on_delta(self.root, event)
        else:
            self._begin()
            self._visit(self.root, event)

    def note(self, note: Note) -> None:
        """Takes a note, such as `Data`, which travels beside the events."""
        if isinstance(note, Opening):
            self.opening = note
        self._begin()
        if isinstance(note, Data):
            self.on_data(replace(note, value=json_value(note.value)))
        elif isinstance(note, Sealed):
            self.on_sealed(note)
        elif isinstance(note, Pending):
            self.pending[note.call.id] = note

    def finish(self, outcome: StepEnd) -> None:
        """Ends the answer."""
        self._begin()
        self._end_turn(self.root)
        self.on_finish(outcome)

    @property
    def usage(self) -> Usage | None:
        """The usage of the whole run, if every request that reported any reported both of its counts."""
        usages = [usage for _, usage in self.usages]
        if not usages or any(None in (usage.input_tokens, usage.output_tokens) for usage in usages):
            return None
        return sum(usages[1:], usages[0])

    def _begin(self) -> None:
        if not self.id:
            self.id = self.opening.message_id or urandom(12).hex()
            self.on_begin()

    def _visit(self, agent: Agent, event: Event) -> None:
        match event:
            case StepStart():
                self._end_turn(agent)
                agent.steps += 1
                agent.start, agent.is_answering, agent.calls = event, event.purpose == "answer", {}
                self.on_step_start(agent)
            case StepEnd():
                if event.usage:
                    self.usages.append((agent.start, event.usage))
                if agent.is_answering:
                    self.on_step_end(agent, event)
            case ContentEnd(content=ToolResult() as result):
                agent.running.pop(result.call_id, None)
                if result.call_id in agent.calls:
                    self.on_result(agent, result)
            case ContentEnd(content=part):
                if isinstance(part, ToolCall) and (agent.is_answering or self._is_open(agent, part)):
                    agent.calls[part.id] = part
                if agent.is_answering:
                    self.on_part_end(agent, event.index, part)
            case ContentStart():
                if agent.is_answering and event.content_type not in ("tool-result", "provider"):
                    self.on_part_start(agent, event)
            case ToolStart() | ToolProgress() | ToolEvent() | ToolEnd() | ToolWaiting():
                self._visit_tool(agent, event)
            case UserInput(message=message):
                if agent is self.root and message.role == "user" and message.content:
                    self.on_steering(message)
            case _:
                if agent.is_answering and isinstance(event, Delta):
                    self.on_delta(agent, event)

    def _is_open(self, agent: Agent, call: ToolCall) -> bool:
        """Whether the client is showing a call of an earlier run, and still lacks its result."""
        open_calls = self.opening.open_calls
        return agent is self.root if open_calls is None else agent.id_of(call.id) in open_calls

    def _visit_tool(
        self, agent: Agent, event: ToolStart | ToolProgress | ToolEvent | ToolEnd | ToolWaiting
    ) -> None:
        id = event.call_id
        is_shown = id in agent.calls
        match event:
            case ToolStart():
                self.ran_tools = True
                if is_shown:
                    agent.running[id] = None
            case ToolProgress():
                value = json_value(event.value)
                if data := as_data(value):
                    self.on_data(data)
                elif is_shown:
                    self.on_progress(agent, id, value)
            case ToolEvent() if is_shown or agent is not self.root:
                if id not in agent.sub_agents:
                    name = agent.calls[id].name if is_shown else "sub-agent"
                    agent.sub_agents[id] = Agent(agent.id_of(id), name, agent)
                    self.on_sub_agent_start(agent.sub_agents[id])
                self._visit(agent.sub_agents[id], event.event)
            case ToolEnd() if id in agent.sub_agents:
                self._end_sub_agent(agent, id, event.error)
            case ToolWaiting():
                agent.running.pop(id, None)
                if event.reason in ("approval", "answer"):
                    call = replace(event.call, id=agent.id_of(id))
                    self.pending[call.id] = Pending(call, event.reason)
                elif event.reason == "sub-agent" and is_shown:
                    self.on_suspended(agent, id)

    def _end_sub_agent(self, agent: Agent, call_id: str, error: str | None) -> None:
        sub_agent = agent.sub_agents.pop(call_id)
        self._end_turn(sub_agent)
        self.on_sub_agent_end(sub_agent, error)

    def _end_turn(self, agent: Agent) -> None:
        """Marks unfinished calls as failed, or the client would show them as running for ever."""
        for call_id in list(agent.sub_agents):
            self._end_sub_agent(agent, call_id, TOOL_FAILED)
        for call_id in agent.running:
            self.on_result(agent, ToolResult(call_id, TOOL_FAILED, is_error=True))
        agent.running.clear()

    def on_begin(self) -> None:
        """Comes before any other hook."""

    def on_step_start(self, agent: Agent) -> None:
        """A step of any purpose begins. The last one's results have all come."""

    def on_part_start(self, agent: Agent, start: ContentStart) -> None:
        """A part of an answer begins."""

    def on_delta(self, agent: Agent, delta: Delta) -> None:
        """A part grows."""

    def on_part_end(self, agent: Agent, index: int, part: Part) -> None:
        """A part of an answer is whole."""

    def on_step_end(self, agent: Agent, end: StepEnd) -> None:
        """An answer has ended. If `end.retrying`, its parts must be taken back."""

    def on_progress(self, agent: Agent, call_id: str, value: object) -> None:
        """A running tool has yielded a JSON value."""

    def on_result(self, agent: Agent, result: ToolResult) -> None:
        """A call that the client shows has its result."""

    def on_sub_agent_start(self, agent: Agent) -> None:
        """A sub-agent's first event is next."""

    def on_sub_agent_end(self, agent: Agent, error: str | None) -> None:
        """A sub-agent has finished, failed or begun to wait."""

    def on_suspended(self, agent: Agent, call_id: str) -> None:
        """A call gets no result in this run, because its sub-agent waits."""

    def on_steering(self, message: Message) -> None:
        """A user's message has joined the run, and the client may see it."""

    def on_data(self, data: Data) -> None:
        """The program has a value for the page."""

    def on_sealed(self, sealed: Sealed) -> None:
        """The client is to keep a token: of the answer that ends next, or of the input that comes next."""

    def on_finish(self, outcome: StepEnd) -> None:
        """Comes after every other hook."""


def arguments_of(call: ToolCall) -> str:
    """Returns a call's arguments as JSON. Malformed ones are given as they came."""
    return call.arguments_text if call.arguments is None else dumps(call.arguments).decode()


def stop_of(outcome: StepEnd) -> ErrorInfo | None:
    """Describes a stop that was the server's doing and not the model's, such as by a budget or a limit."""
    if outcome.status == "completed" or (outcome.status != "cancelled" and outcome.reason in _ORDINARY_ENDS):
        return None
    reason = outcome.reason or "cancelled"
    status = 402 if reason in _OUT_OF_MONEY else 500
    return ErrorInfo(
        "provider-error", f"The server stopped the answer: {reason}.", status=status, code=reason
    )
